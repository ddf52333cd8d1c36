"""What to do about a function that is staged again and again: make inputs of what changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from typing import TypeVar

from dy2st.jit.cache.specialization import Specialization

_Staged = TypeVar("_Staged")
_STAGINGS_TO_WARN_AT = 8
# How often a value may change before it is an input. An int often chooses what is staged.
_CHANGES_ALLOWED = 1
_INT_CHANGES_ALLOWED = 3


class RestagingWarning(UserWarning):
    """A function keeps being staged again."""


class RestagingPolicy:
    """Values go by their paths, such as `self.scale`, which are also the reasons for a miss."""

    def __init__(self) -> None:
        self._changes: Counter[str] = Counter()
        self.varying: set[str] = set()
        self._constant: set[str] = set()  # these vary, but Python needs their values

    def inputs(self) -> set[str]:
        """The Python numbers that the next staging should take as inputs."""
        return self.varying - self._constant

    def changed(self) -> Collection[str]:
        """All that has caused a miss."""
        return self._changes.keys()

    def note_miss(self, reason: str, nearest: Specialization) -> bool:
        """Whether it is time to warn that `reason` keeps changing."""
        self._changes[reason] += 1
        allowed = _INT_CHANGES_ALLOWED if reason in nearest.int_paths else _CHANGES_ALLOWED
        if reason in nearest.written_paths or self._changes[reason] > allowed:
            self.varying.add(reason)
        return self._changes[reason] == _STAGINGS_TO_WARN_AT

    def stage(self, with_inputs: Callable[[set[str]], _Staged]) -> _Staged:
        """Try all of `inputs`, then all but each one, and then none."""
        suspects = self.inputs()
        attempts = [suspects, *(suspects - {path} for path in sorted(suspects))]
        for varying in filter(None, attempts):
            try:
                staged = with_inputs(varying)
            except Exception:  # the function may need one of them as a Python number
                continue
            self._constant |= suspects - varying
            return staged
        staged = with_inputs(set())
        self._constant |= suspects
        return staged
