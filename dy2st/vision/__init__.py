"""Detection ops, image transforms, data sets and models.

As in Paddle, the names in `datasets`, `models` and `transforms` can also be had from here.
"""

from dy2st.vision import datasets, models, ops, transforms
from dy2st.vision.datasets import *
from dy2st.vision.image import get_image_backend, image_load, set_image_backend
from dy2st.vision.models import *
from dy2st.vision.transforms import *

__all__ = [
    "datasets", "get_image_backend", "image_load", "models", "ops", "set_image_backend",
    "transforms",
]  # fmt: skip
