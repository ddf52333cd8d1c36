"""Between complex numbers and their parts.

The gradient of a real loss by `z = x + iy` is `dL/dx + i dL/dy`, as in Paddle and PyTorch, so that
a step against it descends. All other ops on complex numbers are `holomorphic`, but for `abs`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from dy2st_core.ir import Primitive, TensorType, Value, bind, broadcast_shapes, literal
from dy2st_core.ir.dtypes import FLOAT32, FLOAT64, complex_of, is_complex
from dy2st_core.ops.elementwise import COMPLEX, elementwise, part_type


def _joined_type(x: TensorType, y: TensorType) -> TensorType:
    if x.dtype != y.dtype or x.dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"complex does not take {x} and {y}")
    return TensorType(complex_of(x.dtype), broadcast_shapes(x.shape, y.shape))


def _join(xp: Any, x: Any, y: Any) -> Any:
    """Not `x + 1j * y`, which turns an infinite `y` into NaN, and loses the sign of a zero."""
    z = xp.empty(np.broadcast_shapes(x.shape, y.shape), complex_of(x.dtype))
    z.real, z.imag = x, y
    return z


complex_: Primitive = elementwise(
    "complex",
    infer=_joined_type,
    kernel=_join,
    vjp=(lambda grad, out, x, y: grad.real(), lambda grad, out, x, y: grad.imag()),
    linear=[[0, 1]],
    c="dy_complex({x}, {y})",
    flops=None,
)


def _part(name: str, vjp: Any) -> Primitive:
    def infer(z: TensorType) -> TensorType:
        if not is_complex(z.dtype):
            raise TypeError(f"{name} does not take {z}")
        return part_type(z)

    return elementwise(
        name,
        infer=infer,
        kernel=lambda xp, z: getattr(z, name),
        vjp=vjp,
        linear=[[0]],
        c=f"dy_{name}({{x}})",
        keeps_zeros=True,
        flops=None,
    )


def _zero(like: Value) -> Value:
    return literal(0, like.dtype)


real = _part("real", lambda grad, out, z: bind(complex_, grad, _zero(grad)))
imag = _part("imag", lambda grad, out, z: bind(complex_, _zero(grad), grad))

conj = elementwise(
    "conj",
    dtypes=COMPLEX,
    kernel="conjugate",
    vjp=lambda grad, out, z: grad.conj(),
    linear=[[0]],
    c="dy_conj({x})",
    flops=None,
)
