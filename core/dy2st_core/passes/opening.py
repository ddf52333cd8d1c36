"""Gives formulas to the open dims of a sharded Program, as `specialize` gives them numbers.

    Before:  x: f32[?, ?, 8], y: f32[?, 8];  reshape(x, size_of(x, 0) * size_of(x, 1), 8) + y
    After:   b: u8[b, 0], t: u8[t, 0], x: f32[b, t, 8], y: f32[b*t, 8];  reshape(x, [b*t, 8]) + y

Completion has to know which dims are equal, and which of them broadcast. One call shows that, and
the outcome is kept as Assumptions. A size that the data or a loop decides stays None.

Each symbol is *carried* by a new leading param with no elements. A rank holds only a block of `x`,
and so learns the global sizes from those, with no collective.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, cast

from dy2st_core.ir import (
    SIZE,
    Block,
    Op,
    Primitive,
    Program,
    TensorType,
    Type,
    Variable,
    constant_of,
    extents,
    result_types,
)
from dy2st_core.ir.dtypes import UINT8
from dy2st_core.ir.extents import Extent, Size, is_symbolic
from dy2st_core.ir.types import UnprovedSizes, sized_type, with_shape
from dy2st_core.ops import elementwise as ops
from dy2st_core.ops.extents import extent, resized
from dy2st_core.ops.layout import blocks_along, to_local
from dy2st_core.ops.lists import list_add, list_new, list_push
from dy2st_core.ops.products import matmul
from dy2st_core.ops.reductions import argmax, argmin
from dy2st_core.ops.shapes import expand, iota, reshape, size_of, sum_like
from dy2st_core.passes.assumptions import Assumptions, Unfit
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.rewrite import OpenBlock, made_by
from dy2st_core.passes.simplify import Simplifier
from dy2st_core.passes.sizes.scalars import DIVISIONS, FORMULAS

_RELATIONS: dict[Primitive, Callable[[int, int], bool]] = {
    ops.equal: operator.eq,
    ops.not_equal: operator.ne,
    ops.less_than: operator.lt,
    ops.less_equal: operator.le,
}
_MOST_PASSES = 8
_DEEPEST = 64


def open_sizes(
    program: Program, types: Sequence[Type], assumptions: Assumptions, *, decides: bool = False
) -> Program:
    """The Program for all calls that meet the `assumptions`, to which this adds.

    `types` are those of the leading params in the example. If it `decides`, each comparison of
    sizes is assumed to come out as it does there, also that of two arms' or trips' results.
    """
    for _ in range(_MOST_PASSES):
        before, opener = assumptions.progress, _Opener(program, len(types), assumptions, decides)
        opened = opener.program(program, opener.param_types(program.block.params, types))
        if assumptions.progress == before:
            break
    else:
        raise Unfit
    carriers = [
        Variable(sized_type(UINT8, (Extent(1, (symbol,)), 0)), None, assumptions.labels[symbol])
        for symbol in assumptions.symbols
    ]
    opened.block.params[:0] = carriers
    opened.updates = {result: param + len(carriers) for result, param in opened.updates.items()}
    return remove_dead_code(opened)


class _Opener(Simplifier):
    def __init__(
        self, program: Program, arguments: int, assumptions: Assumptions, decides: bool
    ) -> None:
        super().__init__(set(program.bodies))
        self._arguments, self._assumed, self._decides = arguments, assumptions, decides
        self._loop_bodies = {op.blocks[0] for op in program.all_ops() if op.is_loop}
        self._formulas: dict[Variable, Size | None] = {}

    def param_types(self, params: Sequence[Variable], seen: Sequence[Type]) -> list[Type]:
        types = [param.type for param in params]
        for index, (param, type) in enumerate(zip(params, seen, strict=False)):
            name = param.label or f"input {index}"
            shape = [
                self._assumed.given(index, axis, f"{name}.shape[{axis}]")
                if size is None and found is not None
                else size
                for axis, (size, found) in enumerate(zip(param.shape, type.shape, strict=True))
            ]
            types[index] = with_shape(type, shape)
        return types

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        primitive, attrs, inputs = op.primitive, op.attrs, [*map(self._renamed, inputs)]
        if self._decides and primitive in _RELATIONS:
            if (holds := self._outcome(primitive, inputs)) is not None:
                return [self.constant(holds)]
        if primitive is list_push and made_by(inputs[0], list_new):
            inputs[0] = self.make(list_new, element=inputs[1].type)  # or it would widen the sizes
        if primitive in (list_push, list_add):
            self._meet(*inputs)
        if primitive in (reshape, expand, iota) and None in attrs["shape"]:
            inputs, attrs = self._with_formulas(inputs, attrs)
        if not is_symbolic(*attrs.get("shape", ())) and not any(x.type.is_symbolic for x in inputs):
            if attrs is op.attrs:
                return super().plain(op, inputs)
        inputs = self._fitted(primitive, inputs, attrs)
        while True:
            try:
                types = result_types(primitive, [x.type for x in inputs], attrs)
            except UnprovedSizes as unproved:
                inputs = self._equated(inputs, *unproved.args)
            except (TypeError, ValueError) as error:  # The rule compares sizes, or rejects them.
                raise Unfit from error
            else:
                return self.emit(primitive, inputs, attrs, types)

    # ---- Where values meet ----

    def block(self, block: Block, operands: Sequence[Variable]) -> list[Variable]:
        results = [*map(self._renamed, super().block(block, operands))]
        if block in self._loop_bodies:
            for param, end in zip(operands, results[1:], strict=False):
                self._meet(param, end)
        return results

    def alike(
        self, arms: Sequence[OpenBlock], first: Variable, second: Variable
    ) -> tuple[Variable, Variable]:
        first, second = super().alike(arms, first, second)
        self._meet(first, second)
        return first, second

    def _meet(self, first: Variable, second: Variable) -> None:
        """Sizes with two formulas join to None. The next pass has one, if they are found equal."""
        for pair in zip(first.shape, second.shape, strict=False) if self._decides else ():
            x, y = cast("tuple[Size, Size]", pair)
            if None not in pair and self._assumed.value(x) == self._assumed.value(y):
                self._assumed.equate(x, y)

    # ---- Scalars ----

    def _with_formulas(
        self, inputs: list[Variable], attrs: dict[str, Any]
    ) -> tuple[list[Variable], dict[str, Any]]:
        """Move the sizes that have formulas from the trailing operands into the shape."""
        first = len(inputs) - attrs["shape"].count(None)
        remaining, given, shape = inputs[:first], iter(inputs[first:]), []
        for size in attrs["shape"]:
            if size is None and (size := self._formula(operand := next(given))) is None:
                remaining.append(operand)
            elif size is not None:
                self._assumed.at_most(0, size)
                self._assumed.at_most(size, extents.MAX_DIM)
                size = self._assumed.canonical(extents.as_dim(size))
            shape.append(size)
        return remaining, {**attrs, "shape": tuple(shape)}

    def _formula(self, x: Variable, depth: int = 0) -> Size | None:
        """What `x` holds, if that follows from the inputs' sizes and integers."""
        if x not in self._formulas:
            is_size = x.type == SIZE and depth < _DEEPEST
            self._formulas[x] = self._derived(x, depth + 1) if is_size else None
        return self._assumed.canonical(self._formulas[x])  # type: ignore[no-any-return]

    def _derived(self, x: Variable, depth: int) -> Size | None:
        if (op := x.producer) is None:
            given = self.root.block.params[: self._arguments]
            if x not in given or x.layout is not None:
                return None
            index = given.index(x)
            return self._assumed.given(index, None, x.label or f"input {index}")
        if (known := constant_of(x)) is not None:
            return int(known)
        if op.primitive is extent:
            return op.attrs["value"]  # type: ignore[no-any-return]
        if op.primitive is ops.where and (test := op.inputs[0].producer):
            if (holds := self._outcome(test.primitive, test.inputs, depth)) is not None:
                return self._formula(op.inputs[1 if holds else 2], depth)
        if (rule := FORMULAS.get(op.primitive) or DIVISIONS.get(op.primitive)) is None:
            return None
        operands: list[Any] = [self._formula(operand, depth) for operand in op.inputs]
        if None in operands:
            return None
        if op.primitive in DIVISIONS:
            self._assumed.at_most(1, operands[1])
        return rule(*operands)

    def _outcome(
        self, comparison: Primitive, inputs: Sequence[Variable], depth: int = 0
    ) -> bool | None:
        if comparison not in _RELATIONS:
            return None
        first, second = (self._formula(x, depth) for x in inputs)
        if first is None or second is None:
            return None
        return self._assumed.observe(_RELATIONS[comparison], first, second)

    # ---- Tensors ----

    def _fitted(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> list[Variable]:
        """The operands, with what the op needs of their sizes beyond its type rule."""
        if primitive is reshape:
            return [self._reshapable(inputs[0], attrs["shape"]), *inputs[1:]]
        if primitive is expand:
            return [self._within(inputs[0], attrs["shape"]), *inputs[1:]]
        if primitive is sum_like:
            return [inputs[0], self._within(inputs[1], inputs[0].shape)]
        if primitive.c or primitive is matmul:
            return self._broadcast(inputs, 2 if primitive is matmul else 0)
        if primitive in (argmax, argmin) and (size := inputs[0].shape[attrs["axis"]]):
            self._assumed.at_most(1, size)
        if primitive is to_local:
            for axis, size in enumerate(inputs[0].shape):
                if size and not extents.divides(
                    blocks := blocks_along(attrs["layout"], axis), size
                ):
                    if not self._assumed.divide(size, blocks):
                        raise Unfit
        return inputs

    def _reshapable(self, x: Variable, shape: Sequence[Any]) -> Variable:
        if None in (*x.shape, *shape):
            return x
        have, wanted = math.prod(x.shape), math.prod(shape)  # type: ignore[arg-type]
        if have == wanted:
            return x
        shared = extents.gcd(have, wanted) if have != 0 and wanted != 0 else 1
        shared = shared if self._assumed.value(shared) else 1
        self._assumed.equate(have // shared, wanted // shared)
        return self._with_sizes(self.make(reshape, x, shape=(have,)), (wanted,))

    def _within(self, x: Variable, wide: Sequence[Any]) -> Variable:
        """`x` with each size either 1 or that of `wide`."""
        shape: list[Any] = [*x.shape]
        for axis in range(-min(x.ndim, len(wide)), 0):
            size, wanted = shape[axis], wide[axis]
            if None not in (size, wanted) and size not in (1, wanted):
                is_one = self._assumed.value(size) == 1 != self._assumed.value(wanted)
                shape[axis] = 1 if is_one else wanted
                self._assumed.equate(size, shape[axis])
        return self._with_sizes(x, shape)

    def _broadcast(self, inputs: list[Variable], kept: int) -> list[Variable]:
        """The operands with one size, or 1, along each axis but the `kept` last ones."""
        wide: list[Any] = [None] * max(x.ndim for x in inputs)
        for axis in range(-len(wide), -kept):
            column = (x.shape[axis] for x in inputs if x.ndim >= -axis)
            sizes = [size for size in column if size not in (None, 1)]
            wide[axis] = max(sizes, key=self._width, default=None)
        return [self._within(x, wide) for x in inputs]

    def _width(self, size: Size) -> tuple[bool, bool]:
        return self._assumed.value(size) != 1, isinstance(size, int)

    def _equated(self, inputs: list[Variable], first: Size, second: Size) -> list[Variable]:
        self._assumed.equate(first, second)
        kept, replaced = (second, first) if isinstance(second, int) else (first, second)
        shapes = [[kept if size == replaced else size for size in x.shape] for x in inputs]
        renamed = [*map(self._with_sizes, inputs, shapes)]
        if renamed == inputs:
            raise Unfit
        return renamed

    def _renamed(self, x: Variable) -> Variable:
        if not x.type.is_symbolic:
            return x
        return self._with_sizes(x, [*map(self._assumed.canonical, x.shape)])

    def _with_sizes(self, x: Variable, shape: Sequence[Any]) -> Variable:
        """`x`, under other names for its sizes."""
        if tuple(shape) == x.shape or not isinstance(x.type, TensorType):
            return x
        if None not in shape:
            return self.make(resized, x, shape=tuple(shape), stretched=())
        unknown = [self.make(size_of, x, axis=i) for i, size in enumerate(shape) if size is None]
        return self.make(reshape, x, *unknown, shape=tuple(shape))
