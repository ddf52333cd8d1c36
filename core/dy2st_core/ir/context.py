"""`bind`, the one point at which every operation is intercepted, and the state that it consults."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from dy2st_core.ir.builder import Builder
    from dy2st_core.ir.primitive import Primitive
    from dy2st_core.ir.program import Op
    from dy2st_core.ir.values import Value


class Evaluator(Protocol):
    def __call__(
        self, primitive: Primitive, operands: Sequence[Value], attrs: dict[str, Any]
    ) -> Sequence[Value]: ...


class Watcher(Protocol):
    """The tensor checker, as the layers below it see it."""

    @property
    def expects_overflow(self) -> bool:
        """Whether this thread is in a backward pass whose gradients may overflow."""

    def saw(self, op: Op[Any]) -> None:
        """An op has been staged."""

    def before_write(self, tensor: Any, value: Value) -> None:
        """A tensor is about to be changed in place."""

    def walk(
        self,
        ops: list[Op[Value]],
        visit: Callable[[Op[Value]], None],
        gradient_of: Callable[[Value], Any],
    ) -> None:
        """Pop and `visit` each op of a reverse walk. `gradient_of` gives a Cotangent or None."""


def _no_eager_mode(
    primitive: Primitive, operands: Sequence[Value], attrs: dict[str, Any]
) -> Sequence[Value]:
    raise RuntimeError(f"{primitive} was applied outside any Builder")


class _Context(threading.local):
    builder: Builder | None = None
    grad_enabled = True
    autocast: Any = None  # the front end's rules of mixed precision, while they are in effect
    watcher: Watcher | None = None  # of eager ops and new stagings, in all threads
    marks_standard_ops = False  # while a Program is staged for saving; see ops/standard.py
    # Every StagingError made while a function is staged, lest the function catch and hide one.
    refusals: list[Exception] | None = None


context = _Context()
_eager: Evaluator = _no_eager_mode


def set_eager_evaluator(evaluator: Evaluator) -> None:
    """Say what runs an op when nothing is being staged; that needs layers above this one."""
    global _eager
    _eager = evaluator


def set_watcher(watcher: Watcher | None) -> None:
    _Context.watcher = watcher


def bind_all(primitive: Primitive, /, *operands: Value, **attrs: Any) -> Sequence[Value]:
    """Run or stage a primitive, and record it for backward if an operand requires a gradient."""
    builder = context.builder
    if builder is None:
        return _eager(primitive, operands, attrs)
    return builder.emit(primitive, operands, attrs)


def bind(primitive: Primitive, /, *operands: Value, **attrs: Any) -> Value:
    """`bind_all` for a primitive with one output."""
    builder = context.builder
    if builder is None:
        return _eager(primitive, operands, attrs)[0]
    return builder.emit(primitive, operands, attrs)[0]


class grad_mode:
    """Within `with grad_mode(enabled):`, ops are recorded for backward, or are not."""

    __slots__ = ("_before", "_enabled")

    def __init__(self, enabled: bool) -> None:
        self._enabled = enabled

    def __enter__(self) -> None:
        self._before, context.grad_enabled = context.grad_enabled, self._enabled

    def __exit__(self, *exception: object) -> None:
        context.grad_enabled = self._before
