"""Hooks that a call registers on a tensor from outside, such as an argument or a parameter.

They outlast the call, so they are registered after each run, as its other writes are made.
"""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, NamedTuple

from dy2st.jit.state.guards import Guards
from dy2st.jit.state.journal import Journal
from dy2st.jit.state.kinds import is_constant, wrapped_by
from dy2st.jit.state.places import Closure
from dy2st.jit.state.text import is_staged_text
from dy2st.tensor.engine.handle import Handle
from dy2st_core.ir import Location, StagingError


class OutsideHook(NamedTuple):
    tensor: Handle
    hook: Callable[..., Any]
    location: Location | None

    def refuse(self, because: str) -> StagingError:
        return StagingError(
            f"A hook is registered on a tensor from outside the compiled function, {because}.",
            "Register it before the call, or on a tensor that is computed from this one.",
            self.location,
        )

    def require_lasting(self, journal: Journal, guards: Guards) -> None:
        """Each run registers this very function, so it may hold nothing that differs among runs."""
        held: list[Any] = [self.hook]
        for thing in held:
            if journal.is_outside(thing):
                guards.pin(thing)
                continue
            if isinstance(thing, types.FunctionType):
                cells = (cell for cell in thing.__closure__ or () if journal.knows(cell))
                parts = [*(Closure(cell).get() for cell in cells), *(thing.__defaults__ or ())]
            elif is_staged_text(thing) or not ((parts := wrapped_by(thing)) or is_constant(thing)):
                raise self.refuse("and uses a value of this call")
            held += [part for part in parts if not any(part is each for each in held)]
