"""Sharing memory with other array libraries."""

from dy2st.tensor import from_dlpack, to_dlpack

__all__ = ["from_dlpack", "to_dlpack"]
