"""Native lists, seen from Python. See lists.h."""

from __future__ import annotations

import ctypes
import weakref
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.ir import ListType, TensorType, Type, fits
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.types import unnamed
from dy2st_core.ops.lists import EMPTY, Stack
from dy2st_core.runtime.callbacks import no_memory
from dy2st_core.runtime.cpu.libraries import data_of, list_function
from dy2st_core.runtime.cpu.memory import bytes_at

_HEAP_FIELDS = "first current used zeros zero_bytes wanted moved spare"


class _HeapState(ctypes.Structure):
    _fields_ = tuple((name, ctypes.c_int64) for name in _HEAP_FIELDS.split())


class Heap:
    """Owns the memory of lists, which C allocates. When it dies, that goes to its `spare`."""

    def __init__(self, spare: Heap | None = None) -> None:
        self.spare, self.state = spare, _HeapState(spare=spare.address if spare else 0)
        self.address: int = ctypes.addressof(self.state)
        weakref.finalize(self, _release, self.state, spare).atexit = False


def _release(state: _HeapState, spare: Heap | None) -> None:
    """It takes `spare` to keep that alive until now."""
    if state.first:
        list_function("release_heap", 1)(ctypes.addressof(state))


class _Native(NamedTuple):
    cell: int
    type: ListType
    owners: tuple[Any, ...]  # keep the memory of all its cells


class NativeStack(Stack):
    """The lowest `size` elements of a list that generated code made. They are copied as read."""

    __slots__ = ()

    @property
    def whole(self) -> _Native:
        return self[0]  # type: ignore[no-any-return]

    @property
    def depth(self) -> int:
        """How many elements of the whole lie above these."""
        return _word(self.whole.cell) - self.size

    @property
    def top(self) -> Any:
        cell, (element,), owners = self.whole
        if not (item := list_function("list_item", 2)(cell, self.depth)):
            return None
        rank = 0 if isinstance(element, ListType) else len(element.shape)
        data, size, *shape = (ctypes.c_int64 * (2 + rank)).from_address(item)
        if isinstance(element, ListType):
            return from_native(_word(data), element, owners)
        return bytes_at(data, size).view(element.dtype).reshape(shape).copy()

    @property
    def rest(self) -> Stack:
        return self.below(1)

    def below(self, count: int) -> Stack:
        return NativeStack(self.whole, None, self.size - count) if count < self.size else EMPTY


def from_native(cell: int, type: ListType, owners: tuple[Any, ...]) -> Stack:
    return NativeStack(_Native(cell, type, owners), None, _word(cell)) if cell else EMPTY


def to_native(items: Stack, type: ListType, owners: list[Any]) -> int:
    """The address of the top cell. What must stay alive for it is added to `owners`."""
    elements = []
    while items.size and not (isinstance(items, NativeStack) and items.depth == 0):
        elements.append(items.top)
        items = items.rest
    top = np.zeros((), INT64)
    if isinstance(items, NativeStack):
        # Generated code compares the sizes of each element that it reads, but not their kind.
        _check(items.whole.type, type, _kind(items.whole.type) == _kind(type))
        top[...] = items.whole.cell
        known = set(map(id, owners))
        owners += [owner for owner in items.whole.owners if id(owner) not in known]
    if elements:
        owners.append(heap := Heap())
    for element in reversed(elements):
        form = data = top
        if element is not None:
            data = _as_item(element, type.element, owners)
            form = np.array([data.itemsize, data.ndim, *data.shape], INT64)
        described = 0 if element is None else data_of(form)
        push = list_function("list_push", 5)
        if push(heap.address, described, data_of(top), data_of(top), data_of(data)):
            raise no_memory(heap.state.wanted)
    return int(top)


def _as_item(element: Any, type: Type, owners: list[Any]) -> Any:
    if isinstance(type, ListType):
        return np.array(to_native(element, type, owners), INT64)
    array = np.asarray(element, order="C")
    given = TensorType(array.dtype, array.shape)
    _check(ListType(given), ListType(type), fits(given, type))
    return array


def _kind(type: Type) -> Any:
    return (_kind(type.element),) if isinstance(type, ListType) else (type.dtype, len(type.shape))


def _check(given: Type, needed: Type, holds: bool) -> None:
    if not holds:
        raise TypeError(f"the Program needs a {unnamed(needed)}, not a {unnamed(given)}")


def _word(start: int) -> int:
    return ctypes.c_int64.from_address(start).value
