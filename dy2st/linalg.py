"""Linear algebra, under the names of `paddle.linalg`."""

from dy2st.tensor import namespace as _namespace

globals().update(_functions := _namespace.gathered(_namespace.LINALG))

__all__ = sorted(_functions)
