"""What a file of models/ is made of. Such a file imports Paddle and its zoo only in functions.

PACKAGES   the zoo's packages that must import whole
UNUSED     other libraries that the zoo imports and its models do not use: they are mocked
MODELS     a Case for each name
prepare()  optional: runs before the zoo is imported, as to mend its use of an old NumPy
"""

import importlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

ZOOS = sorted(path.stem for path in Path(__file__).with_name("models").glob("*.py"))


@dataclass(frozen=True)
class Case:
    """A model with random weights, and one call of it."""

    build: Callable[[], Any]
    inputs: Callable[[], list]  # Arrays in it, at any depth, become tensors.
    call: Callable[..., Any] = lambda model, *inputs: model(*inputs)
    training: bool = False  # The mode that is compared. It must draw no random numbers.
    both_modes: bool = True  # Whether the other mode must run too, and give Paddle's shapes.
    native: bool = False  # Whether it is among those that are built as C and timed.


def zoo(name):
    return importlib.import_module(f"models.{name}")


def on_batch_statistics(model, *inputs):
    """A call for a model whose random weights, on fixed statistics, give only ties or overflow."""
    for layer in model.sublayers():
        if "BatchNorm" in type(layer).__name__:
            layer.train()
    return model(*inputs)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def integers(end, *shape, seed=0):
    return np.random.default_rng([seed, *shape]).integers(0, end, shape)


_NOISE = floats(1_000_003)


def noise(key, shape):
    """Normal numbers that depend on `key` alone, and cost only a copy."""
    start, count = zlib.crc32(key.encode()) % len(_NOISE), int(np.prod(shape))
    ahead = _NOISE[start : start + count]
    return np.concatenate([ahead, np.resize(_NOISE, count - len(ahead))]).reshape(shape)
