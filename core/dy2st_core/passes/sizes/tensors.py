"""Gives each op on tensors its symbolic type, and checks what its type rule cannot prove."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import ListType, Op, Primitive, TensorType, Type, Variable, extents, result_types
from dy2st_core.ir.extents import Extent, Size, at_most, is_symbolic, minimum
from dy2st_core.ir.types import VACANT, UnprovedSizes, unnamed, with_shape
from dy2st_core.ops import elementwise as ops
from dy2st_core.ops.indexing import check_index, gather, scatter
from dy2st_core.ops.lists import list_new
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.products import matmul
from dy2st_core.ops.reductions import argmax, argmin, reduce_sum
from dy2st_core.ops.search import argsort, nonzero
from dy2st_core.ops.shapes import (
    concat,
    expand,
    iota,
    reshape,
    size_of,
    slice_,
    sum_like,
    update_slice,
)
from dy2st_core.passes.sizes.knowledge import GUESS, LIKELY_SIZE, SizeError
from dy2st_core.passes.sizes.scalars import ScalarSizer

_MISMATCH = SizeError(ValueError, "the sizes {} and {} do not match")
_NO_BROADCAST = SizeError(ValueError, "the sizes {} and {} cannot be broadcast together")
_GUESSED_EQUAL = SizeError(ValueError, _NO_BROADCAST.message, guessed_no_one=True)
_NO_RESHAPE = SizeError(ValueError, "cannot reshape {} elements to {}")
_NO_CHOICE = SizeError(ValueError, "an axis of size 0 has no element to choose")
_NO_ELEMENT = SizeError(IndexError, "an index is out of range for a dimension of size 0")
_COMPARISONS = (ops.equal, ops.not_equal, ops.less_than, ops.less_equal)


class TensorSizer(ScalarSizer):
    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        primitive, attrs = op.primitive, op.attrs
        if primitive is size_of:
            return [self.scalar(self.canonical(inputs[0].shape[attrs["axis"]]))]
        if primitive in _COMPARISONS and (holds := self.decide(primitive, *inputs)) is not None:
            return [self.constant(holds)]
        if not any(None in v.shape or v.type.is_symbolic for v in (*inputs, *op.outputs)):
            return super().plain(op, inputs)
        try:
            return self._sized(primitive, [*map(self.renamed, inputs)], attrs)
        except ValueError as error:
            return self.failing(error, [blank(output.type) for output in op.outputs])

    def _sized(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> Sequence[Variable]:
        if primitive is undefined:
            return [self.make(undefined, type=blank(attrs["type"]))]
        if primitive is list_new:
            vacant = blank(ListType(attrs["element"]))
            return [self.make(list_new, element=vacant.element)]  # type: ignore[union-attr]
        if primitive in (reshape, expand, iota):
            return [self._shaped(primitive, inputs, attrs)]
        if primitive is sum_like:
            return [self._summed(inputs[0], inputs[1].shape)]
        if primitive.c:
            inputs = self._broadcast(inputs, 0)
        elif primitive is matmul:
            inputs = self._broadcast(inputs, 2)
        elif primitive in (argmax, argmin):
            self.require(1, inputs[0].shape[attrs["axis"]] or 0, _NO_CHOICE)
        inputs, types = self._agreeing(primitive, inputs, attrs)
        if primitive in (gather, scatter):
            return [self._indexed(primitive, inputs, attrs)]
        outputs = self.emit(primitive, inputs, attrs, types)
        for output in outputs:
            self._name_dims(output, inputs)
        return outputs

    def _agreeing(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> tuple[list[Variable], Sequence[Type]]:
        """The operands, with the sizes made equal that the op needs so, and the result types."""
        while True:
            try:
                return inputs, result_types(primitive, [x.type for x in inputs], attrs)
            except UnprovedSizes as unproved:
                pair = unproved.args
                kept = self.equate(*pair, _MISMATCH)  # type: ignore[call-arg]
                inputs = [
                    self.with_sizes(x, [kept if size in pair else size for size in x.shape])
                    for x in inputs
                ]
            except (
                TypeError
            ):  # The rule compares sizes. The op is left to NumPy, which checks them.
                return inputs, result_types(primitive, [unnamed(x.type) for x in inputs], attrs)

    def _name_dims(self, x: Variable, inputs: Sequence[Variable]) -> None:
        """An op that decides a size defines a symbol for it."""
        if isinstance(x.type, TensorType) and any(n is None or n is VACANT for n in x.shape):
            sources = [v for v in inputs if isinstance(v.type, TensorType)]
            most = extents.estimate(math.prod(sources[0].shape)) // 4 if sources else LIKELY_SIZE  # type: ignore[arg-type]
            likely = max(most, LIKELY_SIZE // 4)
            shape = [self.new_symbol(likely) if n is None or n is VACANT else n for n in x.shape]
            x.type = with_shape(x.type, shape)

    # ---- New shapes ----

    def _shaped(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> Variable:
        first = len(inputs) - attrs["shape"].count(None)
        given = iter(inputs[first:])
        shape = tuple(
            self.length_from(next(given)) if size is None else size for size in attrs["shape"]
        )
        if primitive is iota:
            return self.make(iota, shape=shape, axis=attrs["axis"])
        if primitive is expand:
            x = self._stretched(inputs[0], shape)
            return self.make(
                expand, x, shape=(*shape[: len(shape) - x.ndim], *self._over(x, shape))
            )
        x = inputs[0]
        have, wanted = math.prod(x.shape), math.prod(shape)  # type: ignore[arg-type]
        if have != wanted and is_symbolic(have, wanted):
            self.require(have, wanted, _NO_RESHAPE, have, wanted, equal=True)
            x = self.with_sizes(self.make(reshape, x, shape=(have,)), (wanted,))
        return self.make(reshape, x, shape=shape)

    def _over(self, x: Variable, shape: Sequence[Size]) -> list[Any]:
        """The trailing sizes of `shape`, by the names that they have in `x`."""
        trailing = shape[len(shape) - x.ndim :]
        return [
            b if a == 1 or not is_symbolic(a, b) else a
            for a, b in zip(x.shape, trailing, strict=True)
        ]

    # ---- Broadcasting ----

    def _broadcast(self, inputs: list[Variable], kept: int) -> list[Variable]:
        """The operands with one size, or 1, along each axis but the `kept` last ones."""
        for axis in range(-max(x.ndim for x in inputs), -kept):
            while len(sizes := _distinct_sizes(inputs, axis)) > 1 and is_symbolic(*sizes[:2]):
                names = self._match(*sizes[:2])
                inputs = [self._along(x, axis, names) for x in inputs]
        return inputs

    def _match(self, first: Size, second: Size) -> dict[Size, tuple[Size, bool]]:
        """What becomes of two sizes that broadcast: a new name, and whether that stretches it."""
        if self.canonical(first) == self.canonical(second):
            return dict.fromkeys((first, second), (self.canonical(first), False))
        if self.may_guess(first, second):
            for size, other in ((first, second), (second, first)):
                if self.is_likely_one(size) and not self.is_likely_one(other):
                    return {size: (self.equate(size, 1, GUESS), False)}
            kept = self.equate(first, second, _GUESSED_EQUAL)
            return dict.fromkeys((first, second), (kept, False))
        if isinstance(first, Extent) and isinstance(second, Extent):
            both = extents.broadcast(first, second)
        else:
            both = first if isinstance(first, int) else second
        for size in (first, second):
            self._require_one_or(size, both)
        return {size: (both, True) for size in (first, second) if size != both}

    def _require_one_or(self, size: Size, other: Size) -> None:
        differences = (extents.maximum(x - size, size - x) for x in (1, other))
        self.require(minimum(*differences), 0, _NO_BROADCAST, size, other)

    def _along(self, x: Variable, axis: int, names: dict[Size, tuple[Size, bool]]) -> Variable:
        if x.ndim < -axis or x.shape[axis] not in names:
            return x
        shape: list[Any] = [*x.shape]
        shape[axis], stretches = names[shape[axis]]
        return self.with_sizes(x, shape, (x.ndim + axis,) if stretches else ())

    def _stretched(self, x: Variable, shape: Sequence[Size]) -> Variable:
        """`x` with each size either 1 or equal to that of `shape`."""
        for axis in range(-x.ndim, 0):
            size: Any = x.shape[axis]
            if size in (1, wanted := shape[axis]) or not is_symbolic(size, wanted):
                continue
            if isinstance(size, int):
                self.equate(size, wanted, _NO_BROADCAST)
            elif wanted == 1:
                x = self._along(x, axis, {size: (self.equate(size, 1, _NO_BROADCAST), False)})
            elif self.may_guess(size, wanted):
                x = self._along(x, axis, {size: (self._guessed(size, wanted), False)})
            else:
                self._require_one_or(size, wanted)
                x = self._along(x, axis, {size: (wanted, True)})
        return x

    def _guessed(self, narrow: Size, wide: Size) -> Size:
        """Guess whether `narrow` is 1 or `wide`, and return which."""
        if self.canonical(narrow) == self.canonical(wide):
            return wide
        is_one = self.is_likely_one(narrow) and not self.is_likely_one(wide)
        self.equate(narrow, 1 if is_one else wide, GUESS if is_one else _GUESSED_EQUAL)
        return 1 if is_one else wide

    def _summed(self, x: Variable, like: Sequence[Any]) -> Variable:
        """Undo a broadcast from the shape `like`."""
        added = x.ndim - len(like)
        axes, undecided = [*range(added)], []
        for axis, size in enumerate(like, added):
            wide: Any = x.shape[axis]
            if size not in (1, wide) and is_symbolic(size, wide):
                if isinstance(size, int) or wide == 1:
                    self.equate(size, wide, _MISMATCH)
                elif self.may_guess(size, wide):
                    size = self._guessed(size, wide)
                else:
                    undecided.append(axis)
            axes += [axis] if size == 1 and wide != 1 else []
        x = self.make(reduce_sum, x, axes=tuple(axes), keepdim=True) if axes else x
        for axis in undecided:
            size = like[axis - added]
            whole = self.make(reduce_sum, x, axes=(axis,), keepdim=True)
            own = self._indexed(gather, [x, self.make(iota, shape=(size,), axis=0)], _at(axis))
            is_one = self.make(ops.equal, self.scalar(size), self.scalar(1))
            x = self.make(ops.where, is_one, whole, own)
        x = self.make(reshape, x, shape=x.shape[added:]) if added else x
        return self.with_sizes(x, like)

    # ---- Indexing ----

    def _indexed(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> Variable:
        x, index, *updates = inputs
        axis = attrs["axis"]
        size: Any = x.shape[axis]
        if not attrs["batch"] and (bounds := self._bounds(x, index, axis)):
            if primitive is gather:
                return self.make(slice_, x, bounds=bounds)
            if attrs["mode"] == "add":
                updates = [self.make(ops.add, self.make(slice_, x, bounds=bounds), *updates)]
            if attrs["mode"] in ("add", "set"):
                return self.make(update_slice, x, *updates, bounds=bounds)
        # An index is clamped to the axis, so that must have an element if there is an index.
        count = functools.reduce(minimum, index.shape, 1)  # type: ignore[arg-type]
        if not is_symbolic(size) or at_most(count, size):
            return self.make(primitive, *inputs, **attrs)
        if self._limit(index) == size:
            self.require(count, size, _NO_ELEMENT)
        elif self.may_guess(count, size):
            self.require(count, size, GUESS)
        else:
            return self._padded(primitive, inputs, attrs)
        return self.make(primitive, *inputs, **attrs)

    def _limit(self, index: Variable) -> Size | None:
        """What all of `index` is known to lie below."""
        while (op := index.producer) and (op.primitive.is_view or op.primitive is gather):
            index = op.inputs[0]
        shape: Any = op.inputs[0].shape if op and op.inputs else ()
        if op is None or op.primitive not in (check_index, nonzero, argsort, argmax, argmin):
            return None
        if op.primitive is check_index:
            return self.canonical(self.formula(op.inputs[1]))
        limit = math.prod(shape) if op.primitive is nonzero else shape[op.attrs["axis"]]
        return self.canonical(limit)

    def _bounds(self, x: Variable, index: Variable, axis: int) -> Any:
        """Those of the slice that `index` selects, if it is one."""
        if (found := self.window(index)) is None:
            return None
        start, length = found
        stop = start + length
        edges = 0, start, stop, x.shape[axis] or 0
        if stop - start != length or not all(map(at_most, edges, edges[1:])):
            return None
        self.in_range(start)
        return tuple((start, stop, 1) if i == axis else None for i in range(x.ndim))

    def _padded(
        self, primitive: Primitive, inputs: list[Variable], attrs: dict[str, Any]
    ) -> Variable:
        """Index into `x` with a row of zeros behind it, which only an empty axis reaches."""
        x, index, *updates = inputs
        axis = attrs["axis"]
        size: Any = x.shape[axis]
        row = self.make(
            expand, self.constant(0, x.dtype), shape=(*x.shape[:axis], 1, *x.shape[axis + 1 :])
        )
        index = self.make(ops.minimum, index, self.scalar(size - 1))
        made = self.make(primitive, self.make(concat, x, row, axis=axis), index, *updates, **attrs)
        bounds = tuple((0, size, 1) if i == axis else None for i in range(x.ndim))
        return made if primitive is gather else self.make(slice_, made, bounds=bounds)


def blank(type: Type) -> Type:
    """The type of a value that holds nothing."""
    filler = VACANT if isinstance(type, ListType) else 0
    return with_shape(type, (filler if size is None else size for size in type.shape))


def _at(axis: int) -> dict[str, Any]:
    return {"axis": axis, "batch": 0}


def _distinct_sizes(inputs: Sequence[Variable], axis: int) -> list[Any]:
    """Other than 1. The symbolic ones come first."""
    sizes = dict.fromkeys(x.shape[axis] for x in inputs if x.ndim >= -axis and x.shape[axis] != 1)
    return sorted(sizes, key=lambda size: isinstance(size, int))
