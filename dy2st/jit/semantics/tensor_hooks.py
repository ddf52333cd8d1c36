"""What tensors report to while a function is staged: the other side of `journal_hooks`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from dy2st.jit.merging.branches import branch
from dy2st.jit.merging.carrying import write_place
from dy2st.jit.semantics import chosen, host_layers
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.inputs import Held
from dy2st.jit.state.mixed import as_found
from dy2st.jit.state.outside_hooks import OutsideHook
from dy2st.jit.state.places import DictEntry
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import Cell, Handle
from dy2st_core.backward.residuals import GradBuilder
from dy2st_core.ir import Value, context, user_location


class TensorHooks:
    """`by_hand` is for a Program that is built under `static.program_guard`."""

    def __init__(self, session: Session, by_hand: bool = False) -> None:
        self.session, self.by_hand = session, by_hand
        self.device = session.device
        self.write, self.guess = session.inputs.write, session.inputs.guess
        self.is_outside = session.journal.is_outside
        self.before_mutation = session.aliases.before_write
        self.in_backward = functools.partial(_in_backward, session)
        self.before_gradient = functools.partial(chosen.before_gradient, session)
        self.before_numpy = functools.partial(host_layers.before_numpy, session)
        self.within_py_layer = functools.partial(host_layers.within, session)
        self.detached = functools.partial(chosen.detached, session)

    @property
    def birth(self) -> int:
        return self.session.journal.now

    def read(self, cell: Cell) -> Value:
        if self.session.aliases.stale:
            self.session.aliases.check(cell)
        value: Value | Conflict = self.session.inputs.held(cell).get()
        if isinstance(value, Conflict):
            value.refuse()
        return value

    def takes_for_one(self, axis: int, usually: bool) -> bool:
        guesser = self.session.guesser
        return usually if guesser is None else guesser(axis, usually)

    def is_local(self, cell: Cell) -> bool:
        return not self.session.journal.is_older(cell)

    def depend_on(self, container: Any, key: Any = None) -> None:
        session = self.session
        if key is not None:
            session.guards.adopt(container, "")
            session.heap.buffer.flush_place(entry := DictEntry(container, key))
            session.heap.observe(entry)
        elif not session.journal.knows(container):
            session.guards.adopt(container, "a tensor's hooks")
            session.guards.note_whole(container)

    def hook_later(self, handle: Handle, hook: Callable[..., Any]) -> Callable[[], bool] | None:
        session, hooks = self.session, self.session.outside_hooks
        if hooks is None or session.journal.depth or not self.is_outside(handle):
            return None
        hooks.append(entry := OutsideHook(handle, hook, user_location()))

        def remove() -> bool:
            if session.journal.depth:
                raise entry.refuse("and is removed under a tensor condition")
            count, hooks[:] = len(hooks), [each for each in hooks if each is not entry]
            return len(hooks) < count

        return remove

    def before_backward(self) -> None:
        for entry in self.session.outside_hooks or ():
            raise entry.refuse("and a gradient is then taken in the same call")

    def apply_on_host(self, layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if layer not in self.session.host_layers:
            return NotImplemented
        return host_layers.apply(self.session, layer, args, kwargs)

    def as_array(self, value: Value) -> Any:
        self.before_numpy()
        return self.session.heap.new(StagedArray.of(value))

    def placeholder(self, value: Value, show: Callable[[Any], str]) -> str:
        return self.session.texts.placeholder([value], show)

    def mixed_text(self, handle: Handle, show: Callable[[Any], str]) -> str | None:
        mixed = self.session.mixed.of(handle)
        if mixed is None or mixed.level is None or self.session.texts.as_data:
            return None
        parts = mixed.parts(handle._read())
        return self.session.texts.placeholder(parts, lambda *arrays: show(as_found(*arrays)))


def _in_backward(
    session: Session, present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]
) -> Any:
    """Stage a hook or a PyLayer's backward. Eager mode calls neither for an absent gradient."""
    session.guards.backward_calls_user = True

    def staged() -> Any:
        return run() if present is None else branch(session, present, run, skipped)

    builder = context.builder
    if not isinstance(builder, GradBuilder) or builder.forward is session.root.block:
        return staged()
    # The gradient of an arm or a loop body is a block, which carries no Python state.
    with session.journal.level():
        result, touched = staged(), session.journal.touched()
    for place, value in touched.items():
        if not place.unchanged(before := place.get(), value):
            name = "a tensor or a grad" if isinstance(place, Held) else session.heap.name_of(place)
            write_place(session, place, _changed_in_block(name), before)
    return result


def _changed_in_block(name: str) -> Conflict:
    return Conflict(
        f"A hook, retain_grads or a PyLayer's backward changes {name or 'state'}, for a tensor "
        "that is computed inside a branch or a loop on a tensor.",
        "Apply it to a tensor that is computed before or after the branch or loop.",
        user_location(),
    )
