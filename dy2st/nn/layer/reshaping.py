"""Layers that pad, resize or rearrange their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.nn import functional as F
from dy2st.nn._checks import DEFAULT_FORMAT, Sizes, per_axis
from dy2st.nn._fields import declared
from dy2st.nn.layer._forwarding import Forwarding, Unary, forwards_to
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor

__all__ = [
    "ChannelShuffle", "CircularPad1D", "CircularPad2D", "CircularPad3D", "ConstantPad1D",
    "ConstantPad2D", "ConstantPad3D", "Flatten", "Fold", "Identity", "Pad1D", "Pad2D", "Pad3D",
    "PixelShuffle", "PixelUnshuffle", "ReflectionPad1D", "ReflectionPad2D", "ReflectionPad3D",
    "ReplicationPad1D", "ReplicationPad2D", "ReplicationPad3D", "Unflatten", "Unfold", "Upsample",
    "UpsamplingBilinear2D", "UpsamplingNearest2D", "ZeroPad1D", "ZeroPad2D", "ZeroPad3D",
]  # fmt: skip


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


@declared()
class Flatten(Forwarding):
    """Merge the axes from `start_axis` to `stop_axis`."""

    start_axis: int = 1
    stop_axis: int = -1

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_axis, self.stop_axis)


class Unflatten(Layer):
    """Split `axis` into axes of the sizes `shape`."""

    _nn_shown = ("axis", "shape")

    def __init__(self, axis: int, shape: Sequence[int], name: str | None = None) -> None:
        super().__init__()
        self.axis = axis
        self.shape = tuple(shape)

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.axis, self.shape)


class _Pad(Forwarding):
    _axes, _mode = 0, "constant"
    _nn_kept = {"pad": "padding", "mode": "_mode", "value": "value", "data_format": "_data_format"}

    def __init_subclass__(cls, axes: int = 0, mode: str = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._axes, cls._mode = axes or cls._axes, mode or cls._mode

    def __init__(
        self, padding: Sizes, data_format: str | None, mode: str | None = None, value: float = 0.0
    ) -> None:
        super().__init__()
        self.padding: Any = per_axis("padding", padding, 2 * self._axes, minimum=None)
        self._mode, self.value = self._mode if mode is None else mode, value
        self._data_format = data_format or DEFAULT_FORMAT[self._axes]

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self.padding, self._mode, self.value, self._data_format)


@declared()
class Pad1D(_Pad, axes=1):
    """Pad by `[left, right]`; see `functional.pad`."""

    padding: Sizes
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCL"
    name: str | None = None


@declared()
class Pad2D(_Pad, axes=2):
    """Pad by `[left, right, top, bottom]`; see `functional.pad`."""

    padding: Sizes
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCHW"
    name: str | None = None


@declared()
class Pad3D(_Pad, axes=3):
    """Pad by `[left, right, top, bottom, front, back]`; see `functional.pad`."""

    padding: Sizes
    mode: str = "constant"
    value: float = 0.0
    data_format: str = "NCDHW"
    name: str | None = None


@declared()
class ZeroPad2D(_Pad, axes=2):
    """Pad with zeros by `[left, right, top, bottom]`."""

    padding: Sizes
    data_format: str = "NCHW"
    name: str | None = None


@declared()
class _NamedPad(_Pad):
    padding: Sizes
    data_format: str | None = None
    name: str | None = None


@declared()
class _ConstantPad(_Pad):
    padding: Sizes
    value: float
    data_format: str | None = None
    name: str | None = None


class ZeroPad1D(_NamedPad, axes=1, mode="constant"):
    """`Pad1D` with zeros."""


class ZeroPad3D(_NamedPad, axes=3, mode="constant"):
    """`Pad3D` with zeros."""


class ConstantPad1D(_ConstantPad, axes=1):
    """`Pad1D` with `value`."""


class ConstantPad2D(_ConstantPad, axes=2):
    """`Pad2D` with `value`."""


class ConstantPad3D(_ConstantPad, axes=3):
    """`Pad3D` with `value`."""


class ReflectionPad1D(_NamedPad, axes=1, mode="reflect"):
    """`Pad1D` that mirrors the input about its edge."""


class ReflectionPad2D(_NamedPad, axes=2, mode="reflect"):
    """`Pad2D` that mirrors the input about its edge."""


class ReflectionPad3D(_NamedPad, axes=3, mode="reflect"):
    """`Pad3D` that mirrors the input about its edge."""


class ReplicationPad1D(_NamedPad, axes=1, mode="replicate"):
    """`Pad1D` that repeats the edge."""


class ReplicationPad2D(_NamedPad, axes=2, mode="replicate"):
    """`Pad2D` that repeats the edge."""


class ReplicationPad3D(_NamedPad, axes=3, mode="replicate"):
    """`Pad3D` that repeats the edge."""


class CircularPad1D(_NamedPad, axes=1, mode="circular"):
    """`Pad1D` that wraps around."""


class CircularPad2D(_NamedPad, axes=2, mode="circular"):
    """`Pad2D` that wraps around."""


class CircularPad3D(_NamedPad, axes=3, mode="circular"):
    """`Pad3D` that wraps around."""


@forwards_to(F.interpolate)
class Upsample(Unary):
    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    mode: str = "nearest"
    align_corners: bool = False
    align_mode: int = 0
    data_format: str | None = None
    recompute_scale_factor: bool | None = None
    name: str | None = None


@forwards_to(F.interpolate)
class UpsamplingNearest2D(Unary):
    """Resize images by repeating pixels."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    data_format: str = "NCHW"
    name: str | None = None


@declared()
class UpsamplingBilinear2D(Forwarding):
    """Resize images bilinearly, with their corners aligned."""

    size: Sizes | None = None
    scale_factor: float | Sequence[float] | None = None
    data_format: str = "NCHW"
    name: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(
            x, self.size, self.scale_factor, "bilinear", True, data_format=self.data_format
        )


@forwards_to(F.pixel_shuffle, prefix="_")
class PixelShuffle(Unary):
    upscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.pixel_unshuffle, prefix="_")
class PixelUnshuffle(Unary):
    downscale_factor: int
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.channel_shuffle, prefix="_")
class ChannelShuffle(Unary):
    groups: int
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.unfold)
class Unfold(Unary):
    kernel_sizes: Sizes
    dilations: Sizes = 1
    paddings: Sizes = 0
    strides: Sizes = 1
    name: str | None = None


@forwards_to(F.fold)
class Fold(Unary):
    output_sizes: Sizes
    kernel_sizes: Sizes
    dilations: Sizes = 1
    paddings: Sizes = 0
    strides: Sizes = 1
    name: str | None = None
