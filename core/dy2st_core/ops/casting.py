"""What a float becomes as an integer, which C leaves open and NumPy leaves to the processor.

The rule is that of x86-64, where most of Paddle's results come from. The float is truncated to an
int32, or to an int64 if the target needs one. NaN and what does not fit there become its least
value. A narrower target then keeps the low bits.
"""

from __future__ import annotations

import functools
import platform
from typing import Any

import numpy as np

from dy2st_core.ir.dtypes import FLOAT32, INT64, DType, computed_in, is_float, is_half, is_int

_PROCESSOR_FOLLOWS_THE_RULE = platform.machine() == "x86_64"


@functools.cache
def truncated_type(source: DType, target: DType) -> DType | None:
    """The integer type that a cast passes through, if it is from a float to an integer."""
    if not is_float(source) or not is_int(target):
        return None
    return np.dtype("int32") if np.can_cast(target, np.int32) else INT64


def cast_kernel(xp: Any, x: Any, dtype: DType) -> Any:
    """`x` as `dtype`."""
    whole = truncated_type(x.dtype, dtype)
    if whole is None:
        # Libraries differ in whether they round once or twice on the way to a half float.
        return (x.astype(FLOAT32, copy=False) if is_half(dtype) else x).astype(dtype)
    x = x.astype(computed_in(x.dtype), copy=False)
    if xp is not np or not _PROCESSOR_FOLLOWS_THE_RULE:
        least = float(np.iinfo(whole).min)
        x = xp.where(xp.abs(x) < -least, x, least)
    return x.astype(whole).astype(dtype, copy=False)
