"""Reading image files with Pillow, as its images or as arrays."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from dy2st.tensor import to_tensor
from dy2st.tensor.functions.arguments import check_choice

_BACKENDS = ("pil", "cv2", "tensor")
_chosen = ["pil"]


def pillow() -> Any:
    """The module `PIL.Image`."""
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("Images need Pillow: pip install 'dy2st[vision]'.") from None
    return Image


def set_image_backend(backend: str) -> None:
    """Choose what data sets give: "pil" images, "cv2" arrays, or a "tensor" of such an array."""
    _chosen[0] = check_choice("backend", backend, _BACKENDS)


def get_image_backend() -> str:
    """Return what `set_image_backend` chose, which at first is "pil"."""
    return _chosen[0]


def backend_or_default(backend: str | None) -> str:
    return check_choice("backend", backend or get_image_backend(), _BACKENDS)


def decoded(stream: IO[bytes], name: str, formats: Sequence[str] | None = None) -> Any:
    """The image in `stream`, read in full so that damage shows now."""
    images = pillow()
    try:
        image = images.open(stream, formats=formats)
        image.load()
    except images.UnidentifiedImageError:
        raise ValueError(f"Cannot read {name}: it is empty, or of no known format.") from None
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders fails in its own way.
        raise ValueError(f"Cannot read {name}: it is damaged or too large ({error}).") from None
    return image


def in_colour(image: Any) -> Any:
    """`image` as 8-bit RGB."""
    if image.mode.startswith("I;16"):  # Pillow would clip it to white.
        image = pillow().fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image.convert("RGBA" if "transparency" in image.info else "RGB").convert("RGB")


def image_load(path: str | os.PathLike[str], backend: str | None = None) -> Any:
    """Read an image as Pillow has it, or for "cv2" as an upright `[H, W, 3]` array in BGR order."""
    backend = backend_or_default(backend)
    with open(path, "rb") as stream:
        image = decoded(stream, f"the image {os.fspath(path)!r}")
        if backend == "pil":
            return image
        from PIL.ImageOps import exif_transpose

        array = np.asarray(in_colour(exif_transpose(image)))[..., ::-1].copy()
    return to_tensor(array) if backend == "tensor" else array
