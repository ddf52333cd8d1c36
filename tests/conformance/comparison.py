"""Comparing a result with the recorded one, both as `harness.snapshot` gives them."""

from __future__ import annotations

from typing import Any

import numpy as np


def difference(got: Any, want: Any, where: str = "result") -> str | None:
    """Describe the first place at which two snapshots differ."""
    if _is_numeric(got) and _is_numeric(want):
        if isinstance(got, dict) and isinstance(want, dict) and got["dtype"] != want["dtype"]:
            return f"{where}: dtype {got['dtype']}, expected {want['dtype']}"
        a, b = _as_array(got), _as_array(want)
        if a.shape != b.shape:
            return f"{where}: shape {a.shape}, expected {b.shape}"
        if a.dtype.kind in "bi" and b.dtype.kind in "bi":
            same = np.array_equal(a, b)
        elif isinstance(want, dict) and want["dtype"] == "float64":
            same = np.allclose(a, b, rtol=1e-8, atol=1e-10, equal_nan=True)
        else:
            same = np.allclose(a, b, rtol=2e-4, atol=2e-5, equal_nan=True)
        return None if same else f"{where}: {a.ravel()[:6]}, expected {b.ravel()[:6]}"
    if isinstance(got, dict) and isinstance(want, dict) and got.keys() == want.keys():
        pairs = [(got[key], want[key], f"{where}.{key}") for key in want]
    elif isinstance(got, list) and isinstance(want, list) and len(got) == len(want):
        pairs = [(a, b, f"{where}[{i}]") for i, (a, b) in enumerate(zip(got, want, strict=True))]
    else:
        return None if got == want else f"{where}: {str(got)[:70]}, expected {str(want)[:70]}"
    return next(filter(None, (difference(*pair) for pair in pairs)), None)


def _is_numeric(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == {"dtype", "shape", "data"}
    return isinstance(value, (int, float))


def _as_array(value: Any) -> np.ndarray:
    return np.reshape(value["data"], value["shape"]) if isinstance(value, dict) else np.array(value)
