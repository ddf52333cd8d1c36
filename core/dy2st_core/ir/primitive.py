"""What the compiler knows about an operation, all in one record."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

from dy2st_core.ir.affine import Index
from dy2st_core.ir.dtypes import BOOL, FLOAT32, DType, computed_in, is_complex, is_half
from dy2st_core.ir.rule import Rule

if TYPE_CHECKING:
    from dy2st_core.ir.program import Op
    from dy2st_core.ir.values import Value

# (op, a gradient or None for each output, whether each input wants one) -> one for each input
Vjp: TypeAlias = Callable[["Op[Value]", Sequence[Any], Sequence[bool]], Sequence["Value | None"]]

# Rough cycles of one core for each element.
PLAIN_CYCLES = 1 / 32
LIBRARY_CYCLES = 30.0  # for a function that is not vectorised


class Purity(enum.IntEnum):
    PURE = 0
    MAY_FAIL = 1
    EFFECT = 2


class Attr(enum.Enum):
    """What an attribute may hold in a saved Program. A tuple of strings stands for one of them."""

    FLAG = enum.auto()
    COUNT = enum.auto()  # an int that is not negative
    COUNTS = enum.auto()
    AXIS = enum.auto()  # a count, or None
    SHAPE = enum.auto()
    BOUNDS = enum.auto()
    DTYPE = enum.auto()
    TYPE = enum.auto()
    ERROR = enum.auto()


@dataclass(frozen=True, eq=False)
class Monoid:
    """An associative and commutative way to combine elements, for a reduction or a scan."""

    name: str
    identity: Callable[[DType], Any]
    c: str  # of x, the result so far, and y
    c_quads: str | None = None  # the same on vectors of four floats, which ends a row sooner
    on_bools: Monoid | None = None

    def on(self, dtype: DType) -> Monoid:
        return self.on_bools or self if dtype == BOOL else self


REGISTRY: dict[str, Primitive] = {}


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    """Operands are positional, and static attributes go by keyword, in every rule.

    Passes and back ends ask for these facts, and never for a name.
    """

    name: str
    infer: Callable[..., Any]  # (*types, **attrs) -> type; raises on bad operands
    kernel: Callable[..., Any] | None  # (xp, *arrays, **attrs) -> array; None if it runs a block
    _: KW_ONLY
    multiple: bool = False  # `infer` and `kernel` return sequences
    purity: Purity = Purity.PURE
    attributes: Mapping[str, Attr | tuple[str, ...]] = field(default_factory=dict)
    numpy: Callable[..., Any] | None = None  # the function that `kernel` only calls
    # It computes with its elements, rather than move them. So it takes half floats as float32, and
    # rounds its results once. If that depends on the attributes: (**attrs) -> bool.
    computes: bool | Callable[..., bool] = False
    # (*values, **attrs) -> the same results from other primitives, for a target with no routine
    composed: Callable[..., Sequence[Value]] | None = None

    # ---- Gradients ----
    vjp: Vjp | None = None  # None: no gradient flows through
    # In place of `vjp`, for an op that decides at run time which gradients are present:
    # (op, a Cotangent or None for each output) -> (input, Cotangent) pairs.
    pullback: Callable[..., Any] | None = None

    # ---- Sharding ----
    sharding: Callable[..., Rule] | None = None  # (*types, **attrs) -> Rule
    shape_only: tuple[int, ...] = ()  # the operands whose elements it does not read
    keeps_zeros: bool = False  # it gives zeros if its first operand is zeros
    # For the operands and the results of a list op: "e" a list or one of its elements, "j" the
    # elements joined into one tensor, "n" a number.
    list_roles: tuple[str, str] | None = None

    # ---- Generated code ----
    c: str | None = None  # an element's C expression, of {x}, {y} and {z}; {T} is the result type
    # For a view: (an index into the result, the operand's shape, **attrs) -> the index read.
    index: Callable[..., Index] | None = None
    reduces: Monoid | None = None  # over the attribute `axes`
    scans: Monoid | None = None  # along the attribute `axis`
    cycles: float = PLAIN_CYCLES
    float32_cycles: float | None = None  # if that has a quicker routine
    flops: Callable[[Op], int] | None = None

    # ---- Kinds ----
    is_view: bool = False  # it gives elements of its first operand, which strides can reach
    is_source: bool = False  # it makes its result from attributes and sizes alone
    is_identity: bool = False  # it gives its leading operands, and goes once backward is built
    is_collective: bool = False
    is_comparison: bool = False
    only_copies: bool = False  # NumPy runs it as fast as generated code would

    def __post_init__(self) -> None:
        if REGISTRY.setdefault(self.name, self) is not self:
            raise ValueError(f"there is already a primitive named {self.name!r}")
        if self.computes and self.kernel:
            object.__setattr__(self, "kernel", in_float32(self, self.kernel))

    def __repr__(self) -> str:
        return self.name

    def widens(self, dtypes: Iterable[DType], attrs: Mapping[str, Any]) -> bool:
        """Whether it takes some operand of these `dtypes` as float32."""
        if not self.computes or not any(map(is_half, dtypes)):
            return False
        return self.computes is True or self.computes(**attrs)

    @property
    def is_free(self) -> bool:
        """Whether generated code does it for nothing, and so is better off seeing the op."""
        return self.is_view or self.is_source


def in_float32(primitive: Primitive, kernel: Callable[..., Any]) -> Callable[..., Any]:
    """`kernel`, which then never meets a half float."""

    @functools.wraps(kernel)
    def widening(xp: Any, *arrays: Any, **attrs: Any) -> Any:
        dtypes = [x.dtype for x in arrays]
        if not primitive.widens(dtypes, attrs):
            return kernel(xp, *arrays, **attrs)
        half = next(filter(is_half, dtypes))
        wide = kernel(xp, *[x.astype(FLOAT32) if is_half(x.dtype) else x for x in arrays], **attrs)
        parts = wide if primitive.multiple else [wide]
        rounded = [part.astype(half) if part.dtype == FLOAT32 else part for part in parts]
        return rounded if primitive.multiple else rounded[0]

    return widening


def each(*rules: Callable[..., Value] | None) -> Vjp:
    """A VJP from one rule `(grad, out, *inputs, **attrs)` for each leading input.

    Only the rules of inputs that want a gradient run.
    """

    def vjp(op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]) -> list[Value | None]:
        return [
            rule(grads[0], op.outputs[0], *op.inputs, **op.attrs) if want and rule else None
            for rule, want in zip(rules, wanted, strict=False)
        ]

    return vjp


def widening(vjp: Vjp) -> Vjp:
    """A VJP of several ops that takes half floats as one op does: in float32, rounded once."""

    def wide(op: Op[Value], grads: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        if not is_half(op.outputs[0].type.dtype):
            return vjp(op, grads, wanted)
        inputs, outputs, grads = (
            [x and x.astype(computed_in(x.dtype)) for x in part]
            for part in (op.inputs, op.outputs, grads)
        )
        found = vjp(type(op)(op.primitive, inputs, outputs, op.attrs), grads, wanted)
        return [grad and grad.astype(x.dtype) for grad, x in zip(found, op.inputs, strict=False)]

    return wide


def holomorphic(vjp: Vjp) -> Vjp:
    """The VJP of a function with a complex derivative, from its formula for real numbers.

    A gradient is multiplied by the conjugate of the derivative: `conj(conj(grad) * f'(z))`. Along a
    chain of such ops the conjugates in between cancel.
    """

    def conjugated(op: Op[Value], grads: Sequence[Any], wanted: Sequence[bool]) -> Sequence[Any]:
        if not is_complex(op.outputs[0].type.dtype):
            return vjp(op, grads, wanted)
        found = vjp(op, [grad and grad.conj() for grad in grads], wanted)
        return [grad and grad.conj() for grad in found]

    return conjugated
