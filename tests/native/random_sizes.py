"""Seeded random functions of tensors whose sizes only the run knows, with their gradients.

A plan is a list of steps on a pool of tensors. While it is drawn, a dim is an int or a name, and
dims with one name are equal in every run. The inputs' own dims may also be 1, or not match.
"""

import functools
import itertools
import random

import numpy as np

import dy2st

SIZES = (0, 1, 1, 2, 3, 5, 8, 16, 17, 40)


def run(steps, pool):
    pool = list(pool)
    for function, operands, settings in steps:
        pool.append(function(*[pool[index] for index in operands], *settings))
    return pool


def _cut(x, axis, start, stop, step=1):
    return x[(slice(None),) * axis + (slice(start, stop, step),)]


def _count(x):
    return (x > 0.123).sum()


def _window(x, other, axis, length):
    start = _count(other) % 5 - 1
    return _cut(x, axis, start, start + length)


def _chosen(x, axis):
    others = [i for i in range(x.ndim) if i != axis]
    keep = (x.sum(others) if others else x) > 0.0123
    return x[(slice(None),) * axis + (keep,)]


def _written(x, axis, start, stop):
    x = x.clone()
    key = (slice(None),) * axis + (slice(start, stop),)
    x[key] = x[key] * 0.5 - 0.25
    return x


def _mixed(x, y, axis):
    """Attention, more or less: it keeps the shape of `x`, and `y` has as many columns."""
    rows, keys = (each.unsqueeze(0).flatten(0, -2) for each in (x, y))
    weights = (rows @ keys.T).tanh().exp()
    return (weights / weights.sum(axis, keepdim=True) @ keys).reshape(x.shape)


def _scattered(x, axis):
    index = dy2st.arange(x.shape[axis]) // 2
    return dy2st.index_add(x, index, axis, dy2st.gather(x, index, axis).tanh())


def _branch(x, test, first, second):
    if test.sum() > 0.0123:
        x = run(first, [x])[-1]
    else:
        x = run(second, [x])[-1]
    return x


def _repeat(x, test, steps):
    for _ in range(_count(test) % 4):
        x = run(steps, [x])[-1]
    return x


def _grown(x, test, axis):
    for trip in range(_count(test) % 7):
        if trip != 2:
            x = dy2st.concat([x, x.sum(axis, keepdim=True).tanh()], axis)
    return x


def _collected(x, test, steps, axis):
    items = [x]
    for _ in range(_count(test) % 4):
        items.append(run(steps, [items[-1]])[-1])
    total = sum(item.sum() for item in items)
    return dy2st.concat(items, axis) + total.tanh()


class _Plan:
    def __init__(self, choose, names, shapes, depth=0):
        self.choose, self.names, self.shapes, self.depth = choose, names, list(shapes), depth
        self.steps = []

    def add(self, shape, function, operands, *settings):
        self.shapes.append(tuple(shape))
        self.steps.append((function, operands, settings))

    def pick(self, suits=lambda shape: True):
        found = [index for index, shape in enumerate(self.shapes) if suits(shape)]
        return self.choose.choice(found[-3:] if self.choose.random() < 0.6 else found)

    def inner(self, shape, axis):
        """Steps that change a tensor along one axis at most."""
        plan = _Plan(self.choose, self.names, [shape], self.depth + 1)
        for _ in range(self.choose.randint(1, 3)):
            plan.along(len(plan.shapes) - 1, axis)
        return plan.steps

    def along(self, i, axis):
        shape, choose = self.shapes[i], self.choose
        changed = (*shape[:axis], next(self.names), *shape[axis + 1 :])
        ends = choose.choice([None, 0, 1, 2, -2]), choose.choice([None, None, -1, 3])
        kind = choose.randrange(13 if self.depth < 2 else 9)
        if kind == 0:
            self.add(changed, _cut, [i], axis, *ends, choose.choice([1, 1, 2, -1]))
        elif kind == 1:
            self.add(changed, _window, [i, self.pick()], axis, choose.randint(1, 4))
        elif kind == 2:
            self.add(changed, _chosen, [i], axis)
        elif kind == 3:
            rest = shape[:axis], shape[axis + 1 :]
            j = self.pick(lambda s: len(s) == len(shape) and (s[:axis], s[axis + 1 :]) == rest)
            self.add(changed, lambda x, y: dy2st.concat([x, -y], axis), [i, j])
        elif kind == 4:
            self.add(shape, _written, [i], axis, *ends)
        elif kind == 5:
            self.add(shape, lambda x: (x.flip(axis) - x.sum(axis, keepdim=True) / 8).tanh(), [i])
        elif kind == 6:
            self.add(shape, _mixed, [i, self.pick(lambda s: s[-1] == shape[-1])], axis % 2)
        elif kind == 7:
            self.add(shape, _scattered, [i], axis)
        elif kind == 8:
            self.add(shape, lambda x: (x.cumsum(axis) + x.sort(axis)).tanh(), [i])
        elif kind == 9:
            arms = self.inner(shape, axis), self.inner(shape, axis)
            self.add(changed, _branch, [i, self.pick()], *arms)
        elif kind == 10:
            self.add(changed, _repeat, [i, self.pick()], self.inner(shape, axis))
        elif kind == 11:
            self.add(changed, _grown, [i, self.pick()], axis)
        else:
            self.add(changed, _collected, [i, self.pick()], self.inner(shape, axis), axis)

    def step(self):
        shape, choose = self.shapes[i := self.pick()], self.choose
        axis, kind = choose.randrange(len(shape)), choose.randrange(12)
        if kind < 3:
            j = self.pick(lambda other: _broadcasts_into(other, shape))
            combine = choose.choice([dy2st.add, dy2st.multiply, lambda x, y: (x - y / 3).tanh()])
            self.add(shape, combine, choose.sample([i, j], 2))
        elif kind == 3:
            order = choose.sample(range(len(shape)), len(shape))
            self.add([shape[axis] for axis in order], dy2st.transpose, [i], order)
        elif kind == 4 and len(shape) > 1:
            axis = min(axis, len(shape) - 2)
            merged = (*shape[:axis], str(shape[axis : axis + 2]), *shape[axis + 2 :])
            self.add(merged, dy2st.flatten, [i], axis, axis + 1)
        elif kind == 5:
            kept = (*shape[:axis], 1, *shape[axis + 1 :])
            self.add(kept, lambda x: x.sum(axis, keepdim=True).tanh(), [i])
        elif kind == 6 and len(shape) > 1:
            j = self.pick(lambda s: len(s) == 2 and s[1] == shape[-1] or s is shape)
            if len(self.shapes[j]) == 2:
                self.add((*shape[:-1], self.shapes[j][0]), lambda x, y: (x @ y.T).tanh(), [i, j])
        elif kind == 7 and len(shape) < 3:
            j = self.pick()
            wide = (self.shapes[j][0], *shape)
            self.add(wide, lambda x, y: x.expand([y.shape[0], *x.shape]), [i, j])
        else:
            self.along(i, axis)


def _broadcasts_into(narrow, wide):
    pairs = zip(narrow[::-1], wide[::-1], strict=False)
    return len(narrow) <= len(wide) and all(a in (1, b) for a, b in pairs)


def random_function(seed, length=8):
    """A function, the shapes that it declares, and a maker of inputs."""
    choose = random.Random(seed)
    dims = ["a", "b", choose.choice([3, 4, 16])]
    shapes = [tuple(choose.choices(dims, k=choose.randint(1, 3))) for _ in range(2)]
    shapes.append(shapes[0])
    plan = _Plan(choose, (f"d{number}" for number in itertools.count()), shapes)
    while len(plan.steps) < length:
        plan.step()
    steps, differentiates = plan.steps, choose.random() < 0.6

    def function(x, y, z):
        pool = run(steps, [x, y, z])
        total = sum((value * value).sum() for value in pool[3:]) + (x * z).sum() + y.sum()
        gradients = dy2st.grad(total, [x, y, z]) if differentiates else []
        return [value.detach() for value in (total, *pool[-2:], *gradients)]

    def inputs():
        sizes = {"a": choose.choice(SIZES), "b": choose.choice(SIZES)}
        given = [[sizes.get(dim, dim) for dim in shape] for shape in shapes]
        if choose.random() < 0.2 and isinstance(shapes[2][0], str):
            given[2][0] = choose.choice([1, 1, 4])
        numbers = np.random.default_rng(choose.randrange(10**6))
        return [dy2st.to_tensor(numbers.normal(size=s), stop_gradient=False) for s in given]

    declared = [[None if isinstance(dim, str) else dim for dim in shape] for shape in shapes]
    return function, declared, inputs


def check_random_function(seed, calls=8):
    """Compare it with eager mode on the CPU. Returns the compiled function."""
    function, declared, inputs = random_function(seed)
    specs = [dy2st.static.InputSpec(shape, "float64") for shape in declared]
    compiled = dy2st.to_static(function, input_spec=specs, full_graph=True)
    for _ in range(calls):
        given = inputs()
        assert_same_outcome(compiled, functools.partial(_on_cpu, function), given, f"seed {seed}")
    return compiled


def _on_cpu(function, *inputs):
    device = dy2st.get_device()
    dy2st.set_device("cpu")
    try:
        return function(*(x.cpu() for x in inputs))
    finally:
        dy2st.set_device(device)


def assert_same_outcome(compiled, function, inputs, note):
    expected, found = (_outcome(each, inputs) for each in (function, compiled))
    note += f", shapes {[x.shape for x in inputs]}"
    if isinstance(expected, Exception) or isinstance(found, Exception):
        assert type(found) is type(expected), f"{note}: {found!r}, but eagerly {expected!r}"
        return found
    for x, y in zip(found, expected, strict=True):
        np.testing.assert_allclose(x.numpy(), y.numpy(), 1e-7, 1e-7, err_msg=note, strict=True)


def _outcome(function, inputs):
    try:
        return function(*inputs)
    except (ValueError, IndexError, ZeroDivisionError, MemoryError) as error:
        return error
