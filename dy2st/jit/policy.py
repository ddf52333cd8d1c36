"""Which modules are converted when staged code calls into them, and which run as they are."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from types import ModuleType

from dy2st_core.ir.location import is_library

# The first row that names a module, or a package around it, decides. A converted module is treated
# like the user's code: its `if` may test a tensor, and its objects' attributes are guarded.
_CONVERTED = (
    # CTC's loop runs to a length that is a tensor.
    ("dy2st.nn.functional._ctc_forward", True),
    # So do those of suppression and of pooling over regions.
    ("dy2st.vision.ops._loops", True),
    # Other functions' loops and branches on sizes.
    ("dy2st.tensor.engine._flow", True),
    # These are functions of tensors alone, which stage faster unconverted.
    ("dy2st.nn.functional", False),
    ("dy2st.nn.initializer", False),
    ("dy2st.optimizer._update", False),
    # These branch on tensors, keep state or call back.
    ("dy2st.amp._scaler", True),
    ("dy2st.nn", True),
    ("dy2st.optimizer", True),
    ("dy2st.distribution", True),
    ("dy2st.metric", True),
    ("dy2st.utils._helpers", True),
    ("dy2st.compat._fused_layers", True),
    ("dy2st.compat._fleet_layers", True),
    ("dy2st.compat._internals", True),
    ("dy2st.compat._text", True),
    ("dy2st.regularizer", True),
    ("dy2st.vision.models", True),
    ("dy2st.vision.ops.layers", True),
    ("dy2st.vision.transforms.transforms", True),
    ("dy2st.jit.semantics.polyfills", True),
    ("dy2st.static._statements", True),
    ("contextlib", True),
)
_ignored: list[tuple[str, bool]] = []


@functools.cache
def is_converted(module: str | None) -> bool:
    """Whether a module's functions are converted. Unless listed, only the user's are."""
    for name, verdict in (*_CONVERTED, *_ignored):
        if f"{module}.".startswith(f"{name}."):
            return verdict
    package = str(module).partition(".")[0]
    return not is_library(package, getattr(sys.modules.get(package), "__file__", None))


def ignore_module(modules: Sequence[ModuleType]) -> None:
    """Leave these modules unconverted, as `not_to_static` leaves a function."""
    if not all(isinstance(module, ModuleType) for module in modules):
        raise TypeError(f"ignore_module takes a list of modules, not {modules!r}.")
    _ignored.extend((module.__name__, False) for module in modules)
    is_converted.cache_clear()


def is_user_class(kind: type) -> bool:
    return is_converted(kind.__module__)
