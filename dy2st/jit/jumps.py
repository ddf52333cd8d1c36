"""The jumps that converted blocks return."""

from dy2st_core.converted.jumps import BREAK, CONTINUE, Return

__all__ = ["BREAK", "CONTINUE", "Return"]
