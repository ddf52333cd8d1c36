"""The status that `sys.exit` is ending the process with, which Python hides from exit handlers."""

from __future__ import annotations

import functools
import sys
import threading
from typing import Any, NoReturn

_statuses: list[Any] = []


class _Exit(SystemExit):
    """Notices when the interpreter itself asks for its code, and so that nothing caught it."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        if name == "code" and sys._getframe().f_back is None:
            _statuses.append(value)
        return value


def observe() -> None:
    """Wrap `sys.exit`, so that `failure` can tell."""
    original = sys.exit

    @functools.wraps(original)
    def exit(status: Any = None, /) -> NoReturn:
        if status and threading.current_thread() is threading.main_thread():
            raise _Exit(status)
        original(status)

    sys.exit = exit


def failure() -> str | None:
    """The call by which the process is exiting, if that reports a failure."""
    return f"sys.exit({_statuses[-1]!r})" if _statuses and _statuses[-1] else None
