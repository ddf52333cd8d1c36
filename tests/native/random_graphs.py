"""Seeded random Programs with views, products, control flow, lists and updates.

Every float is a whole number below 2**24, so all orders of summation give the same bits.
"""

from __future__ import annotations

import math
import random

import numpy as np
from native_helpers import branch, loop, matmul, op, stage, total

from dy2st_core.ir import REGISTRY, Program, Value, bind_all, literal
from dy2st_core.ir.dtypes import BOOL, FLOAT16, FLOAT32, INT64

SIZES = (1, 2, 3, 4, 6, 8, 17, 32, 70)
MAX_ELEMENTS = 6000
SMALL, LARGE = 5, 10**6


def random_program(seed: int, length: int = 40) -> tuple[Program, list[np.ndarray], int]:
    """A Program, its inputs, and how many of those are arguments."""
    graph = _Graph(seed)
    numbers = np.random.default_rng(seed)
    shapes = [graph.shape() for _ in range(4)]
    shapes += graph.random.choices(shapes, k=2)
    arrays = [np.asarray(numbers.integers(-3, 4, shape), graph.dtype) for shape in shapes]

    def function(*params: Value) -> list[Value]:
        pool = [graph.note(param, SMALL) for param in params]
        graph.grow(pool, length, 0)
        updates = [graph.like(pool, param) for param in params[3:]]
        return [*updates, *pool[-3:], *graph.random.sample(pool, 5)]

    return stage(function, *arrays, updates={0: 3, 1: 4, 2: 5}), arrays, 2


def _broadcast_together(x: Value, y: Value) -> bool:
    return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1], strict=False))


class _Graph:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.dtype = np.dtype(self.random.choice(["float32", "float32", "float64"]))
        self.sizes = self.random.sample(SIZES, 3)
        self.bounds: dict[Value, int] = {}

    def shape(self) -> tuple[int, ...]:
        shape = tuple(self.random.choices(self.sizes, k=self.random.choice([0, 1, 2, 2, 2, 3, 3])))
        return shape if math.prod(shape) <= MAX_ELEMENTS else shape[1:]

    def note(self, x: Value, bound: int) -> Value:
        self.bounds[x] = bound
        return x

    def below(self, x: Value, bound: int) -> Value:
        return x if self.bounds[x] <= bound else self.note(x % 7 - 3, SMALL)

    def pick(self, pool: list[Value]) -> Value:
        return self.random.choice(pool[-4:] if self.random.random() < 0.6 else pool)

    def like(self, pool: list[Value], x: Value) -> Value:
        return self.random.choice([y for y in pool if y.type == x.type][-4:])

    def shaped(self, pool: list[Value], shape: tuple[int, ...]) -> Value:
        """A value of this shape, made from the pool."""
        if same := [x for x in pool if math.prod(x.shape) == math.prod(shape)]:
            x = self.random.choice(same[-4:])
            return self.note(op("reshape", x, shape=shape), self.bounds[x])
        ramp = (op("iota", shape=shape, axis=None) % 5).astype(self.dtype)
        return self.note(ramp - total(self.pick(pool), name="reduce_max") % 3, SMALL)

    def grow(self, pool: list[Value], count: int, depth: int) -> None:
        plain = [self.binary] * 5 + [self.view] * 4 + [self.reduce, self.product] * 2
        plain += [self.select, self.patch, self.join, self.in_python]
        for _ in range(count):
            if depth < 2 and self.random.random() < 0.1:
                pool += self.random.choice([self.conditional, self.repeat])(pool, depth + 1)
            elif 0 < math.prod((x := self.random.choice(plain)(pool)).shape) <= MAX_ELEMENTS:
                pool.append(x)

    def binary(self, pool: list[Value]) -> Value:
        x = self.below(self.pick(pool), 1000)
        fitting = [y for y in pool if _broadcast_together(x, y)]
        y = self.below(self.random.choice(fitting[-5:] or [x]), 1000)
        if self.random.random() < 0.15:
            y = self.note(literal(self.random.choice([0, 1, 2]), self.dtype), 2)
        name = self.random.choice(["add", "subtract", "multiply", "maximum", "where"])
        result = op("where", x < y, -x, y) if name == "where" else op(name, x, y)
        combine = math.prod if name == "multiply" else sum
        return self.note(result, combine([self.bounds[x], self.bounds[y]]))

    def view(self, pool: list[Value]) -> Value:
        x, choose = self.pick(pool), self.random
        kind = choose.choice(["transpose", "reshape", "reshape", "slice", "flip", "expand"])
        if kind == "transpose":
            attrs = {"perm": tuple(choose.sample(range(x.ndim), x.ndim))}
        elif kind == "reshape":
            shape, left = [], math.prod(x.shape)
            for _ in range(choose.randrange(3)):
                shape.append(choose.choice([n for n in range(1, left + 1) if left % n == 0]))
                left //= shape[-1]
            attrs = {"shape": (*shape, left)}
        elif kind == "slice":
            attrs = {"bounds": self.window(x)}
        elif kind == "flip":
            attrs = {"axes": tuple(axis for axis in range(x.ndim) if choose.random() < 0.5)}
        else:
            shape = [choose.choice(self.sizes) if n == 1 else n for n in (1, *x.shape)[-3:]]
            attrs = {"shape": (*x.shape[:-3], *shape)}
        return self.note(op(kind, x, **attrs), self.bounds[x])

    def window(self, x: Value) -> tuple:
        starts = [self.random.randrange(n) for n in x.shape]
        bounds = [
            (a, self.random.randint(a + 1, n), self.random.choice([1, 1, 2]))
            for a, n in zip(starts, x.shape, strict=True)
        ]
        return tuple(bound if self.random.random() < 0.5 else None for bound in bounds)

    def reduce(self, pool: list[Value]) -> Value:
        x = self.below(self.pick(pool), LARGE // MAX_ELEMENTS)
        axes = tuple(axis for axis in range(x.ndim) if self.random.random() < 0.5)
        name = self.random.choice(
            ["reduce_sum", "reduce_sum", "reduce_max", "reduce_min", "argmax"]
        )
        if name == "argmax" and axes:
            return self.note(op(name, x, axis=axes[0]).astype(self.dtype), x.shape[axes[0]])
        name = name.replace("argmax", "reduce_sum")
        terms = math.prod(x.shape[axis] for axis in axes) if name == "reduce_sum" else 1
        reduced = op(name, x, axes=axes, keepdim=self.random.random() < 0.7)
        return self.note(reduced, self.bounds[x] * terms)

    def product(self, pool: list[Value]) -> Value:
        x = self.below(self.pick(pool), 30)
        if x.ndim < 2:
            return x
        flip_x, flip_y, summed, shared = (self.random.random() < 0.4 for _ in range(4))
        k, n = x.shape[-2 if flip_x else -1], self.random.choice([*self.sizes, 130])
        batch = (1,) * (x.ndim - 2) if shared else x.shape[:-2]
        y = self.below(self.shaped(pool, (*batch, *((n, k) if flip_y else (k, n)))), SMALL)
        bound = self.bounds[x] * self.bounds[y] * k * (math.prod(x.shape[:-2]) if summed else 1)
        return self.note(matmul(x, y, flip_x, flip_y, sum_batch=summed), bound)

    def positions(self, pool: list[Value], x: Value) -> tuple[Value, dict]:
        axis = self.random.randrange(x.ndim)
        batch = self.random.randint(0, axis)
        own = self.random.choice([(), (3,), (self.sizes[0],)])
        index = self.shaped(pool, x.shape[:batch] + own).astype(INT64)
        return index, {"axis": axis, "batch": batch}

    def select(self, pool: list[Value]) -> Value:
        if not (x := self.pick(pool)).ndim:
            return x
        index, at = self.positions(pool, x)
        size = literal(x.shape[at["axis"]], INT64)
        if self.random.random() < 0.5:
            index = op("check_index", index % (size * 2) - size, size, wrap=True)
        return self.note(op("gather", x, index, **at), self.bounds[x])

    def patch(self, pool: list[Value]) -> Value:
        x = self.below(self.pick(pool), 1000)
        if self.random.random() < 0.2:
            x = self.note(op("expand", literal(0, self.dtype), shape=x.shape), 0)
        if not x.ndim or self.random.random() < 0.4:
            bounds = self.window(x)
            update = self.below(self.shaped(pool, op("slice", x, bounds=bounds).shape), 1000)
            return self.note(op("update_slice", x, update, bounds=bounds), 1000)
        index, at = self.positions(pool, x)
        update = self.below(self.shaped(pool, op("gather", x, index, **at).shape), 10)
        mode = self.random.choice(["set", "add"])
        return self.note(op("scatter", x, index, update, **at, mode=mode), 2000)

    def join(self, pool: list[Value]) -> Value:
        if not (x := self.pick(pool)).ndim:
            return x
        y, axis = self.like([x, *pool], x), self.random.randrange(x.ndim)
        return self.note(op("concat", x, y, axis=axis), max(self.bounds[x], self.bounds[y]))

    def in_python(self, pool: list[Value]) -> Value:
        """A sort, perhaps of what LAPACK gives in a callback, or some ops on a run-time shape."""
        x = self.below(self.pick(pool), LARGE // MAX_ELEMENTS)
        if x.ndim and self.random.random() < 0.5:
            keys = x
            if x.shape[0] % 2:
                row = op("reshape", x.astype(FLOAT32), shape=(1, math.prod(x.shape)))
                solved = op("solve", literal([[1]], FLOAT32), row)
                keys = op("reshape", solved, shape=x.shape).astype(FLOAT16)
            order = op("argsort", keys, axis=0, descending=False)
            return self.note(order.astype(self.dtype), x.shape[0])
        flat = op("reshape", x, shape=(math.prod(x.shape),))
        chosen = op("gather", flat, op("nonzero", flat > 0), axis=0, batch=0)
        return self.note(total(chosen), LARGE)

    def predicate(self, pool: list[Value]) -> Value:
        if self.random.random() < 0.1:
            return literal(self.random.random() < 0.5, BOOL)
        # Few sources, so that conditionals often share a predicate.
        return total(self.below(self.random.choice([pool[0], pool[0], pool[-1]]), 100)) % 2 < 1

    def outcome(self, pool: list[Value], templates: list[Value], depth: int) -> list[Value]:
        pool = list(pool)
        self.grow(pool, self.random.randrange(8), depth)
        return [self.below(self.like(pool, x), 30) for x in templates]

    def conditional(self, pool: list[Value], depth: int) -> list[Value]:
        made: list[Value] = []
        predicate = self.predicate(pool)
        for _ in range(self.random.choice([1, 1, 2])):
            templates = [self.pick(pool) for _ in range(self.random.randint(1, 3))]
            arm = lambda: self.outcome(pool + made, templates, depth)  # noqa: B023, E731
            made += [self.note(x, 30) for x in branch(predicate, arm, arm)]
        return made

    def repeat(self, pool: list[Value], depth: int) -> list[Value]:
        starts = [self.below(self.pick(pool), 30) for _ in range(self.random.randint(1, 3))]
        trips = total(self.below(self.pick(pool), 100)).astype(INT64) % 4

        def body(count: Value, items: Value, *carried: Value) -> list[Value]:
            inner = pool + [self.note(x, 30) for x in carried]
            *ends, pushed = self.outcome(inner, [*carried, carried[0]], depth)
            return [count + 1, op("list_push", items, pushed), *ends]

        def drain(items: Value, sum_so_far: Value) -> list[Value]:
            rest, top = bind_all(REGISTRY["list_pop"], items)
            return [rest, sum_so_far * 2 - top]

        empty = op("list_new", element=starts[0].type)
        _, items, *ends = loop(lambda n, *_: n < trips, body, literal(0, INT64), empty, *starts)
        _, drained = loop(lambda left, _: op("list_len", left) > 0, drain, items, starts[0])
        return [*(self.note(x, 30) for x in ends), self.note(drained, 500)]
