"""The predicates that are known on the path being staged, and the optional values they settle.

Before:  best = x if c else None; y = best + 1 if c else x
After:   y = x + 1 if c else x     # `c` holds in that arm, so `best` needs no check for None
"""

from __future__ import annotations

from typing import Any

from dy2st.jit.state.aliases import Aliases
from dy2st.jit.state.undecided import Conflict, EitherType, OneOf, Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st_core.backward import origin
from dy2st_core.ir import Value, constant_of
from dy2st_core.ops.elementwise import bitwise_and, bitwise_not, bitwise_or


class PathCondition:
    def __init__(self, aliases: Aliases) -> None:
        self._aliases = aliases
        self._known: dict[Value, bool] = {}

    def scope(self) -> replaced:
        """What is assumed within is forgotten on leaving."""
        return replaced((self, "_known", dict(self._known)))

    def known(self, predicate: Value) -> bool | None:
        if (data := constant_of(predicate)) is not None:
            return bool(data)
        predicate = origin(predicate)
        op = getattr(predicate, "producer", None)
        if op is not None and op.primitive is bitwise_not:
            opposite = self.known(op.inputs[0])
            return None if opposite is None else not opposite
        return self._known.get(predicate)

    def assume(self, predicate: Value, holds: bool) -> None:
        predicate = origin(predicate)
        self._known[predicate] = holds
        op = getattr(predicate, "producer", None)
        if op is not None and op.primitive in (bitwise_not, bitwise_and if holds else bitwise_or):
            for operand in op.inputs:
                self.assume(operand, holds != (op.primitive is bitwise_not))

    def settle(self, value: Any) -> Any:
        """A value that has just been loaded. It may still be None-or-something."""
        value = self.in_its_type(value)
        if isinstance(value, (Conflict, StagedList)):
            iter(value)  # raises
        while isinstance(value, Maybe):
            present = self.known(value.present)
            if isinstance(value, Unbound):
                value = self._unwrap(value)
            elif present is None:
                break
            else:
                value = value.item if present else None
        if self._aliases.stale and not isinstance(value, Handle):
            self._aliases.check(value)
        return value

    def fetch(self, value: Any) -> Any:
        """`settle`, for a read whose result may still be a OneOf."""
        if isinstance(value, Unbound) and isinstance(value.item, OneOf):
            if not self.known(value.present):
                value.unwrap()
            value = value.item
        value = self.in_its_type(value)
        return value if isinstance(value, OneOf) else self.settle(value)

    def in_its_type(self, value: Any) -> Any:
        is_first = self.known(value.is_first) if isinstance(value, EitherType) else None
        return value if is_first is None else value.options[not is_first]

    def use(self, value: Any) -> Any:
        """A value that is about to be used in a way that would fail on None."""
        value = self.settle(value)
        return self.use(self._unwrap(value)) if isinstance(value, Maybe) else value

    def _unwrap(self, maybe: Maybe) -> Any:
        if not self.known(maybe.present):
            maybe.unwrap()
            self.assume(maybe.present, True)
        if isinstance(maybe.item, Conflict):
            maybe.item.refuse()
        return maybe.item
