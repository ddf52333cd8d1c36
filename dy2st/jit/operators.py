"""Where a stager takes over the operators that converted code calls."""

from dy2st_core.converted.operators import Stager, active

__all__ = ["Stager", "active"]
