"""Native lists, seen from Python. See dy_cell in driver.h."""

from __future__ import annotations

import ctypes
import math
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.ir import ListType, Type
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.lists import EMPTY, Stack
from dy2st_core.runtime.cpu.memory import CACHE_LINE, address, aligned_empty, bytes_at

_HEADER_BYTES = CACHE_LINE


class _NativeCell(NamedTuple):
    address: int
    type: ListType
    owners: list[Any]  # keeps the memory of this cell, and of all below it


class NativeStack(Stack):
    """A Stack whose cells generated code made. Its elements are copied out only when asked for."""

    __slots__ = ()

    @property
    def cell(self) -> _NativeCell:
        return self[0]  # type: ignore[no-any-return]

    @property
    def top(self) -> Any:
        start, (element,), owners = self.cell
        if isinstance(element, ListType):
            return from_native(_word(start + _HEADER_BYTES), element, owners)
        memory = bytes_at(start + _HEADER_BYTES, _element_bytes(element))
        return memory.view(element.dtype).reshape(element.shape).copy()  # type: ignore[arg-type]

    @property
    def rest(self) -> Stack:
        return from_native(_word(self.cell.address), self.cell.type, self.cell.owners)


def from_native(cell: int, type: ListType, owners: list[Any]) -> Stack:
    if not cell:
        return EMPTY
    return NativeStack(_NativeCell(cell, type, owners), None, _word(cell + 8))


def to_native(items: Stack, type: ListType, owners: list[Any]) -> int:
    """The address of the top cell. What must stay alive for it is added to `owners`."""
    elements = []
    while items.size and not (isinstance(items, NativeStack) and items.cell.type == type):
        elements.append(items.top)
        items = items.rest
    top = 0
    if isinstance(items, NativeStack):
        top = items.cell.address
        if items.cell.owners is not owners:
            owners.append(items.cell.owners)
    if not elements:
        return top
    size = _element_bytes(type.element)
    cells = aligned_empty((len(elements), _HEADER_BYTES + size + -size % CACHE_LINE), np.uint8)
    cells[...] = 0  # a hole in a list of gradients stands for zero
    owners.append(cells)
    for length, (cell, element) in enumerate(
        zip(cells, elements[::-1], strict=True), items.size + 1
    ):
        cell[:16].view(INT64)[:] = top, length
        top, content = address(cell), cell[_HEADER_BYTES : _HEADER_BYTES + size]
        if element is not None and isinstance(type.element, ListType):
            content.view(INT64)[0] = to_native(element, type.element, owners)
        elif element is not None:
            content.view(type.dtype).reshape(type.shape)[...] = element
    return top


def _word(start: int) -> int:
    return ctypes.c_int64.from_address(start).value


def _element_bytes(type: Type) -> int:
    if isinstance(type, ListType):
        return INT64.itemsize
    return math.prod(type.shape) * type.dtype.itemsize  # type: ignore[arg-type]
