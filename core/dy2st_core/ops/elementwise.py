"""Ops on each element alone. Operands share a dtype, and broadcast as in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st_core.ir import (
    REGISTRY,
    Attr,
    Primitive,
    TensorType,
    Value,
    bind,
    broadcast_shapes,
    each,
    holomorphic,
    literal,
    widening,
)
from dy2st_core.ir.dtypes import (
    BOOL,
    DType,
    is_complex,
    is_differentiable,
    is_signed_int,
    kind_of,
    real_of,
)
from dy2st_core.ir.primitive import LIBRARY_CYCLES
from dy2st_core.ir.refusals import UnsupportedDType, called_name, require_real
from dy2st_core.ir.rule import Rule, broadcast_into
from dy2st_core.ir.types import count_elements
from dy2st_core.ops.casting import cast_kernel
from dy2st_core.ops.erf import erf_kernel
from dy2st_core.ops.shapes import unbroadcast

# NumPy's letters for kinds of dtype
FLOATS, INTEGERS, NUMBERS, BITS, ALL = "f", "iu", "fiu", "biu", "bfiu"
COMPLEX = "c"

_Rule = Callable[..., Value]


def elementwise(
    name: str,
    *,
    kernel: str | Callable[..., Any],
    c: str,
    dtypes: str = FLOATS,
    vjp: _Rule | tuple[_Rule | None, ...] = (),
    result: DType | None = None,
    infer: Callable[..., TensorType] | None = None,
    linear: Sequence[Sequence[int]] = (),
    sharding: Callable[..., Rule] | None = None,
    **facts: Any,
) -> Primitive:
    """`kernel` may name a NumPy function. `vjp` has a rule `(grad, out, *inputs)` an input.

    For complex numbers the rules are made `holomorphic`, unless the op is linear in all its
    operands together, and so has no factor to conjugate.

    `facts` are further fields of the Primitive.
    """

    def common_type(*operands: TensorType) -> TensorType:
        dtype = operands[0].dtype
        if COMPLEX not in dtypes:
            require_real(name, dtype)
        if kind_of(dtype) not in dtypes or any(operand.dtype != dtype for operand in operands):
            raise TypeError(f"{name} does not take {' and '.join(map(str, operands))}")
        shape = broadcast_shapes(*(operand.shape for operand in operands))
        return TensorType(dtype if result is None else result, shape)

    def summed(position: int, rule: _Rule, grad: Value, out: Value, *inputs: Value) -> Value:
        return unbroadcast(rule(grad, out, *inputs), inputs[position])

    if isinstance(vjp, tuple):
        rules = [rule and functools.partial(summed, i, rule) for i, rule in enumerate(vjp)]
    gradient = each(vjp) if callable(vjp) else each(*rules) if rules else None
    is_linear = bool(linear) and (callable(vjp) or len(linear[0]) == len(vjp))
    if gradient and COMPLEX in dtypes and not is_linear:
        gradient = holomorphic(gradient)
    if facts.setdefault("computes", True) and gradient and not is_linear:
        gradient = widening(gradient)
    facts.setdefault("flops", lambda op: count_elements(op.outputs[0].shape))
    return Primitive(
        name,
        infer=infer or common_type,
        kernel=_numpy_function(kernel) if isinstance(kernel, str) else kernel,
        vjp=gradient,
        sharding=sharding or functools.partial(_broadcasting, linear),
        c=c,
        numpy=getattr(np, kernel) if isinstance(kernel, str) else None,
        **facts,
    )


def _broadcasting(linear: Sequence[Sequence[int]], *operands: TensorType) -> Rule:
    shape = broadcast_shapes(*(operand.shape for operand in operands))
    return Rule([broadcast_into(x.shape, shape) for x in operands], [range(len(shape))], linear)


def _cast_sharding(x: TensorType, dtype: DType) -> Rule:
    # Terms that cancel would lose their sum if each were rounded first.
    widens = is_differentiable(x.dtype) and np.can_cast(x.dtype, dtype)
    return _broadcasting([[0]] if widens else (), x)


def _numpy_function(name: str) -> Callable[..., Any]:
    return lambda xp, *operands: getattr(xp, name)(*operands)


def _where_type(condition: TensorType, x: TensorType, y: TensorType) -> TensorType:
    if condition.dtype != BOOL or x.dtype != y.dtype:
        raise TypeError(f"where does not take {condition}, {x} and {y}")
    return TensorType(x.dtype, broadcast_shapes(condition.shape, x.shape, y.shape))


def masked(keep: Value, x: Value) -> Value:
    """`x` where `keep`, else zero, even where `x` is not finite."""
    return bind(where, keep, x, literal(0, x.dtype))


where: Primitive = elementwise(
    "where",
    infer=_where_type,
    kernel="where",
    vjp=(
        None,
        lambda grad, out, condition, x, y: masked(condition, grad),
        lambda grad, out, condition, x, y: bind(where, condition, literal(0, y.dtype), grad),
    ),
    linear=[[1, 2]],
    c="({x} ? {y} : {z})",
    computes=False,
    flops=None,
)


def check_cast(source: DType, target: DType) -> None:
    """No cast drops an imaginary part. Where that is meant, `real` comes first."""
    if is_complex(source) and not (is_complex(target) or target == BOOL):
        raise UnsupportedDType(
            f"{called_name('cast')} does not support {source} where {target} is needed, as the "
            "imaginary part would be lost. Give it abs(), real() or imag()."
        )


def _cast_type(x: TensorType, dtype: DType) -> TensorType:
    check_cast(x.dtype, dtype)
    return TensorType(dtype, x.shape)


cast = elementwise(
    "cast",
    infer=_cast_type,
    kernel=cast_kernel,
    vjp=lambda grad, out, x, dtype: (grad if is_complex(x.dtype) else grad.real()).astype(x.dtype),
    sharding=_cast_sharding,
    c="(({T}){x})",
    attributes={"dtype": Attr.DTYPE},
    computes=False,
    keeps_zeros=True,
    flops=None,
)

add = elementwise(
    "add",
    dtypes=NUMBERS + COMPLEX,
    kernel="add",
    vjp=(lambda grad, out, x, y: grad, lambda grad, out, x, y: grad),
    linear=[[0, 1]],
    c="({x} + {y})",
)
subtract = elementwise(
    "subtract",
    dtypes=NUMBERS + COMPLEX,
    kernel="subtract",
    vjp=(lambda grad, out, x, y: grad, lambda grad, out, x, y: -grad),
    linear=[[0, 1]],
    c="({x} - {y})",
)
multiply = elementwise(
    "multiply",
    dtypes=NUMBERS + COMPLEX,
    kernel="multiply",
    vjp=(lambda grad, out, x, y: grad * y, lambda grad, out, x, y: grad * x),
    linear=[[0], [1]],
    c="({x} * {y})",
)
divide = elementwise(
    "divide",
    dtypes=FLOATS + COMPLEX,
    kernel="divide",
    vjp=(lambda grad, out, x, y: grad / y, lambda grad, out, x, y: -grad * out / y),
    linear=[[0]],
    c="({x} / {y})",
    cycles=0.3,
)
floor_divide = elementwise(
    "floor_divide",
    dtypes=NUMBERS,
    kernel="floor_divide",
    c="dy_floor_divide({x}, {y})",
    cycles=LIBRARY_CYCLES,
)
remainder = elementwise(
    "remainder",
    dtypes=NUMBERS,
    kernel="remainder",
    vjp=(lambda grad, out, x, y: grad, lambda grad, out, x, y: -grad * (x // y)),
    c="dy_remainder({x}, {y})",
    cycles=LIBRARY_CYCLES,
)


def _power(xp: Any, x: Any, y: Any) -> Any:
    if not is_signed_int(x.dtype):
        return xp.power(x, y)
    # An integer to a negative power truncates to zero, unless it is 1 or -1.
    return xp.power(x, xp.where(y < 0, y & 1, y)) * ((y >= 0) | (abs(x) == 1))


pow_: Primitive = elementwise(
    "pow",
    dtypes=NUMBERS + COMPLEX,
    kernel=_power,
    vjp=(
        # The masks keep 0 ** 0 and log(0) out of the gradient.
        lambda grad, out, x, y: grad * masked(y.differs(0), y * bind(pow_, x, y - 1)),
        lambda grad, out, x, y: grad * masked(x.differs(0), out * bind(log, x)),
    ),
    c="dy_pow({x}, {y})",
    cycles=LIBRARY_CYCLES,
)


def _share(grad: Value, wins: Value, tied: Value) -> Value:
    return bind(where, tied, grad * 0.5, masked(wins, grad))


maximum = elementwise(
    "maximum",
    dtypes=ALL,
    kernel="maximum",
    vjp=(
        lambda grad, out, x, y: _share(grad, x > y, x.equals(y)),
        lambda grad, out, x, y: _share(grad, y > x, x.equals(y)),
    ),
    c="dy_maximum({x}, {y})",
)
minimum = elementwise(
    "minimum",
    dtypes=ALL,
    kernel="minimum",
    vjp=(
        lambda grad, out, x, y: _share(grad, x < y, x.equals(y)),
        lambda grad, out, x, y: _share(grad, y < x, x.equals(y)),
    ),
    c="dy_minimum({x}, {y})",
)
atan2 = elementwise(
    "atan2",
    kernel="arctan2",
    vjp=(
        lambda grad, out, x, y: grad * y / (x * x + y * y),
        lambda grad, out, x, y: -grad * x / (x * x + y * y),
    ),
    c="dy_atan2({x}, {y})",
    cycles=LIBRARY_CYCLES,
)


def _function(name: str, vjp: _Rule, kernel: Any = None, **facts: Any) -> Primitive:
    return elementwise(name, kernel=kernel or name, vjp=vjp, c=f"dy_{name}({{x}})", **facts)


def _transcendental(
    name: str, vjp: _Rule, kernel: Any = None, dtypes: str = FLOATS + COMPLEX, **facts: Any
) -> Primitive:
    """A call of the C library for each element, unless elementary.h vectorises it for float32."""
    return _function(name, vjp, kernel, dtypes=dtypes, cycles=LIBRARY_CYCLES, **facts)


def _flat(grad: Value, out: Value, x: Value) -> Value:
    return masked(literal(False, BOOL), grad)


negative = elementwise(
    "negative",
    dtypes=NUMBERS + COMPLEX,
    kernel="negative",
    vjp=lambda grad, out, x: -grad,
    linear=[[0]],
    c="(-{x})",
)


def part_type(z: TensorType) -> TensorType:
    return TensorType(real_of(z.dtype), z.shape)


def _abs_type(x: TensorType) -> TensorType:
    if x.dtype == BOOL:
        raise TypeError(f"abs does not take {x}")
    return part_type(x)


def direction(z: Value, size: Value) -> Value:
    """`z / size` for a complex `z` and its absolute value; at zero, 0 with a gradient of 0."""
    away = size.differs(0)
    divisor = bind(where, away, size, literal(1, size.dtype))
    return masked(away, bind(REGISTRY["complex"], z.real() / divisor, z.imag() / divisor))


def _abs_vjp(grad: Value, out: Value, x: Value) -> Value:
    return grad.astype(x.dtype) * (direction(x, out) if is_complex(x.dtype) else bind(sign, x))


def _log1p(xp: Any, x: Any) -> Any:
    if not is_complex(x.dtype):
        return xp.log1p(x)
    # NumPy adds 1 to a complex number first, which loses a small real part.
    result, near = xp.asarray(xp.log1p(x)), x.real * (2 + x.real) + x.imag * x.imag
    result.real = xp.where(xp.abs(near) < 0.5, xp.log1p(near) * 0.5, result.real)
    return result


abs_ = _function("abs", _abs_vjp, infer=_abs_type)
sign: Primitive = _function("sign", _flat, dtypes=NUMBERS)
floor = _function("floor", _flat)
ceil = _function("ceil", _flat)
trunc = _function("trunc", _flat)
round_ = _function("round", _flat, "rint")  # halves go to the even neighbour
# Where they can, VJPs use the result, so that backward need not keep x alive.
exp = _transcendental("exp", lambda grad, out, x: grad * out, float32_cycles=0.6)
expm1 = _transcendental("expm1", lambda grad, out, x: grad * (out + 1))
log: Primitive = _transcendental("log", lambda grad, out, x: grad / x, float32_cycles=0.8)
log1p = _transcendental("log1p", lambda grad, out, x: grad / (x + 1), _log1p, float32_cycles=1.2)
sqrt = _function("sqrt", lambda grad, out, x: grad * 0.5 / out, dtypes=FLOATS + COMPLEX, cycles=0.3)
sin = _transcendental("sin", lambda grad, out, x: grad * bind(cos, x))
cos: Primitive = _transcendental("cos", lambda grad, out, x: -grad * bind(sin, x))
tan = _transcendental("tan", lambda grad, out, x: grad * (1 + out * out))
asin = _transcendental("asin", lambda grad, out, x: grad / bind(sqrt, 1 - x * x), "arcsin")
acos = _transcendental("acos", lambda grad, out, x: -grad / bind(sqrt, 1 - x * x), "arccos")
atan = _transcendental("atan", lambda grad, out, x: grad / (1 + x * x), "arctan")
sinh = _transcendental("sinh", lambda grad, out, x: grad * bind(cosh, x))
cosh: Primitive = _transcendental("cosh", lambda grad, out, x: grad * bind(sinh, x))
tanh = _transcendental("tanh", lambda grad, out, x: grad * (1 - out * out), float32_cycles=0.8)
erf = _transcendental(
    "erf",
    lambda grad, out, x: grad * 2 / np.pi**0.5 * bind(exp, -x * x),
    erf_kernel,
    FLOATS,
    float32_cycles=1.0,
)


def _comparison(name: str, kernel: str, symbol: str, dtypes: str = ALL) -> Primitive:
    return elementwise(
        name,
        dtypes=dtypes,
        kernel=kernel,
        result=BOOL,
        c=f"({{x}} {symbol} {{y}})",
        is_comparison=True,
    )


equal = _comparison("equal", "equal", "==", ALL + COMPLEX)
not_equal = _comparison("not_equal", "not_equal", "!=", ALL + COMPLEX)
less_than = _comparison("less_than", "less", "<")
less_equal = _comparison("less_equal", "less_equal", "<=")

# On bool these are the logical operators.
bitwise_and = elementwise("bitwise_and", dtypes=BITS, kernel="bitwise_and", c="({x} & {y})")
bitwise_or = elementwise("bitwise_or", dtypes=BITS, kernel="bitwise_or", c="({x} | {y})")
bitwise_xor = elementwise("bitwise_xor", dtypes=BITS, kernel="bitwise_xor", c="({x} ^ {y})")
bitwise_not = elementwise("bitwise_not", dtypes=BITS, kernel="invert", c="dy_bitwise_not({x})")
shift_left = elementwise(
    "shift_left", dtypes=INTEGERS, kernel="left_shift", c="dy_shift_left({x}, {y})"
)
shift_right = elementwise(
    "shift_right", dtypes=INTEGERS, kernel="right_shift", c="dy_shift_right({x}, {y})"
)


def _split_mix(xp: Any, key: Any, index: Any) -> Any:
    word = xp.uint64
    z = key.astype(word) + (index.astype(word) + word(1)) * word(0x9E3779B97F4A7C15)
    z = (z ^ (z >> word(30))) * word(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> word(27))) * word(0x94D049BB133111EB)
    return (z ^ (z >> word(31))).astype(xp.int64)


# Output number `index` of the SplitMix64 generator seeded with `key`, both int64. A function of
# the global index alone, so every mesh draws the same numbers.
random_bits = elementwise(
    "random_bits", dtypes="i", kernel=_split_mix, c="dy_random_bits({x}, {y})", cycles=1.0
)
