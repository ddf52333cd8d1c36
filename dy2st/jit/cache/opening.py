"""Opens the sizes that change from call to call, as an InputSpec would, where the function allows.

    f(float32[8, 20])   is staged for [8, 20]
    f(float32[8, 31])   is staged for [8, 31], which shows what has changed, and then for [8, ?]
    f(float32[5, 12])   is staged for [?, ?], with every other dim that may yet change

The staging on fixed sizes comes first. It raises the user's own errors, and it stands if the
function cannot be staged on open ones.
"""

from __future__ import annotations

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from dy2st.jit.cache.history import explained
from dy2st.jit.cache.sizes_seen import SizeName, SizesSeen
from dy2st.jit.cache.specialization import Specialization

_MOST_NAMES = 20_000
_MOST_GROUPS = 4


class _Known(NamedTuple):
    """What earlier stagings have shown of one size."""

    owner: Callable[[], Any]
    value: int
    change: tuple[int, int] | None = None  # its first. Sizes that changed alike are likely one.
    fixed_by: str | None = None  # why it cannot be open


class SizePolicy:
    def __init__(self) -> None:
        self._known: dict[SizeName, _Known] = {}

    def copy(self) -> SizePolicy:
        twin = copy.copy(self)
        twin._known = dict(self._known)
        return twin

    def learn(self, seen: SizesSeen) -> bool:
        """Whether a size has changed that never had."""
        is_new = False
        for name, value in seen.values.items():
            known = self._known.pop(name, None)
            if known is None or known.owner() is None:
                known = _Known(_weakly(seen.owners[name.owner]), value)
            elif known.change is None and known.value != value:
                known, is_new = known._replace(change=(known.value, value)), True
            self._known[name], seen.earlier[name] = known, known.value
        for name in list(self._known)[: -max(_MOST_NAMES, len(seen.values))]:
            del self._known[name]
        return is_new

    def fix(self, names: Collection[SizeName], why: str) -> None:
        for name in self._known.keys() & names:
            self._known[name] = self._known[name]._replace(fixed_by=why)

    def obstacles(self, seen: SizesSeen) -> dict[str, list[SizeName]]:
        """The sizes that change and yet stay fixed, by the reason."""
        found = defaultdict(list)
        for name in seen.values:
            if (known := self._known[name]).change and known.fixed_by:
                found[known.fixed_by].append(name)
        return found

    def stage(
        self,
        seen: SizesSeen,
        attempt: Callable[[list[SizeName]], Specialization],
        boldly: bool = False,
        but_for: Collection[int] = (),
    ) -> Specialization | None:
        """The function on as many open sizes as it allows, if any. Sizes `but_for` stay fixed.

        `boldly` also opens the dims that have yet to change, so that this build is the last.
        """
        free = [
            name
            for name, value in seen.values.items()
            if self._known[name].fixed_by is None and value not in but_for
        ]
        changed = [name for name in free if self._known[name].change]
        likely = {*changed, *seen.likely_to_vary(changed)} if boldly and changed else set(changed)
        wider = [[name for name in free if name in likely]] if len(likely) > len(changed) else []
        failures: list[tuple[list[SizeName], str]] = []
        staged, names = None, changed
        for names in (*wider, *self._choices(changed)):
            try:
                staged = attempt(names)
                break
            except Exception as error:
                failures.append((names, f"because of {explained(error)}"))
        for tried, why in failures:  # the narrowest attempt is the best witness
            self.fix({*tried}.intersection(changed).difference(names if staged else ()), why)
        if staged is not None and not staged.variants.has_run_time_sizes:
            self.fix(names, "")  # these are ints, and no sizes: the restaging policy has them
            return None
        return staged

    def _choices(self, changed: list[SizeName]) -> Iterator[list[SizeName]]:
        """All of them; then all but one group that changed alike; then one group alone."""
        groups = defaultdict(list)
        for name in changed:
            groups[self._known[name].change].append(name)
        some = list(groups.values())[-_MOST_GROUPS:]
        if changed:
            yield changed
        if len(groups) > 1:
            yield from ([name for name in changed if name not in group] for group in some)
        if len(groups) > 2:
            yield from some


def _weakly(owner: Any) -> Callable[[], Any]:
    """It gives None once the owner's id may have gone to another object."""
    try:
        return weakref.ref(owner)
    except TypeError:
        return object
