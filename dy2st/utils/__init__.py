"""Helpers, under the names of `paddle.utils`."""

from dy2st.utils import dlpack

__all__ = ["dlpack"]
