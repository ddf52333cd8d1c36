"""Runs code that was built on guesses about sizes, until a call proves one wrong."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import Any

from dy2st_core.ops.extents import WrongGuess
from dy2st_core.runtime import timeline
from dy2st_core.runtime.calls import BoundCall
from dy2st_core.runtime.executable import Executable


class GuessingExecutable(Executable):
    """`build(guess)` makes the code that takes over from `first`, which is then let go."""

    def __init__(self, first: Executable, build: Callable[[WrongGuess], Executable]) -> None:
        super().__init__(first.program, first.arguments)
        self.current, self.arena_bytes = first, first.arena_bytes
        self._build, self._lock = build, threading.Lock()

    def replace(self, failed: Executable, guess: WrongGuess) -> None:
        with self._lock:
            if self.current is failed:
                self.current = self._build(guess)

    def bind(self, residents: Sequence[Any]) -> BoundCall:
        return _GuessingCall(self, residents)

    def release_memory(self) -> None:
        self.current.release_memory()

    @property
    def source(self) -> str | None:
        return self.current.source

    @property
    def kernels(self) -> list[str]:
        return self.current.kernels


class _GuessingCall(BoundCall):
    def __init__(self, owner: GuessingExecutable, residents: Sequence[Any]) -> None:
        self._owner, self._residents = owner, list(residents)
        self._bound = owner.current, owner.current.bind(residents)

    def rebind(self, index: int, array: Any) -> None:
        self._bound[1].rebind(index, array)
        self._residents[index] = array

    def build_timed(self, recording: timeline.Timeline) -> None:
        self._bound[1].build_timed(recording)

    def __call__(self, *arguments: Any) -> list[Any]:
        executable, run = self._bound
        if executable is self._owner.current:
            try:
                return run(*arguments)
            except WrongGuess as guess:
                self._owner.replace(executable, guess)
        executable = self._owner.current
        self._bound = executable, (run := executable.bind(self._residents))
        return run(*arguments)
