"""Each pass does its job, and the Program still gives the same."""

from __future__ import annotations

from collections import Counter

import numpy as np
import pytest
from native_helpers import assert_same, branch, check, loop, matmul, op, stage, total

from dy2st_core.ir import REGISTRY, ListType, Program, TensorType, bind_all, literal, verify
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.shapes import full, reshape_to, sizes_of
from dy2st_core.passes import optimize, specialize
from dy2st_core.runtime.interpreter import interpret

F32 = np.dtype("float32")
X = np.float32([[1, -2, 3], [4, 5, -6]])
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0.0, -0.0, 2])
ZERO = literal(0, INT64)


def optimized(function, *arrays) -> Program:
    program = stage(function, *arrays)
    text, result = str(program), verify(optimize(program))
    assert str(program) == text
    for pair in zip(interpret(result, arrays), interpret(program, arrays), strict=True):
        assert_same(*pair)
    return result


def census(ops) -> Counter:
    return Counter(each.type for each in ops if each.type != "constant")


def test_constants_fold_and_equal_ops_are_shared() -> None:
    def function(x):
        scale = op("sqrt", literal(16, F32)) * 0.25
        op("tanh", x)
        return op("exp", op("detach", x) * scale) + op("exp", x)

    assert census(optimized(function, X).block.ops) == {"exp": 1, "add": 1}


def test_algebra_keeps_nan_infinity_and_the_sign_of_zero() -> None:
    def function(x):
        powers = [op("pow", x, literal(n, F32)) for n in (0, 1, 2, 3, -1, 0.5, -0.5)]
        return [x * 0, x - x, x / x, 1 / (x + 0), 1 / (x - 0), 1 / (x - -0.0), x / 4, *powers]

    optimized(function, SPECIAL)


def test_transposes_sink_until_they_cancel() -> None:
    def function(x, scale):
        y = op("transpose", x, perm=(2, 0, 1))
        y = op("maximum", (y - total(y, 1, 2)) * scale, -y)
        return op("transpose", y, perm=(1, 2, 0))

    arrays = np.arange(24, dtype=F32).reshape(2, 3, 4), np.float32([1, -2, 3, -4]).reshape(4, 1, 1)
    assert "transpose" not in census(optimized(function, *arrays).block.ops)


def test_a_constant_predicate_leaves_one_arm() -> None:
    def function(x):
        return branch(literal(1, INT64) > 2, lambda: [op("exp", x)], lambda: [-x])

    assert census(optimized(function, X).all_ops()) == {"negative": 1}


def test_conditionals_on_one_predicate_merge() -> None:
    def function(x):
        [y] = branch(total(x) > 0, lambda: [x * 2], lambda: [x])
        other = x + 1
        return branch(total(x) > 0, lambda: [y * other, x], lambda: [-y, x])

    for x in (X, -X):
        [merged] = (each for each in optimized(function, x).block.ops if each.blocks)
        assert len(merged.outputs) == 1


def test_zeros_that_only_the_other_arm_would_read_are_not_made() -> None:
    def function(x):
        taken = total(x) > 0
        gradient, y = branch(taken, lambda: [x * x, -x], lambda: [full(x.shape, 0, F32), x])
        y = y + 1
        return [y, *branch(taken, lambda: [y - gradient], lambda: [y])]

    for x in (X, -X):
        assert "expand" not in census(optimized(function, x).all_ops())


def test_only_pure_invariant_ops_leave_a_loop() -> None:
    def function(x, index):
        def body(n, y):
            checked = op("check_index", index, literal(2, INT64), wrap=True)
            return [n + 1, y + op("exp", x) + op("gather", x, checked, axis=0, batch=0)]

        return loop(lambda n, y: n < 3, body, ZERO, x)

    program = optimized(function, X, np.array(1))
    assert "exp" in census(program.block.ops)
    assert "check_index" in census(program.blocks[1].ops)


def test_a_loop_drops_twin_and_invariant_carries() -> None:
    def function(x):
        def body(n, y, same, first, second):
            return [n + 1, y * same, same, op("list_push", first, y), op("list_push", second, y)]

        lists = [op("list_new", element=x.type) for _ in range(2)]
        return loop(lambda n, *_: n < 3, body, ZERO, x, x, *lists)

    [kept] = (each for each in optimized(function, X).block.ops if each.blocks)
    assert kept.attrs["carried"] == 3


def test_specializing_makes_every_shape_static() -> None:
    def function(x):
        rows, _ = sizes_of(x)
        flat = reshape_to(x, [rows * 3])
        [y] = branch(total(x) > 0, lambda: [flat * 2], lambda: [full([rows * 3], 1, F32)])

        def body(n, y, items):
            return [n + 1, op("sum_like", y + flat, y), op("list_push", items, y)]

        _, y, items = loop(lambda n, *_: n < 2, body, ZERO, y, op("list_new", element=y.type))
        return [y, bind_all(REGISTRY["list_pop"], items)[1]]

    program = stage(function, TensorType(F32, (None, 3)))
    special = verify(specialize(program, [TensorType(F32, (2, 3))]))
    types = [output.type for each in special.all_ops() for output in each.outputs]
    assert all((t.element if isinstance(t, ListType) else t).is_static for t in types)
    assert not {"size_of", "sum_like"} & set(census(special.all_ops()))
    for pair in zip(interpret(special, [X]), interpret(program, [X]), strict=True):
        assert_same(*pair)


def test_a_carry_that_grows_keeps_its_run_time_size() -> None:
    rows = TensorType(F32, (None, 3))

    def function(x):
        def body(n, y):
            return [n + 1, op("concat", y, x * total(y), axis=0)]

        return loop(lambda n, y: n < 3, body, ZERO, x, types=[ZERO.type, rows])[1]

    special = specialize(stage(function, rows), [TensorType(F32, (2, 3))])
    assert special.block.results[0].type == rows
    check(special, X)


def test_shapes_that_turn_out_to_disagree_fail_only_if_they_are_reached() -> None:
    def function(x, y):
        return branch(total(x) > 0, lambda: [total(matmul(x, y))], lambda: [total(y)])

    program = stage(function, TensorType(F32, (2, None)), TensorType(F32, (None, 3)))
    special = specialize(program, [TensorType(F32, (2, 3))] * 2)
    check(special, -X, X)
    with pytest.raises(ValueError, match="inner sizes are 3 and 2"):
        interpret(special, [X, X])
