"""Stands in for CuPy's extensions."""

import contextlib

import cupy
import numpy as np


def empty_pinned(shape, dtype=float):
    cupy._streams.forbid("allocation")
    assert not cupy._streams.running, "pinning may wait for the device, whose loop may never end"
    cupy._arrays.events["pinned"] += 1
    return np.empty(shape, dtype)


@contextlib.contextmanager
def errstate(*, linalg=None):
    before, cupy._errors.linalg = cupy._errors.linalg, linalg
    try:
        yield
    finally:
        cupy._errors.linalg = before
