"""Making complex tensors, and taking them apart."""

from __future__ import annotations

import math
from collections.abc import Callable

from dy2st.tensor.engine.promotion import as_tensor, floating, promoted, unaliased
from dy2st.tensor.engine.views import viewing
from dy2st.tensor.functions.arguments import Operand, require, shown
from dy2st.tensor.functions.creation import zeros_like
from dy2st.tensor.functions.logic import signbit, where
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir import Value, bind
from dy2st_core.ir.dtypes import FLOAT32, FLOAT64, complex_of, is_complex, real_of
from dy2st_core.ops import complexes, elementwise
from dy2st_core.ops.shapes import concat, reshape_to, sizes_of, window

FUNCTIONS_AND_METHODS = "angle as_complex as_real conj imag real sgn"
FUNCTIONS = "complex polar view_as_complex=as_complex view_as_real=as_real"
METHODS = "polar view_as_complex=as_complex view_as_real=as_real"
WITHOUT_ALIASES = ""


def _parts(x: Operand, y: Operand) -> list[Tensor]:
    pair = [floating(part) for part in promoted(x, y)]
    return [as_tensor(part, real_of(complex_of(part.dtype))) for part in pair]


def complex(real: Operand, imag: Operand, name: str | None = None) -> Tensor:
    """Return `real + 1j * imag`: complex128 for float64, and else complex64."""
    return apply(complexes.complex_, *_parts(real, imag))


def polar(abs: Operand, angle: Operand, name: str | None = None) -> Tensor:
    """Return `abs * exp(1j * angle)`."""
    size, turn = _parts(abs, angle)
    return complex(size * turn.cos(), size * turn.sin())


def real(x: Tensor, name: str | None = None) -> Tensor:
    """Return the real parts, as a view if `x` is complex."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        return unaliased(x)
    return viewing(Tensor, x, Value.real, lambda z, new: bind(complexes.complex_, new, z.imag()))


def imag(x: Tensor, name: str | None = None) -> Tensor:
    """Return the imaginary parts, as a view; or zeros, if `x` is not complex."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        return zeros_like(x)
    return viewing(Tensor, x, Value.imag, lambda z, new: bind(complexes.complex_, z.real(), new))


def conj(x: Tensor, name: str | None = None) -> Tensor:
    """Return the complex conjugates."""
    x = as_tensor(x)
    return apply(complexes.conj, x) if is_complex(x.dtype) else unaliased(x)


def adjoint(x: Tensor) -> Tensor:
    """The conjugate of the matrices' transposes. For real ones it is a view."""
    return conj(x.mT) if is_complex(x.dtype) else x.mT


def squared_size(x: Tensor) -> Tensor:
    """Return `abs(x) ** 2`, with no root taken."""
    if not is_complex(x.dtype):
        return x * x
    across, up = apply(complexes.real, x), apply(complexes.imag, x)
    return across * across + up * up


def by_parts(function: Callable[[Tensor], Tensor], z: Tensor) -> Tensor:
    return complex(function(real(z)), function(imag(z)))


def angle(x: Tensor, name: str | None = None) -> Tensor:
    """Return the argument in radians, from -pi to pi. At zero its gradient is 0."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        x = floating(x)
        return where(x < 0, math.pi, abs(x.sign()) * 0)  # NaN stays
    zero, across, up = x == 0, real(x), imag(x)
    # The point of the unit circle that has the same angle as this zero, by the zeros' signs.
    unit = 1 - 2 * as_tensor(signbit(across), across.dtype)
    return apply(elementwise.atan2, where(zero, up.detach(), up), where(zero, unit, across))


def sgn(x: Tensor, name: str | None = None) -> Tensor:
    """Return `x / abs(x)`, and 0 at zero."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        return apply(elementwise.sign, x)
    return Tensor._wrap(elementwise.direction(x._read(), abs(x)._read()))


def _to_pairs(z: Value) -> Value:
    parts = (reshape_to(part, [*sizes_of(z), 1]) for part in (z.real(), z.imag()))
    return bind(concat, *parts, axis=z.ndim)


def _from_pairs(x: Value) -> Value:
    parts = (reshape_to(window(x, x.ndim - 1, at, 1), sizes_of(x)[:-1]) for at in range(2))
    return bind(complexes.complex_, *parts)


def as_real(x: Tensor, name: str | None = None) -> Tensor:
    """View complex numbers as pairs of floats, along a new last dim."""
    x = as_tensor(x)
    if not is_complex(x.dtype):
        raise TypeError(f"as_real takes a complex tensor, not one of dtype {x.dtype}.")
    return viewing(Tensor, x, _to_pairs, lambda z, new: _from_pairs(new))


def as_complex(x: Tensor, name: str | None = None) -> Tensor:
    """View pairs of floats, along a last dim of size 2, as complex numbers."""
    x = as_tensor(x)
    if x.dtype not in (FLOAT32, FLOAT64):
        raise TypeError(f"as_complex takes float32 or float64, not {x.dtype}.")
    message = f"as_complex needs a last dim of size 2, but got the shape {shown(x)}."
    require(x.ndim and x.shape[-1] == 2, ValueError, message)
    return viewing(Tensor, x, _from_pairs, lambda old, z: reshape_to(_to_pairs(z), sizes_of(old)))


def paired(x: Tensor) -> Tensor:
    """`x` as real numbers, for code that treats the parts of a complex number as two of those."""
    return Tensor._wrap(_to_pairs(x._read())) if is_complex(x.dtype) else x


def unpaired(pairs: Tensor, like: Tensor) -> Tensor:
    """Undo `paired(like)`."""
    return Tensor._wrap(_from_pairs(pairs._read())) if is_complex(like.dtype) else pairs
