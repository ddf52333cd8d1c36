"""Compiling eager code: `to_static`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from dy2st_core.ir import StagingError as StagingError

if TYPE_CHECKING:
    from dy2st.jit.cache.restaging import RestagingWarning as RestagingWarning
    from dy2st.jit.decorators import enable_to_static as enable_to_static
    from dy2st.jit.decorators import not_to_static as not_to_static
    from dy2st.jit.decorators import to_static as to_static
    from dy2st.jit.function import FallbackWarning as FallbackWarning
    from dy2st.jit.function import StaticFunction as StaticFunction
    from dy2st.jit.policy import ignore_module as ignore_module
    from dy2st.jit.saved.loading import TranslatedLayer as TranslatedLayer
    from dy2st.jit.saved.loading import load as load
    from dy2st.jit.saved.saving import save as save
    from dy2st.tools.verification import VerificationError as VerificationError
    from dy2st.tools.verification import verify as verify


# Loaded on first use, since they bring in the whole compiler.
_MODULES = {
    **dict.fromkeys(("enable_to_static", "not_to_static", "to_static"), "jit.decorators"),
    **dict.fromkeys(("FallbackWarning", "StaticFunction"), "jit.function"),
    "ignore_module": "jit.policy",
    "RestagingWarning": "jit.cache.restaging",
    **dict.fromkeys(("TranslatedLayer", "load"), "jit.saved.loading"),
    "save": "jit.saved.saving",
    **dict.fromkeys(("VerificationError", "verify"), "tools.verification"),
}


if not TYPE_CHECKING:
    __all__ = sorted(["StagingError", *_MODULES])

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"dy2st.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
