"""Transforms of images. Each gives back the kind that it gets, unless it says otherwise.

A `Picture` is a PIL image, an array `[H, W]` or `[H, W, C]`, or a tensor `[C, H, W]` or a batch.
"""

from dy2st.vision.transforms import functional, transforms
from dy2st.vision.transforms.functional import *
from dy2st.vision.transforms.transforms import *

__all__: list[str] = []
__all__ += functional.__all__
__all__ += transforms.__all__
