"""How tensors are shown."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir.dtypes import is_bfloat16

FUNCTIONS = "set_printoptions"

_INDENT = " " * len("Tensor(")
_options: dict[str, Any] = {
    "precision": 8,
    "threshold": 1000,
    "edgeitems": 3,
    "sci_mode": False,
    "linewidth": 80,
}


def set_printoptions(
    precision: int | None = None,
    threshold: int | None = None,
    edgeitems: int | None = None,
    sci_mode: bool | None = None,
    linewidth: int | None = None,
) -> None:
    """Set how tensors print. One with over `threshold` elements shows `edgeitems` at each end."""
    given = zip(_options, (precision, threshold, edgeitems, sci_mode, linewidth), strict=True)
    changed = {name: value for name, value in given if value is not None}
    for name, value in changed.items():
        if not isinstance(value, int) or value < 0:
            raise TypeError(f"{name} must be a non-negative integer, not {value!r}.")
    _options.update(changed)


def describe(array: NDArray[Any], details: str) -> str:
    # NumPy's options are for its own floats, and would not reach bfloat16.
    shown = array.astype(np.float32) if is_bfloat16(array.dtype) else array
    scientific = f"{{:.{_options['precision']}e}}".format
    formats: Any = {"float_kind": scientific, "complex_kind": scientific}
    values = np.array2string(
        shown,
        max_line_width=_options["linewidth"],
        precision=_options["precision"],
        suppress_small=False,
        separator=", ",
        prefix=_INDENT,
        formatter=formats if _options["sci_mode"] else None,
        threshold=_options["threshold"],
        edgeitems=_options["edgeitems"],
    )
    return f"Tensor(shape={list(array.shape)}, dtype={array.dtype}, {details},\n{_INDENT}{values})"
