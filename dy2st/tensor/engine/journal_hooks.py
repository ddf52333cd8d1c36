"""How tensors report to whoever is staging. `jit` supplies the other side.

Each layer has its own answer to "is this thread staging?". These are the legal combinations:

    context.builder   staging.session   operators.active.stager, staging.buffer
    -                 -                 -       eager, or a function that runs for real
    set               -                 -       IR alone: a composite, an initialiser
    set               set               -       `static.program_guard`
    set               set               set     `to_static`

`thread_mode` switches them together. Entering a Builder only says which block gets the ops.
While a staging's writes are undone, which runs no tensor code, only the buffer is set.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias, TypeVar, cast

from dy2st_core.converted import operators
from dy2st_core.ir import Builder, Value, context

# The classes of handle.py, which is built on this module
_Cell: TypeAlias = Any
_Handle: TypeAlias = Any
_Function = TypeVar("_Function", bound=Callable[..., Any])


class Listener(Protocol):
    """One staging of one function, as tensors see it."""

    by_hand: bool

    @property
    def birth(self) -> object:
        """What is stamped on the cells made now."""

    def device(self) -> int:
        """Where the function runs, to judge by the tensors that it has read so far."""

    def read(self, cell: _Cell) -> Value: ...

    def write(self, cell: _Cell, value: Value) -> None: ...

    def is_outside(self, cell: _Cell) -> bool:
        """Whether `cell` was there before this staging began."""

    def is_local(self, cell: _Cell) -> bool:
        """Whether `cell` was made in the very arm, loop body or call that is being staged."""

    def before_mutation(self, handle: _Handle) -> None:
        """The data of `handle` is about to change in place."""

    def depend_on(self, container: Any, key: Any = None) -> None:
        """Stage again when an entry of an outside dict changes; with no key, when anything does."""

    def in_backward(
        self, present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]
    ) -> Any:
        """Stage the user's code that backward calls, for a gradient that may be absent."""

    def before_gradient(self, handle: _Handle, roots: Sequence[Value] | None) -> None:
        """The gradient of `handle` is about to be taken, or hooked if there are no `roots`."""

    def detached(self, copy: _Handle, handle: _Handle, view: Callable[[], _Handle]) -> None:
        """`copy` is `handle` detached, but would be `view()` where that turns out to be a leaf."""

    def hook_later(self, handle: _Handle, hook: Callable[..., Any]) -> Callable[[], bool] | None:
        """If the run is to register this hook, since the tensor is outside: what takes it back."""

    def before_backward(self) -> None: ...

    def before_numpy(self) -> None:
        """A tensor is about to be handed to NumPy."""

    def as_array(self, value: Value) -> Any:
        """What stands for the NumPy array of `value`."""

    def within_py_layer(self, layer: type) -> AbstractContextManager[None]:
        """A method of a PyLayer is being staged."""

    def apply_on_host(self, layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Stage `layer.apply` as a call of Python; NotImplemented if its ops are to be staged."""

    def guess(self, problem: str) -> None:
        """What follows may fail a run on open sizes that it would not fail on fixed ones."""

    def takes_for_one(self, axis: int, usually: bool) -> bool:
        """Whether to stage for the case that a size which decides a rank is 1."""

    def mixed_text(self, handle: _Handle, show: Callable[[Any], str]) -> str | None:
        """Stands for `show(it)`, if `handle` is a Python number on some paths."""

    def placeholder(self, value: Value, show: Callable[[Any], str]) -> str:
        """Stands in a string for `show(array)`, which only the run can know."""


class _Staging(threading.local):
    session: Listener | None = None
    buffer: Any = None  # `jit` keeps in it the writes to Python objects that other threads can see
    # While `recompute` runs its function eagerly: told of each tensor before a write in place
    before_write: Callable[[_Handle], None] | None = None


staging = _Staging()


def converted(function: _Function) -> _Function:
    """Call users' hooks and callbacks through this, from code that is not itself converted."""
    if operators.active.stager is None:
        return function
    return cast("_Function", lambda *args, **kwargs: operators.call(function)(*args, **kwargs))


def in_backward(present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]) -> Any:
    """`run()`, which calls a hook or the like; or `skipped()`, on runs where not `present`."""
    session = staging.session
    return run() if session is None else session.in_backward(present, run, skipped)


def depend_on(container: Any, key: Any = None) -> None:
    """Report that code which is not converted reads Python state: `depend_on(globals(), name)`."""
    if staging.session is not None:
        staging.session.depend_on(container, key)


class replaced:
    """Within this, each `(owner, attribute, value)` is set.

    It is no generator: one that an interrupt leaves suspended would put back the state of a
    staging long over, whenever it is collected.
    """

    def __init__(self, *settings: tuple[Any, str, Any]) -> None:
        self._settings = settings
        self._before = [getattr(owner, name) for owner, name, _ in settings]

    def __enter__(self) -> None:
        for owner, name, value in self._settings:
            setattr(owner, name, value)

    def __exit__(self, *exception: object) -> None:
        for (owner, name, _), value in zip(self._settings, self._before, strict=True):
            setattr(owner, name, value)


def thread_mode(
    builder: Builder | None = None,
    session: Listener | None = None,
    stager: object = None,
    buffer: Any = None,
) -> replaced:
    """Within this, the thread is in one row of the table above."""
    return replaced(
        (context, "builder", builder),
        (staging, "session", session),
        (operators.active, "stager", stager),
        (staging, "buffer", buffer),
    )


def not_staging() -> replaced:
    """Run for real, once, even while a function is being staged."""
    return thread_mode()


def interruptible(function: _Function) -> _Function:
    """Make a function that stages leave the thread as it found it, wherever an interrupt lands.

    `with` is not enough, since one can also land in `__enter__` or `__exit__`.
    """

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        before = [(state, dict(vars(state))) for state in (staging, context, operators.active)]
        try:
            return function(*args, **kwargs)
        except BaseException:
            for state, attributes in before:
                vars(state).clear()
                vars(state).update(attributes)
            raise

    return cast("_Function", wrapper)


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


def passes_arguments_on(function: _Function) -> _Function:
    """Mark a function whose arguments go to the user's code, and so are not to be made tensors."""
    function._passes_arguments_on = True  # type: ignore[attr-defined]
    return function
