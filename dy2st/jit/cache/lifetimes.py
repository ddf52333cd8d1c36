"""How long a compiled function keeps a Specialization.

One holds the tensors that it is bound to. If the function held it in turn, a model that was only
passed in would live as long as the function. So such a Specialization belongs to one of the model's
own tensors, and both are collected together.
"""

from __future__ import annotations

import gc
import math
import types
import weakref
from collections.abc import Iterable
from typing import Any

from dy2st.jit.cache.specialization import Specialization
from dy2st.tensor.engine.handle import Cell

_MOST_OBJECTS = 100_000


class Lease:
    """`lease.get()` is the Specialization, or None once it has been collected."""

    def __init__(self, staged: Specialization) -> None:
        self.get = weakref.ref(staged)
        self._held: Specialization | None = staged
        self._release: weakref.finalize[..., Lease] | None = None

    def hand_to(self, cells: Iterable[Cell]) -> None:
        """The Specialization cannot apply again once `cells` are gone."""
        staged = self.get()
        owner = max(cells, key=_weight, default=None)
        if owner is None or staged is None:
            return
        owner._dependents = [*owner._dependents, staged]
        if self._release is not None:
            self._release()
        self._release = weakref.finalize(self, _take_back, weakref.ref(owner), self.get)
        self._release.atexit, self._held = False, None


def _weight(cell: Cell) -> tuple[bool, int]:
    """A model that is being trained is likelier to be dropped than a frozen one beside it."""
    return cell._value.requires_grad, math.prod(size or 0 for size in cell._value.shape)


def refers_to(function: Any, target: object) -> bool:
    """Whether a function's receiver or closure may keep `target` alive. Globals do not count."""
    frontier, seen = [function], {id(function)}
    for thing in frontier:
        if thing is target or len(frontier) > _MOST_OBJECTS:
            return True
        if isinstance(thing, types.FunctionType):
            held = [thing.__closure__, thing.__defaults__, thing.__kwdefaults__]
        else:
            held = (
                [] if isinstance(thing, (type, types.ModuleType, Cell)) else gc.get_referents(thing)
            )
        frontier += [each for each in held if gc.is_tracked(each) and id(each) not in seen]
        seen.update(map(id, held))
    return False


def _take_back(owner: weakref.ref[Cell], staged: weakref.ref[Specialization]) -> None:
    if (cell := owner()) is not None and (held := staged()) is not None:
        kept = list(cell._dependents)
        kept.remove(held)
        cell._dependents = kept
