"""What both frameworks start from when the examples are timed."""

import numpy as np
from models import BATCHES

NEW_TOKENS = 32
PROMPTS = [
    [464, 1266, 835, 284, 2193, 318, 284, 1100],
    [7454, 2402, 257, 640, 612, 373, 257, 1402],
    [464, 3139, 286, 4881, 318, 257, 1748, 326],
    [818, 262, 3726, 286, 262, 614, 11, 262],
]


def digit_batches():
    """Random images of the example's size: a training step's time does not depend on them."""
    rng = np.random.RandomState(0)
    return [
        (rng.rand(32, 1, 8, 8).astype("float32"), rng.randint(10, size=32)) for _ in range(BATCHES)
    ]


def digit_weights():
    """The two convolutions' weights, then the two exits' as [inputs, classes]."""
    rng = np.random.RandomState(1)
    shapes = [(16, 1, 3, 3), (48, 16, 3, 3), (256, 10), (192, 10)]
    return [rng.standard_normal(shape).astype("float32") / 16 for shape in shapes]
