"""Why a compiled function was staged or built, each time, in words."""

from __future__ import annotations

import linecache
from collections import Counter, deque

from dy2st_core.ir import Location, StagingError
from dy2st_core.ir.location import raised_at

MOST_ENTRIES = 200
_MOST_CHARACTERS = 160


class History:
    """It holds only text, so that what writes to it keeps nothing else alive."""

    def __init__(self) -> None:
        self.entries: deque[str] = deque(maxlen=MOST_ENTRIES)
        self.wrongly_guessed: set[str] = set()  # the kinds of build that have
        self._counts: Counter[str] = Counter()

    def note(self, event: str, why: str) -> None:
        self._counts[event] += 1
        self.entries.append(f"{event} {self._counts[event]}: {why}")


def shortened(text: str) -> str:
    line = text.partition("\n")[0]
    return line if len(line) <= _MOST_CHARACTERS else line[: _MOST_CHARACTERS - 3] + "..."


def cited(where: Location | None) -> str:
    if where is None:
        return "an unknown line"
    code = shortened(linecache.getline(where.file, where.line).strip())
    return f"{where} `{code}`" if code else str(where)


def explained(error: Exception) -> str:
    """Where an error arose, and what it says."""
    if isinstance(error, StagingError):
        return f"{cited(error.location)} ({shortened(error.problem)})"
    where = getattr(error, "_dy2st_location", None) or raised_at(error)
    return f"{cited(where)} ({type(error).__name__}: {shortened(str(error))})"
