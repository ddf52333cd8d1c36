"""Layers that pad, resize or rearrange their input."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes, per_axis
from dy2st.nn.layer.base import Layer
from dy2st.tensor import Tensor


class Identity(Layer):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Layer):
    """Merge the axes from `start_axis` to `stop_axis`."""

    _nn_shown = ("start_axis", "stop_axis")

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__()
        self.start_axis = start_axis
        self.stop_axis = stop_axis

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


class _Pad(Layer):
    _nn_shown = ("_pad", "_mode", "_value", "_data_format")

    def __init__(
        self, axes: int, padding: Sizes, mode: str, value: float, data_format: str
    ) -> None:
        super().__init__()
        self._pad = per_axis("padding", padding, 2 * axes, minimum=None)
        self._mode = mode
        self._value = value
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x, self._pad, self._mode, self._value, self._data_format)


class Pad1D(_Pad):
    """Pad by `[left, right]`; see `functional.pad`."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(1, padding, mode, value, data_format)


class Pad2D(_Pad):
    """Pad by `[left, right, top, bottom]`; see `functional.pad`."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(2, padding, mode, value, data_format)


class Pad3D(_Pad):
    """Pad by `[left, right, top, bottom, front, back]`; see `functional.pad`."""

    def __init__(
        self,
        padding: Sizes,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(3, padding, mode, value, data_format)


class ZeroPad2D(_Pad):
    """Pad with zeros by `[left, right, top, bottom]`."""

    def __init__(self, padding: Sizes, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(2, padding, "constant", 0.0, data_format)


class Upsample(Layer):
    """`functional.interpolate` as a layer."""

    _nn_shown = (
        "_size",
        "_scale_factor",
        "_mode",
        "_align_corners",
        "_align_mode",
        "_data_format",
        "_recompute_scale_factor",
    )

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._size = size
        self._scale_factor = scale_factor
        self._mode = mode
        self._align_corners = align_corners
        self._align_mode = align_mode
        self._data_format = data_format
        self._recompute_scale_factor = recompute_scale_factor

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(
            x,
            size=self._size,
            scale_factor=self._scale_factor,
            mode=self._mode,
            align_corners=self._align_corners,
            align_mode=self._align_mode,
            data_format=self._data_format,
            recompute_scale_factor=self._recompute_scale_factor,
        )


class UpsamplingNearest2D(Layer):
    """Resize images by repeating pixels."""

    _nn_shown = ("_size", "_scale_factor", "_data_format")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._size = size
        self._scale_factor = scale_factor
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(
            x, size=self._size, scale_factor=self._scale_factor, data_format=self._data_format
        )


class UpsamplingBilinear2D(Layer):
    """Resize images bilinearly, with their corners aligned."""

    _nn_shown = ("_size", "_scale_factor", "_data_format")

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._size = size
        self._scale_factor = scale_factor
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.interpolate(
            x,
            size=self._size,
            scale_factor=self._scale_factor,
            data_format=self._data_format,
            mode="bilinear",
            align_corners=True,
        )


class PixelShuffle(Layer):
    """`functional.pixel_shuffle` as a layer."""

    _nn_shown = ("_upscale_factor", "_data_format")

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__()
        self._upscale_factor = upscale_factor
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_shuffle(
            x, upscale_factor=self._upscale_factor, data_format=self._data_format
        )


class PixelUnshuffle(Layer):
    """`functional.pixel_unshuffle` as a layer."""

    _nn_shown = ("_downscale_factor", "_data_format")

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__()
        self._downscale_factor = downscale_factor
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.pixel_unshuffle(
            x, downscale_factor=self._downscale_factor, data_format=self._data_format
        )


class ChannelShuffle(Layer):
    """`functional.channel_shuffle` as a layer."""

    _nn_shown = ("_groups", "_data_format")

    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__()
        self._groups = groups
        self._data_format = data_format

    def forward(self, x: Tensor) -> Tensor:
        return F.channel_shuffle(x, groups=self._groups, data_format=self._data_format)


class Unfold(Layer):
    """`functional.unfold` as a layer."""

    _nn_shown = ("_kernel_sizes", "_dilations", "_paddings", "_strides")

    def __init__(
        self,
        kernel_sizes: Sizes,
        dilations: Sizes = 1,
        paddings: Sizes = 0,
        strides: Sizes = 1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._kernel_sizes = kernel_sizes
        self._dilations = dilations
        self._paddings = paddings
        self._strides = strides

    def forward(self, x: Tensor) -> Tensor:
        return F.unfold(
            x,
            kernel_sizes=self._kernel_sizes,
            dilations=self._dilations,
            paddings=self._paddings,
            strides=self._strides,
        )


class Fold(Layer):
    """`functional.fold` as a layer."""

    _nn_shown = ("_output_sizes", "_kernel_sizes", "_dilations", "_paddings", "_strides")

    def __init__(
        self,
        output_sizes: Sizes,
        kernel_sizes: Sizes,
        dilations: Sizes = 1,
        paddings: Sizes = 0,
        strides: Sizes = 1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._output_sizes = output_sizes
        self._kernel_sizes = kernel_sizes
        self._dilations = dilations
        self._paddings = paddings
        self._strides = strides

    def forward(self, x: Tensor) -> Tensor:
        return F.fold(
            x,
            output_sizes=self._output_sizes,
            kernel_sizes=self._kernel_sizes,
            dilations=self._dilations,
            paddings=self._paddings,
            strides=self._strides,
        )
