"""Switching mixed precision on and off. `tensor/engine/autocast.py` makes the casts."""

from __future__ import annotations

from collections.abc import Iterable

from dy2st.autograd.modes import Mode
from dy2st.tensor.engine.autocast import policy_of
from dy2st.tensor.engine.dtypes import DTypeLike, as_dtype
from dy2st_core.ir import context
from dy2st_core.ir.dtypes import DType, is_half


def auto_cast(
    enable: bool = True,
    custom_white_list: Iterable[str] | None = None,
    custom_black_list: Iterable[str] | None = None,
    level: str = "O1",
    dtype: DTypeLike = "float16",
    use_promote: bool = True,
) -> Mode:
    """Cast the arguments of ops, in a `with` block or a decorated function, in this thread.

    Ops on the white list run in `dtype`, and those on the black list in float32; "O2" has a shorter
    one than "O1". The custom lists move ops, by a function's name or by that of Paddle's op. Other
    ops run in their arguments' widest dtype; but at "OD" in float32, and at "O2" without
    `use_promote` in `dtype`. "O0", or `enable=False`, switches casting off.
    """
    level = checked_level(level)
    white, black = _names(custom_white_list), _names(custom_black_list)
    if white & black:
        raise ValueError(f"{sorted(white & black)} cannot be on both of the custom lists.")
    if not enable or level == "O0":
        return Mode(None, "autocast")
    promotes = bool(use_promote) or level != "O2"
    return Mode(policy_of(level, half_dtype(dtype), white, black, promotes), "autocast")


def checked_level(level: str) -> str:
    if not isinstance(level, str) or level.upper() not in ("O0", "OD", "O1", "O2"):
        raise ValueError(f"level must be 'O0', 'OD', 'O1' or 'O2', not {level!r}.")
    return level.upper()


def half_dtype(dtype: DTypeLike) -> DType:
    try:
        if is_half(found := as_dtype(dtype.lower() if isinstance(dtype, str) else dtype)):
            return found
    except TypeError:
        pass
    raise ValueError(f"The dtype of mixed precision is 'float16' or 'bfloat16', not {dtype!r}.")


def _names(given: Iterable[str] | None) -> frozenset[str]:
    names = frozenset(given or ())
    if isinstance(given, str) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"A custom list holds names of ops, as in ['softmax'], not {given!r}.")
    return names


def is_autocast_enabled(device_type: object = None) -> bool:
    """Return whether `auto_cast` is in effect, which it is on all devices alike."""
    return context.autocast is not None


def get_autocast_dtype(device_type: object = None) -> str:
    """Return the name of the dtype of the `auto_cast` in effect; with none, "float16"."""
    return "float16" if context.autocast is None else str(context.autocast.dtype.name)


def is_float16_supported(device: object = None) -> bool:
    """Return True: every device can store float16, and compute with it in float32."""
    return True


def is_bfloat16_supported(device: object = None) -> bool:
    """Return True: every device can store bfloat16, and compute with it in float32."""
    return True
