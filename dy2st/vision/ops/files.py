"""Files and JPEG images as tensors."""

from __future__ import annotations

import io
import os

import numpy as np

from dy2st.tensor import Tensor, to_tensor
from dy2st.tensor.functions.arguments import check_choice, shown
from dy2st.vision.image import decoded
from dy2st_core.ir import StagingError, context


def read_file(filename: str | os.PathLike[str], name: str | None = None) -> Tensor:
    """Return the bytes of a file, as a vector of uint8. It is for eager code."""
    if context.builder is not None:
        raise StagingError("read_file would read only once. Call it outside, and pass the tensor.")
    return to_tensor(np.fromfile(filename, np.uint8))


def decode_jpeg(x: Tensor, mode: str = "unchanged", name: str | None = None) -> Tensor:
    """Return the JPEG image in the bytes `x`, as uint8 `[channels, H, W]`. It is for eager code."""
    check_choice("mode", mode, ("unchanged", "gray", "rgb"))
    if x.ndim != 1 or x.dtype != np.uint8:
        raise ValueError(f"decode_jpeg needs a vector of uint8, not {x.dtype} {shown(x)}.")
    image = decoded(io.BytesIO(x.numpy().tobytes()), "the tensor as JPEG", ["JPEG"])
    is_gray = mode == "gray" or (mode == "unchanged" and image.mode == "L")
    return to_tensor(np.atleast_3d(image.convert("L" if is_gray else "RGB")).transpose(2, 0, 1))
