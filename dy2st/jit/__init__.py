"""Compiling eager code: `to_static`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from dy2st_core.ir import StagingError

if TYPE_CHECKING:
    from dy2st.jit.cache.restaging import RestagingWarning
    from dy2st.jit.decorators import enable_to_static, not_to_static, to_static
    from dy2st.jit.function import FallbackWarning, StaticFunction
    from dy2st.jit.saved.loading import TranslatedLayer, load
    from dy2st.jit.saved.saving import save
    from dy2st.tools.verification import VerificationError, verify

__all__ = [
    "FallbackWarning",
    "RestagingWarning",
    "StagingError",
    "StaticFunction",
    "TranslatedLayer",
    "VerificationError",
    "enable_to_static",
    "load",
    "not_to_static",
    "save",
    "to_static",
    "verify",
]

# Loaded on first use: a converted file needs only `operators`, and must not need gast.
_MODULES = {
    **dict.fromkeys(("enable_to_static", "not_to_static", "to_static"), "jit.decorators"),
    **dict.fromkeys(("FallbackWarning", "StaticFunction"), "jit.function"),
    "RestagingWarning": "jit.cache.restaging",
    **dict.fromkeys(("TranslatedLayer", "load"), "jit.saved.loading"),
    "save": "jit.saved.saving",
    **dict.fromkeys(("VerificationError", "verify"), "tools.verification"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"dy2st.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
