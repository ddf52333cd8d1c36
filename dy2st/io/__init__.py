"""Data sets, samplers, and the loader that makes batches of tensors from them."""

from typing import TYPE_CHECKING

from dy2st.io._datasets import *  # noqa: F403
from dy2st.io._loader import DataLoader as DataLoader
from dy2st.io._loader import default_collate_fn as default_collate_fn
from dy2st.io._samplers import *  # noqa: F403
from dy2st.io._workers import get_worker_info as get_worker_info

if not TYPE_CHECKING:  # a checker would take this for an empty list
    __all__ = sorted(name for name, member in globals().items() if callable(member))
