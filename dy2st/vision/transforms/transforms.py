"""The transforms as objects. This module is converted, so a compiled call refuses their draws."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from dy2st.nn._checks import Sizes, per_axis
from dy2st.nn._fields import declared
from dy2st.tensor import Tensor, to_tensor
from dy2st.tensor.functions.arguments import check_choice
from dy2st.vision.transforms import functional as F
from dy2st.vision.transforms._frames import ARRAY_FILTERS, PADDINGS, PIL_FILTERS, margins
from dy2st.vision.transforms._pictures import Picture, channels_of, colour, is_pil, pair, size_of

__all__ = [
    "BaseTransform", "BrightnessTransform", "CenterCrop", "ColorJitter", "Compose",
    "ContrastTransform", "Grayscale", "HueTransform", "Normalize", "Pad", "RandomAffine",
    "RandomCrop", "RandomErasing", "RandomHorizontalFlip", "RandomPerspective", "RandomResizedCrop",
    "RandomRotation", "RandomVerticalFlip", "Resize", "SaturationTransform", "ToTensor",
    "Transpose",
]  # fmt: skip

Keys = Sequence[str] | None
Range = Sequence[float] | float
_FILTERS = tuple(dict.fromkeys(PIL_FILTERS + ARRAY_FILTERS))
_TRIES = 10  # at a random window that fits


class Compose:
    """Apply `transforms` one after another."""

    def __init__(self, transforms: Sequence[Callable[[Any], Any]]) -> None:
        self.transforms = transforms

    def __call__(self, data: Any) -> Any:
        for transform in self.transforms:
            data = transform(data)
        return data

    def __repr__(self) -> str:
        return f"{type(self).__name__}({list(self.transforms)})"


class BaseTransform:
    """A transform of an image, or of a tuple whose first items `keys` names.

    An item with the key "mask" goes to `_apply_mask`, and so on, which a subclass defines. Items
    with no key pass. What `_get_params(inputs)` returns is in `params` meanwhile.
    """

    def __init__(self, keys: Keys = None) -> None:
        self.keys: Any = ("image",) if keys is None else keys
        self.params: Any = None
        if isinstance(keys, str):
            raise ValueError(f"keys must be a sequence of names, such as ({keys!r},).")
        for key in self.keys:
            if not hasattr(self, f"_apply_{key}"):
                raise NotImplementedError(f"{type(self).__name__} does not define _apply_{key}.")

    def _get_params(self, inputs: tuple[Any, ...]) -> Any:
        return None

    def __call__(self, inputs: Any) -> Any:
        items = inputs if isinstance(inputs, tuple) else (inputs,)
        self.params = self._get_params(items)
        pairs = zip(self.keys, items, strict=False)
        done = [getattr(self, "_apply_" + key)(item) for key, item in pairs]
        return done[0] if len(items) == 1 else (*done, *items[len(done) :])

    def __repr__(self) -> str:
        settings = {k: v for k, v in vars(self).items() if k not in ("keys", "params")}
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in settings.items())})"


def _range(
    name: str, value: Range, centre: float = 0, least: float = -math.inf, most: float = math.inf
) -> tuple[float, float]:
    """A pair of bounds, or how far to go each way from `centre`."""
    if isinstance(value, (list, tuple, np.ndarray)):
        low, high = pair(name, value)
    else:
        low, high = max(centre - value, least), centre + value  # type: ignore[operator]
    if not least <= low <= high <= most:
        raise ValueError(f"{name} must give a range within [{least}, {most}], not {value!r}.")
    return low, high


def _check_fraction(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} must lie in [0, 1], not {value!r}.")


def _window(
    img: Picture, scale: Sequence[float], ratio: Sequence[float]
) -> tuple[int, int, int, int] | None:
    """A random top, left, height and width, by its share of the area and its width over height."""
    height, width = size_of(img)
    for _ in range(_TRIES):
        area = random.uniform(*scale) * height * width
        shape = math.exp(random.uniform(math.log(ratio[0]), math.log(ratio[1])))
        rows, columns = round(math.sqrt(area / shape)), round(math.sqrt(area * shape))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return top, left, rows, columns
    return None


@declared()
class ToTensor(BaseTransform):
    """See `to_tensor`."""

    data_format: str = "CHW"
    keys: Keys = None

    def _apply_image(self, img: Picture) -> Tensor:
        return F.to_tensor(img, self.data_format)


@declared()
class Transpose(BaseTransform):
    """Reorder the axes, by default from "HWC" to "CHW". A PIL image becomes an array."""

    order: Sequence[int] = (2, 0, 1)
    keys: Keys = None

    def _apply_image(self, img: Picture) -> Picture:
        x = np.asarray(img) if is_pil(img) else img
        return (x[..., None] if x.ndim == 2 else x).transpose(self.order)


@declared()
class Normalize(BaseTransform):
    """See `normalize`. As in Paddle, a single number stands for three channels."""

    mean: Range = 0.0
    std: Range = 1.0
    data_format: str = "CHW"
    to_rgb: bool = False
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.mean, self.std = ([v] * 3 if np.ndim(v) == 0 else v for v in (self.mean, self.std))  # type: ignore[assignment]

    def _apply_image(self, img: Picture) -> Picture:
        return F.normalize(img, self.mean, self.std, self.data_format, self.to_rgb)  # type: ignore[arg-type]


@declared()
class Resize(BaseTransform):
    """See `resize`."""

    size: Sizes
    interpolation: str = "bilinear"
    keys: Keys = None

    def _accept_settings(self) -> None:
        per_axis("size", self.size, 2)
        check_choice("interpolation", self.interpolation, _FILTERS)

    def _apply_image(self, img: Picture) -> Picture:
        return F.resize(img, self.size, self.interpolation)


@declared()
class CenterCrop(BaseTransform):
    """See `center_crop`."""

    size: Sizes
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.size = per_axis("size", self.size, 2)

    def _apply_image(self, img: Picture) -> Picture:
        return F.center_crop(img, self.size)


@declared()
class Pad(BaseTransform):
    """See `pad`."""

    padding: Sizes
    fill: Any = 0
    padding_mode: str = "constant"
    keys: Keys = None

    def _accept_settings(self) -> None:
        margins(self.padding)
        check_choice("padding_mode", self.padding_mode, PADDINGS)

    def _apply_image(self, img: Picture) -> Picture:
        return F.pad(img, self.padding, self.fill, self.padding_mode)


@declared()
class Grayscale(BaseTransform):
    """See `to_grayscale`."""

    num_output_channels: int = 1
    keys: Keys = None

    def _apply_image(self, img: Picture) -> Picture:
        return F.to_grayscale(img, self.num_output_channels)


@declared()
class _Sometimes(BaseTransform):
    prob: float = 0.5
    keys: Keys = None

    def _accept_settings(self) -> None:
        _check_fraction("prob", self.prob)


class RandomHorizontalFlip(_Sometimes):
    """`hflip`, with the probability `prob`."""

    def _apply_image(self, img: Picture) -> Picture:
        return F.hflip(img) if random.random() < self.prob else img


class RandomVerticalFlip(_Sometimes):
    """`vflip`, with the probability `prob`."""

    def _apply_image(self, img: Picture) -> Picture:
        return F.vflip(img) if random.random() < self.prob else img


@declared()
class RandomCrop(BaseTransform):
    """Cut out `size` at a random place, after `padding`, and more if `pad_if_needed`."""

    size: Sizes
    padding: Sizes | None = None
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.size = per_axis("size", self.size, 2)

    def _apply_image(self, img: Picture) -> Picture:
        if self.padding is not None:
            img = F.pad(img, self.padding, self.fill, self.padding_mode)
        (rows, columns), (height, width) = pair("size", self.size), size_of(img)
        if rows > height or columns > width:
            if not self.pad_if_needed:
                raise ValueError(
                    f"RandomCrop cannot cut {rows} x {columns} from {height} x {width}. "
                    "Resize the image, or pass pad_if_needed=True."
                )
            lacking = max(columns - width, 0), max(rows - height, 0)
            img = F.pad(img, lacking, self.fill, self.padding_mode)
            height, width = size_of(img)
        top, left = random.randint(0, height - rows), random.randint(0, width - columns)
        return F.crop(img, top, left, rows, columns)


@declared()
class RandomResizedCrop(BaseTransform):
    """Resize to `size` a random window, whose share of the area lies in `scale`."""

    size: Sizes
    scale: Sequence[float] = (0.08, 1.0)
    ratio: Sequence[float] = (3 / 4, 4 / 3)
    interpolation: str = "bilinear"
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.size = per_axis("size", self.size, 2)
        self.scale = _range("scale", self.scale, least=0)
        self.ratio = _range("ratio", self.ratio, least=1e-9)
        check_choice("interpolation", self.interpolation, _FILTERS)

    def _apply_image(self, img: Picture) -> Picture:
        if window := _window(img, self.scale, self.ratio):
            return F.resize(F.crop(img, *window), self.size, self.interpolation)
        height, width = size_of(img)
        rows = min(height, max(round(width / self.ratio[0]), 1))
        columns = min(width, max(round(height * self.ratio[1]), 1))
        return F.resize(F.center_crop(img, (rows, columns)), self.size, self.interpolation)


@declared()
class RandomRotation(BaseTransform):
    """`rotate` by an angle in the range `degrees`, or up to that many either way."""

    degrees: Range
    interpolation: str = "nearest"
    expand: bool = False
    center: Sequence[float] | None = None
    fill: Any = 0
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.degrees = _range("degrees", self.degrees)

    def _apply_image(self, img: Picture) -> Picture:
        angle = random.uniform(*pair("degrees", self.degrees))
        return F.rotate(img, angle, self.interpolation, self.expand, self.center, self.fill)


@declared()
class RandomAffine(BaseTransform):
    """`affine` with settings from these ranges. `translate` has fractions of (width, height).

    `shear` is a range along x, or that and one along y.
    """

    degrees: Range
    translate: Sequence[float] | None = None
    scale: Sequence[float] | None = None
    shear: Range | None = None
    interpolation: str = "nearest"
    fill: Any = 0
    center: Sequence[float] | None = None
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.degrees = _range("degrees", self.degrees)
        self.scale = _range("scale", self.scale or (1, 1), least=1e-9)
        self.translate = pair("translate", self.translate or 0)
        for fraction in self.translate:
            _check_fraction("translate", fraction)
        shear: Any = self.shear or 0
        ranges = (shear[:2], shear[2:]) if np.size(shear) == 4 else (shear, 0)
        self.shear = (*_range("shear", ranges[0]), *_range("shear", ranges[1]))

    def _apply_image(self, img: Picture) -> Picture:
        reach = zip(pair("translate", self.translate), size_of(img)[::-1], strict=True)
        shift = [round(random.uniform(-1, 1) * share * size) for share, size in reach]
        angle = random.uniform(*pair("degrees", self.degrees))
        scale = random.uniform(*pair("scale", self.scale))
        shear = [random.uniform(*bounds) for bounds in np.reshape(self.shear or (), (2, 2))]
        return F.affine(img, angle, shift, scale, shear, self.interpolation, self.fill, self.center)


@declared()
class RandomPerspective(_Sometimes):
    """With the probability `prob`, pull each corner up to `distortion_scale` towards the centre."""

    prob: float = 0.5
    distortion_scale: float = 0.5
    interpolation: str = "nearest"
    fill: Any = 0
    keys: Keys = None

    def _accept_settings(self) -> None:
        _check_fraction("distortion_scale", self.distortion_scale)

    def _apply_image(self, img: Picture) -> Picture:
        if random.random() >= self.prob:
            return img
        height, width = size_of(img)

        def inwards(at: int, size: int) -> int:
            return abs(at - random.randint(0, int(self.distortion_scale * (size // 2))))

        corners = [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
        moved = [(inwards(x, width), inwards(y, height)) for x, y in corners]
        return F.perspective(img, corners, moved, self.interpolation, self.fill)


@declared()
class RandomErasing(_Sometimes):
    """With the probability `prob`, fill a random window with `value`, or with "random" noise."""

    prob: float = 0.5
    scale: Sequence[float] = (0.02, 0.33)
    ratio: Sequence[float] = (0.3, 3.3)
    value: Range | str = 0
    inplace: bool = False
    keys: Keys = None

    def _accept_settings(self) -> None:
        self.scale = _range("scale", self.scale, least=0, most=1)
        self.ratio = _range("ratio", self.ratio, least=1e-9)
        if isinstance(self.value, str):
            check_choice("value", self.value, ["random"])

    def _apply_image(self, img: Picture) -> Picture:
        shapes = 1 / self.ratio[1], 1 / self.ratio[0]  # This ratio is height over width.
        if random.random() >= self.prob or not (window := _window(img, self.scale, shapes)):
            return img
        shape = (*window[2:], channels_of(img))
        if isinstance(self.value, str):
            noise = np.random.default_rng(random.getrandbits(64))
            is_bytes = is_pil(img) or img.dtype == np.uint8
            patch = noise.integers(0, 256, shape) if is_bytes else noise.normal(size=shape)
        else:
            patch = np.broadcast_to(colour(self.value, shape[2]), shape)
        if isinstance(img, Tensor):
            planes = to_tensor(patch.transpose(2, 0, 1), place=img.place).astype(img.dtype)
            return F.erase(img, *window, planes, self.inplace)
        return F.erase(img, *window, patch[..., 0] if np.ndim(img) == 2 else patch, self.inplace)


@declared()
class _Jitter(BaseTransform):
    value: Range
    keys: Keys = None

    _limits = 1.0, 0.0, math.inf  # the factor that changes nothing, the least and the greatest

    def _accept_settings(self) -> None:
        self.value = _range(type(self).__name__, self.value, *self._limits)

    def _jittered(self, adjust: Callable[[Picture, float], Picture], img: Picture) -> Picture:
        low, high = pair("value", self.value)
        return img if low == high == self._limits[0] else adjust(img, random.uniform(low, high))


class BrightnessTransform(_Jitter):
    """`adjust_brightness` by a factor within `value` of 1, or in that range."""

    def _apply_image(self, img: Picture) -> Picture:
        return self._jittered(F.adjust_brightness, img)


class ContrastTransform(_Jitter):
    """`adjust_contrast` by a factor within `value` of 1, or in that range."""

    def _apply_image(self, img: Picture) -> Picture:
        return self._jittered(F.adjust_contrast, img)


class SaturationTransform(_Jitter):
    """`adjust_saturation` by a factor within `value` of 1, or in that range."""

    def _apply_image(self, img: Picture) -> Picture:
        return self._jittered(F.adjust_saturation, img)


class HueTransform(_Jitter):
    """`adjust_hue` by up to `value` either way, or in that range."""

    _limits = 0.0, -0.5, 0.5

    def _apply_image(self, img: Picture) -> Picture:
        return self._jittered(F.adjust_hue, img)


@declared()
class ColorJitter(BaseTransform):
    """Change brightness, contrast, saturation and hue at random, and in a random order."""

    brightness: Range = 0
    contrast: Range = 0
    saturation: Range = 0
    hue: Range = 0
    keys: Keys = None

    def _accept_settings(self) -> None:
        self._parts()

    def _parts(self) -> list[_Jitter]:
        kinds = BrightnessTransform, ContrastTransform, SaturationTransform, HueTransform
        values = self.brightness, self.contrast, self.saturation, self.hue
        return [kind(value or 0) for kind, value in zip(kinds, values, strict=True)]

    def _apply_image(self, img: Picture) -> Picture:
        return Compose(random.sample(self._parts(), 4))(img)
