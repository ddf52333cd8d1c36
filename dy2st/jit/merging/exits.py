"""How a block was left, as data that a branch can merge and a loop can carry.

    Before:  if a: return x             After:  Exit(returned=a, broke=not a and b, value=x)
             if b: break

The code that follows is staged in the arm of a branch on "has not jumped".
"""

from __future__ import annotations

from typing import Any, NamedTuple, TypeAlias

from dy2st.jit.state.undecided import IRRELEVANT
from dy2st.tensor.engine.number import Number
from dy2st_core.converted.control_flow import BREAK, CONTINUE, Return

Flag: TypeAlias = bool | Number


def either(first: Flag, second: Flag) -> Flag:
    if first is True or second is False:
        return first
    return second if first is False or second is True else first | second


class Exit(NamedTuple):
    """At most one flag holds. Converted code passes one on unseen, as a jump that may happen."""

    returned: Flag = False
    broke: Flag = False
    continued: Flag = False
    value: Any = IRRELEVANT

    @classmethod
    def of(cls, jump: Any) -> Exit:
        if isinstance(jump, Exit):
            return jump
        if isinstance(jump, Return):
            return cls(returned=True, value=jump.value)
        return cls(broke=jump is BREAK, continued=jump is CONTINUE)

    def as_jump(self) -> Any:
        """The plain jump, where all paths agree on it."""
        if self.returned is True:
            return Return(self.value)
        if self.broke is True or self.continued is True:
            return BREAK if self.broke is True else CONTINUE
        return None if self.returned is self.broke is self.continued is False else self

    def jumped(self) -> Flag:
        return either(either(self.returned, self.broke), self.continued)

    def given_jumped(self) -> Exit:
        """This exit on the paths that did jump."""
        possible = [name for name in self._fields[:3] if getattr(self, name) is not False]
        return self._replace(**{possible[0]: True}) if len(possible) == 1 else self
