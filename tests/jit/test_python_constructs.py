"""Python's statements, builtins and containers give eager's values and gradients when compiled."""

import collections
import contextlib
import copy
import dataclasses
import functools
import itertools
import math
import operator
import types

import pytest
from against_eager import BACKENDS, Scenarios, approximately, observe

import dy2st
from dy2st import nn

INPUTS = [[1.0, 2.0, 0.5], [-1.0, -2.0, -0.5], [3.0, -0.25, 4.0], [-0.5, 0.25, -3.0]]
sample = Scenarios()


@sample
def try_else_with_jumps(x):
    for i in range(3):
        try:
            if x[i] < 0:
                continue
            if x[i] > 2.5:
                return x * 10
        except KeyError:
            x = x * 0
        else:
            x = x + 1
        finally:
            x = x * 0.9
    return x


@sample
def return_inside_with_inside_a_loop(x):
    while x.abs().sum() < 50:
        with contextlib.nullcontext(2.0) as factor:
            if x.max() > 6:
                return x - 1
            x = x * factor
    return x


@sample
def context_manager_from_a_generator(x):
    scales = [1.0]

    @contextlib.contextmanager
    def scaled(by):
        scales.append(by if x.sum() > 0 else -by)
        yield
        scales.pop()

    with scaled(3.0):
        y = x * scales[-1]
    return y * scales[-1]


@sample
def match_with_captures_and_structure(x):
    match {"pair": (x, x * 2)}:
        case {"pair": (first, second)} if first.sum() > 0:
            return second
        case {"pair": (first, _)}:
            return first * 3


@sample
def walrus_in_a_loop_test_and_a_comprehension(x):
    while (size := x.abs().sum()) > 1 and (half := x / 2).max() > -9:
        x = half
    scaled = [last := x * size * i for i in range(1, 3)]
    return scaled[0] + last


@sample
def dict_comprehension_and_unpacking(x):
    parts = {name: x * i if x[i] > 0 else -x for i, name in enumerate("abc")}
    first, *rest = parts.values()
    return first + sum(rest) + {**parts}["b"]


@sample
def comprehension_over_a_tensor_range(x):
    return dy2st.stack([x * i for i in range((x > 0).astype("int64").sum() + 1)]).sum(0)


@sample
def reduce_sorted_and_itertools(x):
    def larger(a, b):
        return a if a.sum() > b.sum() else b

    pairs = sorted([(2, x), (1, -x), (3, x * x - 2)], key=operator.itemgetter(0))
    values = [value for _, value in pairs]
    return functools.reduce(larger, values) + list(itertools.accumulate(values, larger))[1]


@sample
def membership_of_a_staged_number(x):
    k = 1 if x.sum() > 0 else 2
    return x * 2 if k in (1, 3) and k not in [5] else x


@sample
def staged_number_picks_from_a_python_list(x):
    k = 0 if x.sum() > 0 else 2
    return [x, x * 2, x * 3][k] * (0.5, 1.5, 2.5)[k]


@sample
def math_on_a_staged_number(x):
    k = 4 if x.sum() > 0 else 9
    return x * math.sqrt(k) + k // 2 + 2**k / 7 + abs(-k) + min(k, 5) + float(k)


@sample
def isinstance_and_none_after_a_merge(x):
    best = None
    for i in range(3):
        if x[i] > 0 and (best is None or x[i] > best):
            best = x[i]
    y = x if x.sum() > 0 else -x
    assert isinstance(y, dy2st.Tensor)
    return y if best is None else y * best


@sample
def closures_made_in_a_loop(x):
    steps = [lambda v, i=i: v + i if v[i] > 0 else v * 2 for i in range(3)]
    for step in steps:
        x = step(x)
    return x


@sample
def class_defined_inside(x):
    class Accumulator:
        def __init__(self):
            self.total = 0.0

        def __iadd__(self, value):
            if value > 0:
                self.total = self.total + value
            return self

        def __radd__(self, value):
            return value + self.total

        def __getitem__(self, index):
            return self.total if x[index] > 0 else -1.0

    accumulator = Accumulator()
    for value in x:
        accumulator += value
    return x * (1 + accumulator) + accumulator[1]


@sample
def containers_of_the_standard_library(x):
    sums = collections.defaultdict(float)
    recent = collections.deque([x, x], maxlen=2)
    space = types.SimpleNamespace(scale=1.0)
    sums["a"] += x.sum()
    if x.sum() > 0:
        sums["a"] *= 2
        recent.append(x * 3)
        space.scale = 4.0
    return sums["a"] + recent[-1] * space.scale + recent[0]


@sample
def setattr_update_and_copy_in_an_arm(x):
    space, table = types.SimpleNamespace(y=x), {"y": x}
    if x.sum() > 0:
        setattr(space, "y", x * 2)  # noqa: B010
        table.update(y=x * 5)
    return getattr(space, "y") + copy.copy(table).get("y")  # noqa: B009


@sample
def slots_and_frozen_dataclasses(x):
    @dataclasses.dataclass(slots=True)
    class Cell:
        value: object

    @dataclasses.dataclass(frozen=True)
    class Pair:
        left: object
        right: object

    cell, pair = Cell(x), Pair(x, -x)
    if x.sum() > 0:
        cell.value = x * 2
        pair = dataclasses.replace(pair, left=x * 7)
    return cell.value + pair.left * pair.right


@sample
def generator_with_send_and_yield_from(x):
    def inner(v):
        got = yield v if v.sum() > 0 else -v
        return got * 2

    def outer(v):
        yield (yield from inner(v))

    steps = outer(x)
    return steps.send(next(steps) + 1)


@sample
def list_popped_and_extended_in_both_arms(x):
    stack = [x, x * 2]
    if x.sum() > 0:
        stack.append(stack.pop() * 3)
    else:
        stack[:] = [stack[1], stack[0]]
    stack += [x]
    return stack[0] - stack[1] * stack[2]


@sample
def view_written_in_an_arm(x):
    grid = dy2st.stack([x, x * 2])
    row = grid[1]
    if x.sum() > 0:
        row[0] = x[2] * 5
        grid[0][1] = 9.0
    return grid.sum(0) + row


@sample
def gradient_hook_with_a_branch(x):
    y = x * 2
    y.register_hook(lambda grad: grad * 3 if grad.sum() > 0 else grad)
    return y * x


@sample
def second_derivative_through_a_loop(x):
    y = x
    while y.abs().sum() < 20:
        y = y * x.abs().clip(min=1.5)
    (slope,) = dy2st.grad(y.sum(), x, create_graph=True)
    return slope


@sample
def staged_numbers_as_keys_and_indices(x):
    k = int(x.argmax())
    value, scale = [(x, 1), (x * 2, 5), (x * 3, 7)][k]
    slots = [x, x, x]
    slots[k - 1] = value
    return slots[0] * scale + slots[2] * {0: 2, 1: 3, 2: 4}[k] + {1: 5}.get(k, 0)


@sample
def staged_numbers_inside_patterns(x):
    match int(x.argmax()), bool(x.sum() > 0):
        case (0 | 1, False):
            return x * 2
        case (int(k), True):
            return x * (k + 3)
    return x


@sample
def run_time_lists_join_slice_and_search(x):
    kept = [x] + [x * i for i in range(3) if x[i] > 0] + [x * x]
    places = [i for i in range(3) if x[i] > 0]
    parts = dy2st.stack(kept[1:]).sum(0) + kept[::-1][1] + dy2st.stack(kept[:-1:2]).mean(0)
    return parts * 2 if 1 in places else parts


@sample
def filtered_generator_expressions(x):
    return x * sum(v for v in x if v > 0) + max((v for v in x if v < 1), default=x[0])


@sample
def none_or_a_tensor_as_a_bias(x):
    return nn.functional.linear(x, dy2st.ones([3, 3]), bias=x * 2 if x.sum() > 0 else None)


@sample
def counter_key_made_in_one_arm(x):
    counts = collections.Counter()
    for value in x:
        if value > 0:
            counts["positive"] += 1
    return x * counts["positive"]


@pytest.mark.parametrize("function", sample)
@pytest.mark.parametrize("backend", BACKENDS)
def test_compiled_agrees_with_eager(function, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    expected = observe(function, INPUTS)

    assert observe(dy2st.to_static(function), INPUTS) == approximately(expected, rel=1e-4)
