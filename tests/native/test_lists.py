"""Run-time lists in generated code, against the interpreter's."""

from __future__ import annotations

import functools

import numpy as np
import pytest
from native_helpers import assert_same, branch, compile_program, loop, op, stage

from dy2st_core.ir import REGISTRY, ListType, TensorType, bind_all, literal
from dy2st_core.ir.dtypes import FLOAT32, INT64
from dy2st_core.ops.lists import EMPTY, Stack, stack_of
from dy2st_core.runtime.cpu.frame import Frame
from dy2st_core.runtime.interpreter import interpret

ZERO = literal(0, INT64)
MATRIX = TensorType(FLOAT32, (None, None))
MATRICES = ListType(MATRIX)
INDEX = np.array(0)


def ramp(*shape: int, start: int = 0) -> np.ndarray:
    return np.arange(start, start + np.prod(shape), dtype="float32").reshape(shape)


def native(function, *inputs):
    """The Program, and its generated code. The sum makes it worth building."""
    program = stage(lambda n, *rest: [*function(*rest), n + 1], INDEX, *inputs)
    run = compile_program(program, 1 + len(inputs)).bind([])
    return (lambda *x: interpret(program, [INDEX, *x])[:-1]), (lambda *x: run(INDEX, *x)[:-1])


def assert_alike(actual, expected) -> None:
    if isinstance(expected, (Stack, list)):
        sides = (x.elements() if isinstance(x, Stack) else x for x in (actual, expected))
        for pair in zip(*sides, strict=True):
            assert_alike(*pair)
    elif expected is None:
        assert actual is None
    else:
        assert_same(actual, expected)


@pytest.fixture
def no_callbacks(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(Frame, "_call_back", lambda _, step: pytest.fail(f"{step.op} called back"))


def test_any_sequence_of_ops_keeps_both_new_and_old_lists_right(no_callbacks: None) -> None:
    def trip(codes, numbers, step, first, second, seen):
        code, n = (op("gather", x, step, axis=0, batch=0) for x in (codes, numbers))
        x = step.astype(FLOAT32)
        choices = [
            lambda: [op("list_push", first, x), second],
            lambda: [bind_all(REGISTRY["list_pop_like"], first, x)[0], second],
            lambda: [op("list_add", first, op("list_single", x, n)), second],
            lambda: [op("list_add", first, second), first],
            lambda: [op("list_erase", first, n), second],
            lambda: [op("list_drop", first), second],
            lambda: [second, first],
            lambda: [first, op("list_full", n, x)],
            lambda: [first, op("list_single", x, n)],
        ]

        def chosen(index):
            if index == len(choices) - 1:
                return choices[index]()
            return branch(code.equals(index), choices[index], lambda: chosen(index + 1))

        first, second = chosen(0)
        return [step + 1, first, second, op("list_push", seen, first)]

    def machine(codes, numbers):
        empty = op("list_new", element=TensorType(FLOAT32, ()))
        starts = ZERO, empty, empty, op("list_new", element=empty.type)
        return loop(lambda n, *_: n < 150, functools.partial(trip, codes, numbers), *starts)[1:]

    expected, actual = native(machine, np.zeros(150, int), np.zeros(150, int))
    for seed in range(6):
        rng = np.random.default_rng(seed)
        codes = rng.choice(9, 150, p=rng.dirichlet([5, 4, 3, 1, 1, 1, 1, 1, 1]))
        numbers = rng.integers(0, 5 + 6 * seed, 150)
        assert_alike(actual(codes, numbers), expected(codes, numbers))


@pytest.mark.parametrize(("axis", "stack"), [(0, False), (1, False), (0, True), (2, True)])
def test_lists_of_any_sizes_are_joined_and_split(axis: int, stack: bool, no_callbacks) -> None:
    how = {"axis": axis, "stack": stack}

    def function(items, sparse):
        joined = op("list_join", items, **how)
        pieces = op("list_split_like", joined + joined, items, **how)
        return [joined, pieces, op("list_join_like", sparse, items, **how)]

    expected, actual = native(function, MATRICES, MATRICES)
    for lengths, other in (([2], 3), ([3, 0, 1, 40], 2), ([0, 0], 5), ([1, 2, 3], 0)):
        sizes = [lengths[0]] * len(lengths) if stack else lengths
        shapes = [(other, n) if axis else (n, other) for n in sizes]
        parts = [ramp(*shape, start=i) for i, shape in enumerate(shapes)]
        lists = stack_of(parts), stack_of([*parts[1:-1], None])
        assert_alike(actual(*lists), expected(*lists))


def test_an_element_brings_its_own_sizes(no_callbacks: None) -> None:
    def function(items, index, like):
        rest, top = bind_all(REGISTRY["list_pop"], items)
        hole = op("list_get_like", items, index + 100, like)
        return [rest, top * top, op("list_get", items, index) + 1, hole]

    expected, actual = native(function, MATRICES, INDEX, MATRIX)
    items = stack_of(ramp(n % 4, n) for n in range(20))
    for index in range(-20, 20):
        inputs = items, np.array(index), ramp(abs(index), 300)
        assert_alike(actual(*inputs), expected(*inputs))


def test_lists_of_lists_are_added(no_callbacks: None) -> None:
    nested = ListType(MATRICES)
    expected, actual = native(lambda x, y: [op("list_add", x, y)], nested, nested)
    a, b = ramp(2, 3), ramp(1, 5)
    first = stack_of([stack_of([a, b]), None, stack_of([a, None]), EMPTY])
    second = stack_of([stack_of([a]), stack_of([b, a, b]), stack_of([b])])
    assert_alike(actual(first, second), expected(first, second))


def test_holes_take_no_memory() -> None:
    def function(x, depth):
        far = op("list_single", x, depth)
        twice = op("list_add", far, op("list_add", far, op("list_single", x, ZERO)))
        return [op("list_len", twice), op("list_get_like", twice, depth, x)]

    _, actual = native(function, MATRIX, INDEX)
    assert_alike(actual(ramp(2, 3), np.array(10**11)), [np.array(10**11 + 1), 2 * ramp(2, 3)])
    with pytest.raises(MemoryError):
        actual(ramp(2, 3), np.array(2**63 - 1))


def test_what_does_not_fit_is_an_error_that_changes_no_state() -> None:
    def function(items, sparse, like, count):
        joined = op("list_join_like", sparse, items, axis=0, stack=False)
        whole = op("list_join", items, axis=0, stack=False)
        pieces = op("list_split_like", like, items, axis=0, stack=False)
        return [count + 1, joined, whole, op("list_add", pieces, sparse)]

    program = stage(function, MATRICES, MATRICES, MATRIX, INDEX, updates={0: 3})
    run = compile_program(program, 3).bind([count := np.array(0)])
    a, b = ramp(2, 3), ramp(2, 4)
    for items, sparse, like in (
        ([], [], a),
        ([a, b], [], a),
        ([a, None], [], a),
        ([a], [b], a),
        ([a], [], b),
        ([a, a], [], a),
    ):
        with pytest.raises(ValueError, match=r"list|dimensions"):
            run(stack_of(items), stack_of(sparse), like)
    with pytest.raises(TypeError, match="needs a list<float32"):
        run(stack_of([a.astype("float64")]), EMPTY, a)
    assert count == 0
    run(stack_of([a]), stack_of([a]), a)
    assert count == 1


def test_an_element_of_another_size_than_its_like_is_an_error() -> None:
    _, actual = native(
        lambda x, like: bind_all(REGISTRY["list_pop_like"], x, like), MATRICES, MATRIX
    )
    with pytest.raises(ValueError, match="does not have the shape"):
        actual(stack_of([ramp(1, 1)]), ramp(500, 500))


def test_the_memory_of_lists_that_outlived_a_call_serves_again_once_they_are_dead() -> None:
    def filled(x):
        starts = ZERO, op("list_new", element=x.type)
        return loop(lambda n, _: n < 99, lambda n, y: [n + 1, op("list_push", y, x)], *starts)[1:]

    _, actual = native(filled, MATRIX)
    [kept] = actual(ramp(30, 30))
    places = set()
    for _ in range(4):
        [made] = actual(-ramp(30, 30))
        places.add(made.whole.cell)
        del made
    assert len(places) == 1
    assert_alike(kept, stack_of([ramp(30, 30)] * 99))


def test_a_large_element_that_dies_in_a_push_has_room_in_the_arena() -> None:
    def function(x):
        starts = ZERO, op("list_push", op("list_new", element=x.type), x * x)
        _, items = loop(lambda n, _: n < 3, lambda n, y: [n + 1, op("list_push", y, x)], *starts)
        return op("list_len", items)

    x = ramp(40, 40)
    assert compile_program(stage(function, x), 1).arena_bytes >= x.nbytes
