"""What staging hands to tensor functions for an optional value or a list that the run decides."""

from __future__ import annotations

from typing import Any, NoReturn

from dy2st.tensor.engine.number import require
from dy2st_core.ir import StagingError, Value


class Maybe:
    """`item` where `present` holds, and None where it does not, as for an unreached gradient."""

    __slots__ = ("item", "present")

    def __init__(self, present: Value, item: Any) -> None:
        self.present, self.item = present, item

    def unwrap(self) -> Any:
        """The item, for a use that would fail on None."""
        require(self.present, TypeError, "this value is None on the path that the run took")
        return self.item

    def _refuse(self, *_: object) -> NoReturn:
        raise StagingError(
            "Whether this value is None is decided at run time, but Python needs to know here.",
            "Test it with `is None` in the compiled function.",
        )

    # Code that is not converted may be handed one inside a container.
    __bool__ = __repr__ = __eq__ = _refuse
    __hash__: Any = _refuse


class StagedList:
    """The contents of a list whose length only the run knows. `value` has a ListType.

    `facts` are lists lined up with it, and `classes` those of its items, if the run decides them.
    """

    __slots__ = ("classes", "facts", "holds_numbers", "value")

    def __init__(
        self,
        value: Value,
        holds_numbers: bool = False,
        facts: dict[Any, Value] | None = None,
        classes: frozenset[type] = frozenset(),
    ) -> None:
        self.value, self.holds_numbers = value, holds_numbers
        self.facts, self.classes = facts or {}, classes

    def __iter__(self) -> NoReturn:
        raise StagingError(
            "The length of this list is decided at run time, but Python needs its elements here.",
            "Loop over it with `for`, index it, or join it with `stack` or `concat`.",
        )

    __len__ = __repr__ = __iter__
