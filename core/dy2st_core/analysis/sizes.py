"""What the symbols of a sized Program stand for in one call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dy2st_core.ir import Program, Shape, Type, extents
from dy2st_core.ir.extents import Atom, Extent, Size, symbols_of
from dy2st_core.ir.types import VACANT, count_elements
from dy2st_core.ops.extents import define_symbol, extent


class CallSizes:
    """`shapes` are those of the leading params, and `ints` the values of some, by position."""

    def __init__(self, sized: Program, shapes: Sequence[Shape], ints: Mapping[int, int]) -> None:
        self._known: dict[Atom, int] = {}
        params = sized.block.params
        for param, shape in zip(params, shapes, strict=False):
            for symbol, size in zip(param.shape, shape, strict=True):
                if isinstance(symbol, Extent) and size is not None:
                    self._known[symbol.atoms[0]] = size
        given = {params[position]: value for position, value in ints.items()}
        for op in (op for op in sized.all_ops() if op.primitive is define_symbol):
            source, value = op.inputs[0].producer, given.get(op.inputs[0])
            if source is not None and source.primitive is extent:
                value = self.exact(source.attrs["value"])
            if value is not None:
                self._known[op.attrs["symbol"].atoms[0]] = value

    def exact(self, size: Size | None) -> int | None:
        """None if the data decides it."""
        if size is None or size is VACANT or not symbols_of(size) <= self._known.keys():
            return None
        return extents.evaluate(size, dict(self._known))

    def likely(self, size: Size) -> int:
        """What the data decides counts as the size that the code was tuned for."""
        guessed = {atom: atom.estimate for atom in symbols_of(size)}
        return max(extents.evaluate(size, guessed | self._known), 0)

    def exact_bytes(self, type: Type) -> int | None:
        count = self.exact(count_elements(type.shape)) if type.is_static else None
        return None if count is None else count * int(type.dtype.itemsize)

    def likely_bytes(self, type: Type) -> int:
        """Run-time lists are left out."""
        return (
            self.likely(count_elements(type.shape)) * type.dtype.itemsize if type.is_static else 0
        )
