"""Comparing a result with the recorded one, both as `harness.snapshot` gives them."""

from __future__ import annotations

from typing import Any

import numpy as np

Tolerance = tuple[float, float]  # relative and absolute
USUAL, OF_FLOAT64 = (2e-4, 2e-5), (1e-8, 1e-10)
# One call gathers little rounding. But Paddle keeps options as float32, also for float64 tensors.
OF_ONE_CALL = (2e-5, 1e-6)


def difference(
    got: Any, want: Any, where: str = "result", tolerance: Tolerance | None = None
) -> str | None:
    """Describe the first place at which two snapshots differ."""
    if _is_numeric(got) and _is_numeric(want):
        if isinstance(got, dict) and isinstance(want, dict) and got["dtype"] != want["dtype"]:
            return f"{where}: dtype {got['dtype']}, expected {want['dtype']}"
        a, b = _as_array(got), _as_array(want)
        if a.shape != b.shape:
            return f"{where}: shape {a.shape}, expected {b.shape}"
        if a.dtype.kind in "bi" and b.dtype.kind in "bi":
            same = np.array_equal(a, b)
        else:
            is_double = isinstance(want, dict) and want["dtype"] == "float64"
            limits = tolerance or (OF_FLOAT64 if is_double else USUAL)
            same = np.allclose(a, b, *limits, equal_nan=True)
        return None if same else f"{where}: {a.ravel()[:6]}, expected {b.ravel()[:6]}"
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        pairs = [(got[key], want[key], f"{where}.{key}") for key in want]
    elif isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        pairs = [(a, b, f"{where}[{i}]") for i, (a, b) in enumerate(zip(got, want, strict=True))]
    else:
        return None if got == want else f"{where}: {str(got)[:70]}, expected {str(want)[:70]}"
    return next(filter(None, (difference(*pair, tolerance) for pair in pairs)), None)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"dtype", "shape", "data"}
    return isinstance(value, (int, float))


def _as_array(value: Any) -> np.ndarray:
    return np.reshape(value["data"], value["shape"]) if isinstance(value, dict) else np.array(value)
