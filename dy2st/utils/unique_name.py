"""The numbers in the names of layers and parameters, as in `linear_0.w_0`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from dy2st.nn import parameters

__all__ = ["generate", "guard"]


def generate(key: str) -> str:
    """Return `key_0`, then `key_1`, and so on."""
    return parameters.unique_name(key)


@contextlib.contextmanager
def guard() -> Iterator[None]:
    """Count from 0 within this, and afterwards go on from where the count was."""
    before = parameters._uses.copy()
    parameters._uses.clear()
    try:
        yield
    finally:
        parameters._uses.clear()
        parameters._uses.update(before)
