"""What the detection ops share: their wrapper, checks, and the geometry of boxes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import dy2st.tensor as ops
from dy2st.nn._checks import sizes_differ
from dy2st.nn.functional._arguments import takes_arrays
from dy2st.nn.functional._axes import check_float
from dy2st.tensor import Tensor
from dy2st.tensor.engine.autocast import autocasting
from dy2st.tensor.engine.halves import in_float32_like_input
from dy2st.tensor.functions.arguments import Size, require, shown
from dy2st.tensor.tensor import apply
from dy2st_core.ir.dtypes import is_int
from dy2st_core.ops.indexing import gather

_Function = TypeVar("_Function", bound=Callable[..., Any])


def detection_op(function: _Function) -> _Function:
    """Take NumPy arrays too, and compute in float32 at least: half floats would move the boxes."""
    wide = takes_arrays(in_float32_like_input(function))
    return cast("_Function", autocasting(wide, function.__name__, "detection"))


def check_shape(
    owner: str, name: str, x: Tensor, shape: Sequence[Size | str], integers: bool = False
) -> None:
    """Raise unless `x` has `shape`, in which a word stands for any size, and holds floats."""
    if not integers:
        check_float(owner, x)
    elif not (isinstance(x, Tensor) and is_int(x.dtype)):
        raise TypeError(f"{owner} needs a tensor of integers for {name}.")
    axes = [axis for axis, size in enumerate(shape) if not isinstance(size, str)]
    sizes = x.shape
    if x.ndim != len(shape) or sizes_differ([sizes[i] for i in axes], [shape[i] for i in axes]):
        wanted = ", ".join(str(size) if isinstance(size, (int, str)) else "?" for size in shape)
        raise ValueError(f"{owner} needs {name} of shape [{wanted}], not {shown(x)}.")


def images_of(owner: str, name: str, counts: Tensor, boxes: Size) -> Tensor:
    """The image of each of `boxes`, which are listed image by image with `counts` in each."""
    check_shape(owner, name, counts, ["images"], integers=True)
    counts = counts.astype("int64")
    message = f"{owner}: {name} must hold counts that add up to the number of boxes."
    require((counts.sum() == boxes) & (counts >= 0).all(), ValueError, message)
    return ops.searchsorted(counts.cumsum(), ops.arange(boxes), right=True)


def picked(x: Tensor, index: Tensor) -> Tensor:
    """For each row of `index`, those items of that row of `x`."""
    last = index.ndim - 1
    return apply(gather, x, index, axis=last, batch=last)


def rounded(x: Tensor) -> Tensor:
    """The nearest whole numbers, with halves going away from zero."""
    return x.sign() * (x.abs() + 0.5).floor()


class Boxes(NamedTuple):
    """Boxes by their edges. Where edges count whole pixels, each extent has an `extra` of 1."""

    left: Tensor
    top: Tensor
    right: Tensor
    bottom: Tensor

    @staticmethod
    def of(boxes: Tensor) -> Boxes:
        return Boxes(*(boxes[..., edge] for edge in range(4)))

    @staticmethod
    def around(x: Any, y: Any, width: Any, height: Any, extra: int = 0) -> Boxes:
        across, down = width / 2, height / 2
        return Boxes(x - across, y - down, x + across - extra, y + down - extra)

    def stacked(self) -> Tensor:
        return ops.stack(list(self), -1)

    def at(self, index: Tensor) -> Boxes:
        return Boxes(*(picked(edge, index) for edge in self))

    def extents(self, extra: int = 0) -> tuple[Tensor, Tensor]:
        return self.right - self.left + extra, self.bottom - self.top + extra

    def area(self, extra: int = 0) -> Tensor:
        """Zero, if the edges have crossed."""
        width, height = self.extents(extra)
        return ops.where((width < extra) | (height < extra), 0.0, width * height)

    def overlap(self, other: Boxes, extra: int = 0) -> Tensor:
        """Intersection over union. It is NaN for boxes with no area that touch."""
        width = self.right.minimum(other.right) - self.left.maximum(other.left)
        height = self.bottom.minimum(other.bottom) - self.top.maximum(other.top)
        common = (width + extra) * (height + extra)
        ratio = common / (self.area(extra) + other.area(extra) - common)
        return ops.where((width < 0) | (height < 0), 0.0, ratio)

    def moved(self, deltas: Tensor, extra: int) -> Boxes:
        """Apply R-CNN's deltas: a shift in units of the extent, and the log of a scale."""
        width, height = self.extents(extra)
        x = deltas[..., 0] * width + (self.left + width / 2)
        y = deltas[..., 1] * height + (self.top + height / 2)
        return Boxes.around(
            x, y, deltas[..., 2].exp() * width, deltas[..., 3].exp() * height, extra
        )
