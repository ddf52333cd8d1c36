"""What a variable holds after paths that disagree have met."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Final, NoReturn

from dy2st.jit.state.text import Texts
from dy2st.tensor.engine.number import Number, require
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.ir import Location, StagingError, Value


class _Irrelevant(enum.Enum):
    IRRELEVANT = "irrelevant"


# Never looked at on this path, as the result of a path that has not returned. Merges with anything.
IRRELEVANT: Final = _Irrelevant.IRRELEVANT


class Unbound(Maybe):
    """`item` where `present` holds; elsewhere the variable, attribute or key is not set at all."""

    __slots__ = ()

    def unwrap(self) -> Any:
        require(self.present, UnboundLocalError, "this is not set on the path that the run took")
        return self.item


class Conflict:
    """Values that no Program can choose between. Only a use of it is an error."""

    def __init__(self, problem: str, advice: str, where: Location | None) -> None:
        self.problem, self.advice, self.where = problem, advice, where
        self.truth: Number | bool | None = None  # `a and b` may still be tested

    def refuse(self, *_: object, **__: object) -> NoReturn:
        raise StagingError(self.problem, self.advice)

    def refuse_at_origin(self) -> NoReturn:
        raise StagingError(self.problem, self.advice, self.where)

    # Code that is not converted may be handed one inside a container.
    __bool__ = __call__ = __iter__ = __len__ = __getitem__ = __index__ = __float__ = refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __lt__ = __gt__ = refuse
    __str__ = __repr__ = __format__ = refuse
    __eq__ = refuse
    __hash__ = object.__hash__


def is_undecided(value: Any) -> bool:
    """Whether `value` stands in for a Python value that only the run knows."""
    return isinstance(value, (Number, Maybe, Conflict))


class OneOf(Conflict):
    """One of several functions, layers, strings or enum members.

    It can be called, compared, shown, stored and asked for attributes. Any other use is an error.
    """

    def __init__(
        self, conflict: Conflict, index: Number, options: tuple[Any, ...], texts: Texts
    ) -> None:
        super().__init__(conflict.problem, conflict.advice, conflict.where)
        self.index, self.options, self._texts = index, options, texts

    __hash__ = Conflict.refuse

    def _shown(self, show: Callable[[Any], str]) -> str:
        if any(map(callable, self.options)):
            self.refuse()
        shown = [show(option) for option in self.options]
        return self._texts.placeholder([self.index.value], lambda index: shown[int(index)])

    def __format__(self, spec: str) -> str:  # type: ignore[override]
        return self._shown(lambda option: format(option, spec))

    def __str__(self) -> str:  # type: ignore[override]
        return self._shown(str)

    def __repr__(self) -> str:  # type: ignore[override]
        return self._shown(repr)


class EitherType(OneOf):
    """A value of one type where `is_first` holds, and of another elsewhere.

    That is what `auto_cast` makes of `if c: x = linear(x)`, and what a loss is that is `zeros([1])`
    in one arm and a scalar in the other. What follows depends on the dtype and the rank, so each
    function and operator is staged for both. Its `dtype`, `ndim` or `shape` may be one too.
    """

    def __init__(self, conflict: Conflict, is_first: Value, first: Any, second: Any) -> None:
        Conflict.__init__(self, conflict.problem, conflict.advice, conflict.where)
        self.is_first, self.options = is_first, (first, second)

    def _shown(self, show: Callable[[Any], str]) -> str:
        self.refuse()
