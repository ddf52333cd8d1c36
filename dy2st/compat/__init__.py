"""Running code that was written for Paddle, with no edit."""

from __future__ import annotations

import sys
from pathlib import Path

from dy2st.compat._importing import Finder, StandIn
from dy2st.compat._members import add_to_tensor

__all__ = ["install"]

# A folder with a `paddle.py` that calls `install`, for the Pythons that this one starts.
SEARCH_PATH = str(Path(__file__).with_name("_path"))


def install() -> None:
    """Make `import paddle` give dy2st, here and in the children that `multiprocessing` starts.

    Call it before anything imports Paddle. Calling it again does nothing.
    """
    if not isinstance(sys.modules.get("paddle"), StandIn | None):
        raise RuntimeError(
            "Paddle itself has been imported already, and its tensors do not mix with dy2st's. "
            "Call dy2st.compat.install() before the first `import paddle`, or use `dy2st run`."
        )
    if not any(isinstance(finder, Finder) for finder in sys.meta_path):
        sys.meta_path.insert(0, Finder())
        add_to_tensor()
    if SEARCH_PATH not in sys.path:
        sys.path.insert(0, SEARCH_PATH)
