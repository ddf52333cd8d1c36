"""Paddle's switches for its own passes."""


class BuildStrategy:
    """Takes any attribute, and `to_static` ignores them all: dy2st always runs its own passes."""
