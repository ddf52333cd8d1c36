"""Paddle's global flags, of which dy2st has those of the tensor checker."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any

from dy2st.tensor.engine.checking import Checker, set_checker
from dy2st_core.ir import context

_CHECK, _LEVEL = "FLAGS_check_nan_inf", "FLAGS_check_nan_inf_level"
_SPELLINGS = {"0": 0, "1": 1, "false": 0, "true": 1}

_level = 0  # it outlasts the checker


def _known(name: str) -> str:
    if name not in (_CHECK, _LEVEL):
        raise ValueError(f"dy2st has no flag {name!r}, only {_CHECK} and {_LEVEL}.")
    return name


def _bit(name: str, value: object) -> int:
    if (bit := _SPELLINGS.get(str(value).strip().lower())) is None:
        raise ValueError(f"{name} is {value!r}, but must be 0 or 1.")
    return bit


def set_flags(flags: Mapping[str, Any]) -> None:
    """Set flags by name. Environment variables of the same names set them at import.

    With `FLAGS_check_nan_inf`, the first op to make a NaN or an infinity raises. With
    `FLAGS_check_nan_inf_level` at 1, each such op is printed instead.
    """
    global _level
    if not isinstance(flags, Mapping):
        raise TypeError(f"set_flags takes a dict, not {type(flags).__name__}.")
    given = {name: _bit(_known(name), value) for name, value in flags.items()}
    now = get_flags([_CHECK, _LEVEL]) | given
    if given:
        set_checker(Checker(raises=not now[_LEVEL]) if now[_CHECK] else None)
        _level = now[_LEVEL]


def get_flags(flags: str | Iterable[str]) -> dict[str, Any]:
    """Return the values of one flag or of several, by name."""
    checker = context.watcher
    level = int(not checker.raises) if isinstance(checker, Checker) else _level
    values = {_CHECK: checker is not None, _LEVEL: level}
    return {name: values[_known(name)] for name in ([flags] if isinstance(flags, str) else flags)}


set_flags({name: os.environ[name] for name in (_CHECK, _LEVEL) if os.environ.get(name)})
