"""Tells from Python's stack which of the user's calls an op belongs to, and when that returns.

So no public function needs a wrapper for the tensor checker, which would cost time when it is off.
"""

from __future__ import annotations

import enum
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from dy2st_core.ir.location import is_library


class _Role(enum.Enum):
    USER = enum.auto()
    OP = enum.auto()  # to the user, a call of it is one op
    UPDATE = enum.auto()
    PLUMBING = enum.auto()


_PLUMBING = """
    _nested autograd cli hapi io jit nn._fields nn._replicated nn.layer static tensor.engine tools
"""
# The first row that names a module, or a package around it, decides.
_ROLES = (
    ("dy2st.tensor.engine.named_calls", _Role.OP),
    ("dy2st.tensor.engine.autocast", _Role.OP),
    ("dy2st.jit.saved.reading", _Role.OP),
    ("dy2st.optimizer", _Role.UPDATE),
    ("dy2st.amp", _Role.UPDATE),
    *((f"dy2st.{name}", _Role.PLUMBING) for name in _PLUMBING.split()),
    ("dy2st", _Role.OP),
)

# The functions behind Tensor's operators, by the names that users know.
_OPERATORS = {
    "plus": "add",
    "minus": "subtract",
    "times": "multiply",
    "over": "divide",
    "power": "pow",
    "matrix_product": "matmul",
}


@functools.lru_cache(4096)
def _role_in(module: str, file: str) -> _Role:
    if not is_library(module, file):
        return _Role.USER
    found = (role for name, role in _ROLES if f"{module}.".startswith(f"{name}."))
    return next(found, _Role.PLUMBING)


def _role(frame: FrameType) -> _Role:
    return _role_in(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def call_frames(known: FrameType | None) -> list[FrameType] | None:
    """The frames of the user's innermost call, outermost first; None if `known` is among them."""
    frames, frame = [], sys._getframe(1).f_back
    while frame is not None and (role := _role(frame)) is not _Role.USER:
        if frame is known:
            return None
        frames += [] if role is _Role.PLUMBING else [frame]
        frame = frame.f_back
    return frames[::-1]


def is_update(frame: FrameType) -> bool:
    return _role(frame) is _Role.UPDATE


def public_name(frames: list[FrameType]) -> str | None:
    """That of the function called, which may lie below operators, or be what a wrapper holds."""
    functions = (frame.f_locals.get("function") or frame.f_code for frame in frames)
    names = (getattr(f, "co_qualname", None) or getattr(f, "__qualname__", "_") for f in functions)
    public = (name for name in names if "<" not in name and name.rpartition(".")[2][0] != "_")
    return next((_OPERATORS.get(name, name) for name in public), None)


class Returns:
    """Runs a function on the result of a frame, through this thread's profiler.

    An exception that it raises comes out of the frame's call. Any other profiler waits meanwhile.
    """

    def __init__(self) -> None:
        self._awaited: dict[FrameType, Callable[[Any], None]] = {}
        self._other: Any = None

    @property
    def is_listening(self) -> bool:
        """Python drops a profiler that raises, even by an interrupt."""
        return sys.getprofile() == self._event

    def await_(self, frame: FrameType, then: Callable[[Any], None]) -> None:
        if not self.is_listening:
            self._awaited, self._other = {}, sys.getprofile()
            sys.setprofile(self._event)
        self._awaited[frame] = then

    def _event(self, frame: FrameType, event: str, result: Any) -> None:
        if event == "return" and (then := self._awaited.pop(frame, None)):
            if not self._awaited and hasattr(self._other, "enable"):  # cProfile's is no function
                self._other.enable()
            elif not self._awaited:
                sys.setprofile(self._other)
            then(result)
