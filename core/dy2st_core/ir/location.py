"""Where in the user's code something happened, and errors that say so."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from types import FrameType, TracebackType
from typing import NamedTuple, TypeVar

from dy2st_core.ir.context import context

_Error = TypeVar("_Error", bound=BaseException)
_own_modules: dict[int, object] = {}  # their globals, by id


class Location(NamedTuple):
    file: str
    line: int
    function: str

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def excerpt(self) -> str:
        """The location as a traceback shows it."""
        heading = f'  File "{self.file}", line {self.line}, in {self.function}'
        text = linecache.getline(self.file, self.line).strip()
        return f"{heading}\n    {text}" if text else heading


def is_own_module(module: str | None) -> bool:
    return str(module).partition(".")[0] in ("dy2st", "dy2st_core")


@functools.lru_cache(4096)
def is_library(module: str, file: str | None) -> bool:
    """Whether a module is of dy2st, NumPy, SciPy or the standard library, so not the user's."""
    package = module.partition(".")[0]
    if is_own_module(package) or package in ("numpy", "scipy"):
        return True
    # A user's module may share a name with a standard one, so the folder decides.
    standard = file is None or file.startswith(("<frozen", os.path.dirname(os.__file__)))
    return package in sys.stdlib_module_names and standard


def is_user_frame(frame: FrameType) -> bool:
    return not is_library(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def location_of(frame: FrameType, line: int | None = None) -> Location:
    return _location(frame.f_code.co_filename, line or frame.f_lineno, frame.f_code.co_qualname)


@functools.lru_cache(4096)
def _location(file: str, line: int, qualified_name: str) -> Location:
    # An arm or a loop body is a generated function; the user knows only the one around it.
    names = qualified_name.split(".")
    own = [name for name in names if name != "<locals>" and not name.startswith("_jst")]
    return Location(file, line, (own or names)[-1])


def user_location() -> Location | None:
    """The innermost line of the user's code that is running."""
    frame: FrameType | None = sys._getframe(1)
    # Every staged op asks, through dozens of frames, nearly all of them the compiler's.
    while frame is not None:
        if (module := id(frame.f_globals)) not in _own_modules:
            if is_user_frame(frame):
                return location_of(frame)
            if is_own_module(frame.f_globals.get("__name__")):
                _own_modules[module] = frame.f_globals
        frame = frame.f_back
    return None


def raised_at(error: BaseException) -> Location | None:
    """The innermost line of the user's code through which `error` has passed."""
    found, entry = None, error.__traceback__
    while entry is not None:
        if is_user_frame(entry.tb_frame):
            found = location_of(entry.tb_frame, entry.tb_lineno)
        entry = entry.tb_next
    return found


def locate(error: _Error, location: Location | None) -> _Error:
    """Make the traceback of a run-time failure end at the line that staged the failing op."""
    if location is None or hasattr(error, "_dy2st_location"):
        return error
    error._dy2st_location = location  # type: ignore[attr-defined]
    code = compile("frame = getframe()", location.file, "exec").replace(
        co_name=location.function, co_firstlineno=location.line
    )
    scope = {"getframe": sys._getframe, "__name__": "<staged>"}
    exec(code, scope)  # only a frame can put a line into a traceback
    frame: FrameType = scope.pop("frame")  # type: ignore[assignment]
    return error.with_traceback(TracebackType(None, frame, -1, location.line))


class StagingError(RuntimeError):
    """Code that cannot become a static Program. Says where, why and what to change."""

    def __init__(self, problem: str, advice: str = "", location: Location | None = None) -> None:
        self.problem, self.advice = problem, advice
        self.location = location or user_location()
        where = "" if self.location is None else self.location.excerpt()
        super().__init__("\n".join(part for part in (problem, where, advice) if part))
        if context.refusals is not None:
            context.refusals.append(self)

    def __reduce__(self) -> tuple[type[StagingError], tuple[str, str, Location | None]]:
        return type(self), (self.problem, self.advice, self.location)
