"""The types of values: tensors, whose dimensions may be known only at run time, and lists."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, TypeAlias, cast

from dy2st_core.ir.dtypes import BOOL, INT64, UINT8, DType
from dy2st_core.ir.extents import Atom, Formula, Sizes, factors, is_symbolic, symbol

# After the stage "sized", a tensor has an Extent wherever it had None.
Shape: TypeAlias = tuple[int | None, ...]
# A dim of the elements of a list that has none yet. It joins with any other.
VACANT: Any = symbol(0)


class UnprovedSizes(Exception):
    """A type rule needs two symbolic sizes to be equal, which only the run can tell."""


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
        """Whether each size is a number, or a formula that generated code can work out."""
        return None not in self.shape

    @property
    def is_symbolic(self) -> bool:
        return is_symbolic(*self.shape)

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

    @property
    def is_symbolic(self) -> bool:
        return self.element.is_symbolic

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
    shape = (a if a == b or b is VACANT else b if a is VACANT else None for a, b in pairs)
    return TensorType(first.dtype, tuple(shape))


def sized_type(dtype: DType, shape: Sizes) -> TensorType:
    return TensorType(dtype, cast("Shape", shape))


def with_shape(type: Type, shape: Any) -> Type:
    """For a list, that is the shape of its elements."""
    if isinstance(type, ListType):
        return ListType(with_shape(type.element, shape))
    return TensorType(type.dtype, tuple(shape))


def unnamed(type: Type) -> Type:
    """With None for each symbolic size."""
    return with_shape(type, (None if is_symbolic(size) else size for size in type.shape))


def carried_symbol(type: Type) -> Atom | None:
    """The symbol that a param of this type is there to define. See passes/opening.py."""
    is_carrier = isinstance(type, TensorType) and type.dtype == UINT8 and type.shape[1:] == (0,)
    coefficient, atoms = factors(type.shape[0] or 0) if is_carrier else (0, ())
    is_bare = coefficient == len(atoms) == 1 and atoms[0].formula is Formula.SYMBOL
    return atoms[0] if is_bare else None


def fits(actual: Type, declared: Type) -> bool:
    """A symbolic size that is declared may be the name of whatever size comes."""
    declared = unnamed(declared) if declared.is_symbolic else declared
    return join(actual, declared) == declared


def agree(first: Shape, second: Shape) -> bool:
    """Whether two shapes can be equal at run time."""
    if len(first) != len(second):
        return False
    differing = [(a, b) for a, b in zip(first, second, strict=True) if a != b]
    for pair in differing:
        if None not in pair and is_symbolic(*pair):
            raise UnprovedSizes(*pair)
    return all(None in pair for pair in differing)


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. An unknown dimension is trusted to be 1 or to match a known one."""
    if len(distinct := set(shapes) - {()}) < 2:
        return distinct.pop() if distinct else ()
    rank = max(map(len, shapes))
    result: list[int | None] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            seen = result[axis]
            if size in (1, seen):
                continue
            if seen == 1 or (isinstance(size, int) and not isinstance(seen, int)):
                result[axis] = size
            elif not isinstance(seen, int):
                result[axis] = None
            elif isinstance(size, int):
                listing = " and ".join(map(show_shape, shapes))
                raise ValueError(f"shapes {listing} cannot be broadcast together")
    return tuple(result)
