"""Frames of a signal, and the short-time Fourier transform, under the names of `paddle.signal`."""

from __future__ import annotations

from dy2st import fft
from dy2st.nn.functional.padding import padded
from dy2st.tensor.engine.autocast import cast_all
from dy2st.tensor.engine.promotion import as_tensor, inexact
from dy2st.tensor.functions.arguments import (
    IntLike,
    Size,
    as_size,
    both,
    check_choice,
    require,
    shown,
    smaller,
)
from dy2st.tensor.functions.creation import ones, zeros
from dy2st.tensor.functions.gathering import unfold
from dy2st.tensor.functions.shape_helpers import expanded, positions
from dy2st.tensor.functions.shape_helpers import window as part
from dy2st.tensor.tensor import Tensor, apply
from dy2st_core.ir.dtypes import DType, computed_in, is_complex, real_of
from dy2st_core.ops.indexing import scatter

__all__ = ["frame", "istft", "overlap_add", "stft"]

_LEAST_OVERLAP = 1e-11  # of the squared windows at a sample, as in Paddle


def frame(
    x: Tensor, frame_length: IntLike, hop_length: IntLike, axis: int = -1, name: str | None = None
) -> Tensor:
    """Cut `x` into frames: `[..., length, frames]`, or with `axis=0`, `[frames, length, ...]`."""
    check_choice("axis", axis, (0, -1))
    frames = _frames("frame", as_tensor(x), axis, as_size(frame_length), as_size(hop_length))
    return (frames.mT if axis else frames.moveaxis(-1, 1)).clone()


def _frames(name: str, x: Tensor, axis: int, length: Size, hop: Size) -> Tensor:
    """The frames take the place of `axis`, and their samples lie along a new last dim."""
    require(hop > 0, ValueError, f"{name} needs a positive hop_length.")
    message = f"{name} cannot take frames of {length} samples from the shape {shown(x)}."
    require(x.ndim and both(length > 0, length <= x.shape[axis]), ValueError, message)
    return unfold(x, axis, length, hop)  # type: ignore[arg-type]


def overlap_add(x: Tensor, hop_length: IntLike, axis: int = -1, name: str | None = None) -> Tensor:
    """Add up frames, laid out as `frame` gives them, each `hop_length` after the last."""
    check_choice("axis", axis, (0, -1))
    x, hop = as_tensor(x), as_size(hop_length)
    message = f"overlap_add needs frames and a positive hop_length, but got the shape {shown(x)}."
    require(x.ndim >= 2 and both(hop > 0, x.shape[axis] > 0), ValueError, message)
    return _overlapped(x.mT, x.ndim - 2, hop) if axis else _overlapped(x, 0, hop)


def _overlapped(frames: Tensor, axis: int, hop: Size) -> Tensor:
    """The frames lie along `axis`, and their samples along the next."""
    shape = frames.shape
    count, length = sizes = shape[axis : axis + 2]
    total = zeros([*shape[:axis], (count - 1) * hop + length, *shape[axis + 2 :]], frames.dtype)
    index = positions(sizes, 0) * hop + positions(sizes, 1)
    return apply(scatter, total, index, frames, axis=axis, batch=0, mode="add")


def _lengths(
    n_fft: IntLike, hop_length: IntLike | None, win_length: IntLike | None
) -> tuple[Size, Size, Size]:
    size = as_size(n_fft)
    width = size if win_length is None else as_size(win_length)
    require(both(width > 0, width <= size), ValueError, "win_length must lie in (0, n_fft].")
    return size, size // 4 if hop_length is None else as_size(hop_length), width


def _centred(window: Tensor | None, width: Size, size: Size, dtype: DType) -> Tensor:
    """The window, by default a flat one, in the middle of `size` samples."""
    weights = ones([width], real_of(dtype)) if window is None else as_tensor(window)
    message = f"The window must be a vector of win_length = {width}, not {shown(weights)}."
    require(weights.ndim == 1 and weights.shape[0] == width, ValueError, message)
    before = (size - width) // 2
    return padded(weights, {0: (before, size - width - before)}, "constant")


def stft(
    x: Tensor,
    n_fft: IntLike,
    hop_length: IntLike | None = None,
    win_length: IntLike | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Return the spectrum of each windowed frame, as `[..., frequencies, frames]`.

    Frames are `hop_length` apart, by default `n_fft // 4`. With `center`, `x` is first padded by
    `n_fft // 2` at each end. `onesided`, the default for real data, keeps `n_fft // 2 + 1` terms.
    """
    x, (size, hop, width) = inexact(x), _lengths(n_fft, hop_length, win_length)
    x = as_tensor(x, computed_in(x.dtype))
    if center and x.ndim:
        check_choice("pad_mode", pad_mode, ("reflect", "constant", "replicate", "circular"))
        x = padded(x, {x.ndim - 1: (size // 2, size // 2)}, pad_mode)
    frames = _frames("stft", x, -1, size, hop) * _centred(window, width, size, x.dtype)
    if onesided and is_complex(frames.dtype):
        raise ValueError("stft cannot be onesided if the signal or the window is complex.")
    is_whole = is_complex(frames.dtype) or not (onesided or onesided is None)
    return (fft.fft if is_whole else fft.rfft)(frames, norm=_norm(normalized)).mT


def _norm(normalized: bool) -> str:
    return "ortho" if normalized else "backward"


def istft(
    x: Tensor,
    n_fft: IntLike,
    hop_length: IntLike | None = None,
    win_length: IntLike | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool = True,
    length: IntLike | None = None,
    return_complex: bool = False,
    name: str | None = None,
) -> Tensor:
    """Return the signal whose `stft` is nearest to `x`, cut to at most `length` samples.

    It raises if the windows leave a sample uncovered.
    """
    x, (size, hop, width) = as_tensor(x), _lengths(n_fft, hop_length, win_length)
    if not is_complex(x.dtype):
        raise TypeError(f"istft takes a complex spectrogram, not one of dtype {x.dtype}.")
    require(both(hop > 0, hop <= width), ValueError, "hop_length must lie in (0, win_length].")
    terms = size // 2 + 1 if onesided else size
    message = f"istft needs frames of {terms} frequencies, but got the shape {shown(x)}."
    require(x.ndim >= 2 and both(x.shape[-2] == terms, x.shape[-1] > 0), ValueError, message)
    weights = _centred(window, width, size, x.dtype)
    if return_complex and onesided:
        raise ValueError("istft cannot return a complex signal from a onesided spectrogram.")
    if is_complex(weights.dtype) and not return_complex:
        raise ValueError("istft needs return_complex=True for a complex window.")

    frames = (fft.ifft if return_complex else fft.irfft)(x.mT, size, norm=_norm(normalized))
    total = _overlapped(frames * weights, x.ndim - 2, hop)
    overlap = _overlapped(expanded(weights * weights, frames.shape[-2:]), 0, hop)
    start = size // 2 if center else 0
    count = overlap.shape[0] - 2 * start
    if length is not None:
        require(as_size(length) >= 0, ValueError, "The length must not be negative.")
        count = smaller(as_size(length), overlap.shape[0] - start)
    total, overlap = part(total, total.ndim - 1, start, count), part(overlap, 0, start, count)
    message = "istft cannot divide by the windows' overlap, which is zero at some sample."
    require(~(abs(overlap) < _LEAST_OVERLAP).any(), ValueError, message)
    return total / overlap


cast_all(globals())
