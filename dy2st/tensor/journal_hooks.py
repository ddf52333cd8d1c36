"""How tensors report to whoever is staging. `jit` supplies the other side."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from dy2st_core.ir import Value, context

if TYPE_CHECKING:
    from dy2st.tensor.handle import Cell, Handle

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Session(Protocol):
    """One staging of one function."""

    by_hand: bool

    @property
    def birth(self) -> object:
        """What is stamped on the cells made now."""

    def device(self) -> int:
        """Where the function runs, to judge by the tensors that it has read so far."""

    def read(self, cell: Cell) -> Value: ...

    def write(self, cell: Cell, value: Value) -> None: ...

    def is_outside(self, cell: Cell) -> bool:
        """Whether `cell` was there before this staging began."""

    def is_local(self, cell: Cell) -> bool:
        """Whether `cell` was made in the very arm, loop body or call that is being staged."""

    def before_mutation(self, handle: Handle) -> None:
        """The data of `handle` is about to change in place."""

    def depend_on(self, container: Any, key: Any = None) -> None:
        """Stage again when an entry of an outside dict changes; with no key, when anything does."""

    def converted(self, function: _Function) -> _Function:
        """A user's function, such that control flow in it stages."""

    def placeholder(self, value: Value, show: Callable[[Any], str]) -> str:
        """Stands in a string for `show(array)`, which only the run can know."""


class _Staging(threading.local):
    session: Session | None = None


staging = _Staging()


def converted(function: _Function) -> _Function:
    """Call users' hooks and callbacks through this, from code that is not itself converted."""
    session = staging.session
    return function if session is None else session.converted(function)


def depend_on(container: Any, key: Any = None) -> None:
    """Report that code which is not converted reads Python state: `depend_on(globals(), name)`."""
    if staging.session is not None:
        staging.session.depend_on(container, key)


@contextlib.contextmanager
def not_staging() -> Iterator[None]:
    """Run for real, once, even while a function is being staged."""
    before = staging.session, context.builder
    staging.session = context.builder = None
    try:
        yield
    finally:
        staging.session, context.builder = before


def building_by_hand() -> bool:
    """Whether ops go to a `static.Program`, whose parameters are real and outlive its runs."""
    return staging.session is not None and staging.session.by_hand


def lasting(function: _Function) -> _Function:
    """`function`, run for real under a hand-built Program: what it sets is no part of each run."""
    return outside_staging(function) if building_by_hand() else function


def outside_staging(function: _Function) -> _Function:
    """Make a function run for real while its caller is staged. What it makes is outside state."""

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if staging.session is None and context.builder is None:
            return function(*args, **kwargs)
        with not_staging():
            return function(*args, **kwargs)

    wrapper._outside_staging = True  # type: ignore[attr-defined]
    return cast("_Function", wrapper)
