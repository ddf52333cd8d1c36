"""Automatic mixed precision: float16 or bfloat16 where that is safe, and float32 elsewhere."""

from dy2st.amp import debugging
from dy2st.amp._casting import (
    auto_cast,
    get_autocast_dtype,
    is_autocast_enabled,
    is_bfloat16_supported,
    is_float16_supported,
)
from dy2st.amp._decorating import decorate
from dy2st.amp._scaler import GradScaler

__all__ = [
    "GradScaler",
    "auto_cast",
    "debugging",
    "decorate",
    "get_autocast_dtype",
    "is_autocast_enabled",
    "is_bfloat16_supported",
    "is_float16_supported",
]
