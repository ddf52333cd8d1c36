"""Discrete Fourier transforms, under the names of `paddle.fft`.

`n` and `s` crop the axes, or pad them with zeros. `norm` says which direction is divided by the
number of points, "backward" or "forward"; with "ortho", both are divided by its root.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Unpack

from dy2st.tensor.engine.autocast import cast_all
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.engine.promotion import as_tensor, floating, inexact
from dy2st.tensor.functions.arguments import (
    IntLike,
    Operand,
    ShapeLike,
    Size,
    api,
    as_axis,
    as_size,
    as_sizes,
    both,
    check_choice,
    compiled,
    larger,
    require,
    shown,
    smaller,
    surely,
    variant,
)
from dy2st.tensor.functions.creation import Options, finished, float_by_default, zeros
from dy2st.tensor.functions.joining import concat, roll
from dy2st.tensor.functions.shape_helpers import positions, window
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import bind
from dy2st_core.ir.dtypes import FLOAT64, complex_of, computed_in
from dy2st_core.ops import fourier

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "hfft2", "hfftn", "ifft", "ifft2",
    "ifftn", "ifftshift", "ihfft", "ihfft2", "ihfftn", "irfft", "irfft2", "irfftn", "rfft", "rfft2",
    "rfftfreq", "rfftn",
]  # fmt: skip


class _Kind(NamedTuple):
    name: str
    inverse: bool
    from_real: bool = False
    to_real: bool = False


def _resized(x: Tensor, axis: int, size: Size) -> Tensor:
    own = x.shape[axis]
    if size is own or surely(size == own):
        return x
    kept, missing = smaller(size, own), larger(size - own, 0)
    x = x if surely(kept == own) else window(x, axis, 0, kept)
    if surely(missing == 0):
        return x
    return concat([x, zeros([*x.shape[:axis], missing, *x.shape[axis + 1 :]], x.dtype)], axis)


def _transform(
    kind: _Kind, x: Tensor, s: ShapeLike | None, axes: ShapeLike | None, norm: str | None
) -> Tensor:
    check_choice("norm", norm, ("backward", "ortho", "forward", None))
    x = floating(x) if kind.from_real else inexact(x)
    x = as_tensor(x, computed_in(x.dtype) if kind.from_real else complex_of(x.dtype))
    given = None if s is None else as_sizes(s)
    listed = range(-(x.ndim if given is None else len(given)), 0) if axes is None else axes
    dims = tuple(as_axis(axis, x) for axis in as_sizes(listed))
    if not (x.ndim and dims) or len(set(dims)) < len(dims):
        raise ValueError(f"{kind.name} needs distinct axes of the shape {shown(x)}, not {listed}.")
    if given is not None and len(given) != len(dims):
        raise ValueError(f"{kind.name} needs a size for each of the axes {listed}, but got {s}.")
    sizes = given or [x.shape[axis] for axis in dims]
    if kind.to_real and given is None:
        sizes[-1] = 2 * sizes[-1] - 2
    message = f"{kind.name} needs at least one point along each of the axes {list(dims)}."
    require(both(*(size > 0 for size in sizes)), ValueError, message)
    for axis, size in zip(dims, sizes, strict=True) if given else ():
        x = _resized(x, axis, size // 2 + 1 if kind.to_real and axis == dims[-1] else size)

    is_divided = (norm == "forward") != kind.inverse
    z, scale = x._read(), "root" if norm == "ortho" else "count" if is_divided else "one"
    # The transform in the other direction is that of the conjugates.
    if kind.from_real:
        z = bind(fourier.rfft, z, axes=dims, scale=scale)
        return Tensor._wrap(z.conj() if kind.inverse else z)
    if kind.to_real:
        z = z if kind.inverse else z.conj()
        return Tensor._wrap(fourier.real_signal(z, compiled(sizes)[-1], dims, scale))
    return Tensor._wrap(bind(fourier.fft, z, axes=dims, scale=scale, inverse=kind.inverse))


def _one(
    kind: _Kind,
    x: Tensor,
    n: IntLike | None = None,
    axis: int = -1,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    return _transform(kind, x, None if n is None else [n], [-1 if axis is None else axis], norm)


def _two(
    kind: _Kind,
    x: Tensor,
    s: ShapeLike | None = None,
    axes: Sequence[int] = (-2, -1),
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    axes = (-2, -1) if axes is None else axes
    if len(axes) != 2:
        raise ValueError(f"{kind.name} takes two axes, not {axes}.")
    return _transform(kind, x, s, axes, norm)


def _many(
    kind: _Kind,
    x: Tensor,
    s: ShapeLike | None = None,
    axes: Sequence[int] | None = None,
    norm: str = "backward",
    name: str | None = None,
) -> Tensor:
    return _transform(kind, x, s, axes, norm)


def _family(kind: _Kind, doc: str) -> list[Callable[..., Tensor]]:
    """A transform along one axis, along two, and along any."""
    ways: dict[str, tuple[Callable[..., Tensor], str]] = {
        "": (_one, "along `axis`"),
        "2": (_two, "along two `axes`"),
        "n": (_many, "along `axes`, by default the last `len(s)` or all"),
    }
    return [
        variant(kind.name + end, form, kind._replace(name=kind.name + end), doc.format(along))
        for end, (form, along) in ways.items()
    ]


_HALF = " Of n points along the last axis named, it keeps n // 2 + 1 terms."
_WHOLE = " From m terms along the last axis named, it gives 2 * (m - 1) points unless told."

fft, fft2, fftn = _family(_Kind("fft", False), "Return the Fourier transform {}.")
ifft, ifft2, ifftn = _family(_Kind("ifft", True), "Return the inverse Fourier transform {}.")
rfft, rfft2, rfftn = _family(
    _Kind("rfft", False, from_real=True), "Transform real numbers {}." + _HALF
)
irfft, irfft2, irfftn = _family(
    _Kind("irfft", True, to_real=True),
    "Transform half a spectrum back to real numbers {}." + _WHOLE,
)
hfft, hfft2, hfftn = _family(
    _Kind("hfft", False, to_real=True), "Transform half a Hermitian signal {}." + _WHOLE
)
ihfft, ihfft2, ihfftn = _family(
    _Kind("ihfft", True, from_real=True), "Transform a real spectrum back {}." + _HALF
)


def _frequencies(
    is_half: bool,
    n: IntLike,
    d: Operand = 1.0,
    dtype: DTypeLike | None = None,
    name: str | None = None,
    **options: Unpack[Options],
) -> Tensor:
    count = as_size(n)
    require(count > 0, ValueError, "A spectrum needs at least one point.")
    require(d != 0, ValueError, "The spacing d of the samples must not be zero.")
    cycles = positions([count // 2 + 1 if is_half else count], 0)
    cycles = cycles if is_half else (cycles * 2 < count).where(cycles, cycles - count)
    rates = as_tensor(cycles, FLOAT64) / (d * count)
    return finished(as_tensor(rates, float_by_default(dtype)), options)


fftfreq = variant(
    "fftfreq", _frequencies, False, "Return the frequencies of `fft` for `n` samples, `d` apart."
)
rfftfreq = variant(
    "rfftfreq", _frequencies, True, "Return the frequencies of `rfft` for `n` samples, `d` apart."
)


def _shifted(x: Tensor, axes: ShapeLike | None, direction: int) -> Tensor:
    x = as_tensor(x)
    dims = [as_axis(axis, x) for axis in as_sizes(range(x.ndim) if axes is None else axes)]
    return roll(x, [x.shape[axis] // 2 * direction if x.ndim else 0 for axis in dims], dims)


@api
def fftshift(x: Tensor, axes: ShapeLike | None = None, name: str | None = None) -> Tensor:
    """Move the frequency zero to the middle of `axes`, by default of all."""
    return _shifted(x, axes, 1)


@api
def ifftshift(x: Tensor, axes: ShapeLike | None = None, name: str | None = None) -> Tensor:
    """Undo `fftshift`."""
    return _shifted(x, axes, -1)


cast_all(globals())
