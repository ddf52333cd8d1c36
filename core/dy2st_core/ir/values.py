"""Immutable values: computed, staged, or waiting for an initialiser."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2st_core.ir.context import bind
from dy2st_core.ir.dtypes import DType, is_complex, rounded
from dy2st_core.ir.layout import dist_attr_of
from dy2st_core.ir.primitive import REGISTRY
from dy2st_core.ir.types import Shape, TensorType, Type

if TYPE_CHECKING:
    from dy2st_core.ir.layout import DistAttr, Layout
    from dy2st_core.ir.program import Block, Op, Program


def _operator(name: str, swapped: bool = False) -> Callable[[Value, Value | float], Value]:
    def method(self: Value, other: Value | float) -> Value:
        if not isinstance(other, Value):
            other = literal(other, self.type.dtype)
        return bind(REGISTRY[name], other, self) if swapped else bind(REGISTRY[name], self, other)

    return method


class Value:
    """What primitives take and give. Its operators let a VJP read as a formula.

    `op` and `index` say which recorded op gave it, and so form the tape. A value that requires a
    gradient and has no `op` is where the reverse walk ends; `sink` then names its owner.
    """

    __slots__ = ("index", "layout", "op", "requires_grad", "sink", "type")

    def __init__(self, type: Type, layout: Layout | None = None) -> None:
        self.type = type
        self.layout = layout
        self.requires_grad = False
        self.op: Op[Any] | None = None
        self.index = 0
        self.sink: Any = None

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", swapped=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", swapped=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", swapped=True)
    __floordiv__, __mod__ = _operator("floor_divide"), _operator("remainder")
    __lt__, __gt__ = _operator("less_than"), _operator("less_than", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    # `==` stays identity, since values are dictionary keys throughout the compiler.
    equals, differs = _operator("equal"), _operator("not_equal")

    def __neg__(self) -> Value:
        return bind(REGISTRY["negative"], self)

    def __invert__(self) -> Value:
        return bind(REGISTRY["bitwise_not"], self)

    def astype(self, dtype: DType) -> Value:
        return self if dtype == self.dtype else bind(REGISTRY["cast"], self, dtype=dtype)

    def conj(self) -> Value:
        return bind(REGISTRY["conj"], self) if is_complex(self.dtype) else self

    def real(self) -> Value:
        return bind(REGISTRY["real"], self) if is_complex(self.dtype) else self

    def imag(self) -> Value:
        return bind(REGISTRY["imag"], self)


class Array(Value):
    """A computed value. With a layout, `type` is global and `data` is this rank's block.

    `fingerprint`, if known, tells ranks whether they mean the same tensor.
    """

    __slots__ = ("data", "fingerprint")

    def __init__(self, data: Any, type: Type | None = None, layout: Layout | None = None) -> None:
        self.data = data
        self.fingerprint: int | None = None
        self.type = type or TensorType(data.dtype, data.shape)
        self.layout = layout
        self.requires_grad = False
        self.op = None
        self.index = 0
        self.sink = None

    def untracked(self) -> Array:
        """The same data with no history."""
        twin = Array(self.data, self.type, self.layout)
        twin.fingerprint = self.fingerprint
        return twin

    def with_data(self, copy: Any) -> Array:
        """The same value with no history, held in a `copy` of its data."""
        twin = self.untracked()
        twin.data = copy
        return twin


def literal(number: Any, dtype: DType) -> Array:
    return Array(rounded(number, dtype))


_serials = itertools.count()


class Variable(Value):
    """A staged value: a param of `block`, or an output of `producer`, an op in it."""

    __slots__ = ("block", "label", "producer", "serial", "source")

    def __init__(self, type: Type, layout: Layout | None = None, label: str | None = None) -> None:
        super().__init__(type, layout)
        self.label = label
        self.serial = next(_serials)
        self.block: Block | None = None
        self.producer: Op | None = None
        # While its block is being staged: the outer variable that this param stands for.
        self.source: Variable | None = None

    @property
    def name(self) -> str:
        return self.label or f"v{self.serial}"

    @property
    def dist_attr(self) -> DistAttr | None:
        return None if self.layout is None else dist_attr_of(self.layout, self.ndim)

    def __repr__(self) -> str:
        return f"%{self.name}: {self.type}" + (f" {self.layout}" if self.layout else "")


class Deferred(Value):
    """An initialiser that has not run: a Program with no params and one result."""

    __slots__ = ("program",)

    def __init__(self, program: Program, layout: Layout | None = None) -> None:
        super().__init__(program.block.results[0].type, layout)
        self.program = program


class Zero(Value):
    """Zeros that have no buffer, such as a cleared gradient. Adding to them costs nothing."""

    __slots__ = ()
