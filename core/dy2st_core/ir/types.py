"""The types of values: tensors, whose dimensions may be known only at run time, and lists."""

from __future__ import annotations

import math
from typing import NamedTuple, TypeAlias

from dy2st_core.ir.dtypes import BOOL, INT64, DType

Shape: TypeAlias = tuple[int | None, ...]


def show_shape(shape: Shape) -> str:
    return "[" + ", ".join("?" if size is None else str(size) for size in shape) + "]"


def count_elements(shape: Shape) -> int:
    """With 1 for each size that only the run knows."""
    return math.prod(1 if size is None else size for size in shape)


class TensorType(NamedTuple):
    """A dtype and a global shape, in which None is a dimension known only at run time."""

    dtype: DType
    shape: Shape

    @property
    def is_static(self) -> bool:
        return None not in self.shape

    def __str__(self) -> str:
        return f"{self.dtype.name}{show_shape(self.shape)}"


class ListType(NamedTuple):
    """A list whose length is known only at run time. Elements may be lists themselves."""

    element: Type

    @property
    def dtype(self) -> DType:
        return self.element.dtype

    @property
    def shape(self) -> Shape:
        return self.element.shape

    @property
    def is_static(self) -> bool:
        return False

    def __str__(self) -> str:
        return f"list<{self.element}>"


Type: TypeAlias = TensorType | ListType

PREDICATE = TensorType(BOOL, ())
SIZE = TensorType(INT64, ())


def join(first: Type, second: Type) -> Type | None:
    """The narrowest type that both fit, or None if their kinds, dtypes or ranks differ."""
    if isinstance(first, ListType) or isinstance(second, ListType):
        if not (isinstance(first, ListType) and isinstance(second, ListType)):
            return None
        element = join(first.element, second.element)
        return None if element is None else ListType(element)
    if first.dtype != second.dtype or len(first.shape) != len(second.shape):
        return None
    pairs = zip(first.shape, second.shape, strict=True)
    return TensorType(first.dtype, tuple(a if a == b else None for a, b in pairs))


def fits(actual: Type, declared: Type) -> bool:
    return join(actual, declared) == declared


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. An unknown dimension is trusted to be 1 or to match a known one."""
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    rank = max(map(len, shapes))
    result: list[int | None] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            seen = result[axis]
            if seen == 1 or (seen is None and size != 1):
                result[axis] = size
            elif size not in (1, None, seen):
                listing = " and ".join(map(show_shape, shapes))
                raise ValueError(f"shapes {listing} cannot be broadcast together")
    return tuple(result)
