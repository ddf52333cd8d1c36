"""Mutable handles on immutable values: what a Tensor is underneath.

All of dy2st goes between tensors and values through these, whose underscores hide them from users:

    x._read()           the value, to compute with
    x._peek()           the value, only for its type, layout and history; it computes nothing
    Tensor._wrap(value) a new tensor, with no copy and no checks
    x._assign(value)    an in-place op: bases and views see it, and a leaf stays a leaf
    x._write(value)     rebind this handle alone, to exactly that value

While a function is being staged, the session sees each read and write, and can undo the writes.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from dy2st.tensor.engine.device_dispatch import beside
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.journal_hooks import staging
from dy2st_core.ir import Array, Layout, Type, Value, Zero, bind, bind_all, context, grad_mode
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.layout import move
from dy2st_core.ops.markers import custom, detach
from dy2st_core.runtime.cuda import devices

TRUE, FALSE = Array(np.asarray(True)), Array(np.asarray(False))


class Watcher(Protocol):
    def cell_changed(self, cell: Cell) -> None: ...


class Cell:
    """A place that holds a Value. Every read and write of tensor state goes through one.

    Compiled code binds a cell's buffer once, and the cell's `_watchers` learn when it must bind
    again: on each change of state below, and on each `_write`.

        State    It holds                      It becomes
        lazy     a Deferred or a Zero          shared, by a `_read` outside staging
        shared   an Array that others may see  owned, when a compiled call that updates the cell
                                               gives it a private copy
        owned    an Array that only compiled   shared, by a `_read` or a `_write`, but not by a
                 code sees, and overwrites     `_peek`
        staged   a Variable                    whatever it held before, when staging ends
    """

    _birth: object = None  # the arm, loop body or call that was being staged when it was made
    _dependents: Sequence[object] = ()  # compiled code that is of no use once this cell is gone
    _owned = False
    _follows_device = False  # it goes to each compiled call's device, and never decides which
    _watchers: Sequence[Watcher] = ()

    def __init__(self, value: Value) -> None:
        self._value = value
        session = staging.session
        if session is not None:
            self._birth = session.birth

    def _peek(self) -> Value:
        """The value, for its type, layout and history. Its data must not be used or kept."""
        session = staging.session
        return self._value if session is None else session.read(self)

    def _read(self) -> Value:
        """The value, to compute with. Outside staging it is an Array."""
        session = staging.session
        if session is not None:
            return session.read(self)
        if self._owned:
            self._changed()
        value = self._value
        if type(value) is not Array and context.builder is None:
            self._value = value = materialize(value)
            self._changed()
        return value

    def _write(self, value: Value) -> None:
        """Hold another value, exactly as given."""
        session = staging.session
        if session is not None:
            session.write(self, value)
            return
        self._value = value
        if self._watchers or self._owned:
            self._changed()

    def _changed(self) -> None:
        self._owned = False
        for watcher in self._watchers:
            watcher.cell_changed(self)


class GradSlot:
    """Where a leaf's gradient gathers: a value that is zero while absent, and a presence bit."""

    def __init__(self, like: Value, birth: object) -> None:
        self.value = Cell(Zero(like.type, like.layout))
        self.present = Cell(FALSE)
        self.value._birth = self.present._birth = birth
        self.hooks: list[Callable[[Value], Value | None]] = []
        self.is_wide = False  # a half-precision leaf's gathers in float32
        self.pass_on: Callable[..., None] | None = None  # to the leaf that shard_tensor was given


@dataclass(slots=True)
class ViewOrigin:
    """How a tensor was taken from `base`, and how to put a new value back."""

    base: Handle
    take: Callable[[Value], Value]
    put: Callable[[Value, Value], Value]  # (the base's value, the view's) -> the base's new one
    seen: Value  # the base's value when the view was last taken
    grad_enabled: bool


class Handle(Cell):
    """A cell that may also be a view of another, a leaf, or a leaf's `.grad`.

    Role     Marked by     An in-place op                     The role ends
    view     `_view`       goes to the base, and the view is  on a `_write`
                           taken again when next read
    leaf     `_slot`       leaves gradients gathering there   when its shape or dtype changes
    `.grad`  `_grad_cell`  changes the leaf's gradient too    once that holds another value
    """

    _view: ViewOrigin | None = None
    _slot: GradSlot | None = None
    _grad_cell: Cell | None = None
    _grad_was_zero = False  # reading such a `.grad` gives it a buffer, and leaves the cell without

    @classmethod
    def _wrap(cls, value: Value) -> Self:
        handle = object.__new__(cls)
        handle._value = value
        session = staging.session
        if session is not None:
            handle._birth = session.birth
        return handle

    @classmethod
    def _viewing(
        cls, base: Handle, take: Callable[[Value], Value], put: Callable[[Value, Value], Value]
    ) -> Self:
        """`take(base)`, such that a write to either shows in the other."""
        seen = base._read()
        handle = cls._wrap(take(seen))
        handle._view = ViewOrigin(base, take, put, seen, context.grad_enabled)
        return handle

    @property
    def _type(self) -> Type:
        return self._peek().type

    @property
    def _layout(self) -> Layout | None:
        return self._peek().layout

    def _follows_base(self) -> bool:
        """A view taken before a compiled call is an input of its own, whatever its base."""
        return staging.session is None or not staging.session.is_outside(self)

    def _peek(self) -> Value:
        if self._view is not None and self._follows_base():
            return self._read()
        session = staging.session
        return self._value if session is None else session.read(self)

    def _read(self) -> Value:
        view = self._view
        if view is None:
            value = self._value
            if type(value) is Array and not self._owned and staging.session is None:
                return value
            return Cell._read(self)
        if not self._follows_base():
            return Cell._read(self)
        current = view.base._read()
        if current is view.seen:
            return self._value
        with grad_mode(view.grad_enabled):
            value = view.take(current)
        if context.builder is None:  # a staged view holds no state, so nothing is rolled back
            self._value, view.seen = value, current
        return value

    def _write(self, value: Value) -> None:
        if self._view is not None and self._follows_base():
            self._view = None
        Cell._write(self, value)

    def _assign(self, value: Value) -> None:
        """Change the data in place: aliases and views see it, and a leaf stays a leaf."""
        if (view := self._view) is not None and self._follows_base():
            view.base._assign(view.put(view.base._read(), value))
            return
        old = self._peek()
        if staging.session is not None:
            staging.session.before_mutation(self)
        elif staging.before_write is not None:
            staging.before_write(self)
        if context.watcher is not None:
            context.watcher.before_write(self, value)
        if old.layout is not None and old.layout != value.layout and not old.layout.is_partial:
            value = move(value, old.layout)
        if devices.in_use and not self._follows_device:
            value = beside(value, old)
        if not context.grad_enabled:
            value = standing_in(untracked(value), old) if old.requires_grad else untracked(value)
        elif old.sink is not None:
            raise RuntimeError(
                "a leaf tensor that requires a gradient cannot be changed in place; "
                "do it under dy2st.no_grad(), or change a clone"
            )
        elif value.sink is not None:  # another tensor's leaf value: follow it, do not become it
            value = _alias(value, value)
        if (cell := self._grad_cell) is not None:
            held = cell._peek()
            if held is old or (isinstance(held, Zero) and self._grad_was_zero):
                cell._write(value)
        self._write(value)

    def _grad_slot(self) -> GradSlot:
        if self._slot is None:
            self._slot = GradSlot(self._value, self._birth)
        return self._slot

    def _set_requires_grad(self, required: bool) -> None:
        value = self._peek()
        if value.requires_grad == required or not is_differentiable(value.dtype):
            return
        if self._owned and staging.session is None:
            self._changed()
        self._write(as_leaf(value, self._grad_slot()) if required else untracked(value))

    @property
    def _root(self) -> Handle:
        """The handle whose memory this one would share in Paddle."""
        return self if self._view is None else self._view.base._root


def _same_data(value: Value) -> Value:
    if context.builder is not None:
        return bind(detach, value)
    if isinstance(value, Array):
        return value.untracked()
    duplicate = copy.copy(value)
    duplicate.requires_grad, duplicate.sink = False, None
    return duplicate


def untracked(value: Value) -> Value:
    """The same data with no history."""
    return _same_data(value) if value.requires_grad else value


def as_leaf(value: Value, slot: GradSlot) -> Value:
    leaf = _same_data(value)
    leaf.requires_grad, leaf.sink = True, slot
    return leaf


def _pass_on(grads: Sequence[Value], *_: object) -> Sequence[Value]:
    return grads


def _alias(data: Value, history: Value) -> Value:
    with grad_mode(True):
        return bind_all(custom, untracked(data), history, count=1, vjp=_pass_on)[0]


def distinct(value: Value) -> Value:
    """The same data as the result of an op that changes nothing, with its own gradient."""
    if not value.requires_grad:
        return value
    return _alias(value, value) if context.grad_enabled else untracked(value)


def copy_of(value: Value) -> Value:
    """`distinct(value)` in memory of its own, as other libraries may write to that of `value`."""
    if context.builder is not None or not isinstance(value, Array):
        return distinct(value)
    copied = value.with_data(value.data if value.data is None else value.data.copy())
    return _alias(copied, value) if value.requires_grad and context.grad_enabled else copied


def standing_in(data: Value, old: Value) -> Value:
    """`data` with the place of `old` in the graph: its gradient goes where that one's goes."""
    if old.sink is not None and context.builder is None:
        return as_leaf(data, old.sink)
    value = _alias(data, old)
    value.sink = old.sink
    return value
