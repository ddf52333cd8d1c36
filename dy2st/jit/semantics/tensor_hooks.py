"""What tensors report to while a function is staged: the other side of `journal_hooks`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from dy2st.jit.semantics import backward_code, chosen
from dy2st.jit.state.mixed import as_found
from dy2st.jit.state.places import DictEntry
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st.tensor.engine.handle import Cell, Handle
from dy2st_core.ir import Value


class TensorHooks:
    """`by_hand` is for a Program that is built under `static.program_guard`."""

    def __init__(self, session: Session, by_hand: bool = False) -> None:
        self.session, self.by_hand = session, by_hand

    @property
    def birth(self) -> int:
        return self.session.journal.now

    def device(self) -> int:
        return self.session.device()

    def read(self, cell: Cell) -> Value:
        if self.session.aliases.stale:
            self.session.aliases.check(cell)
        value: Value | Conflict = self.session.inputs.held(cell).get()
        if isinstance(value, Conflict):
            value.refuse()
        return value

    def write(self, cell: Cell, value: Value) -> None:
        self.session.inputs.write(cell, value)

    def is_outside(self, cell: Cell) -> bool:
        return self.session.journal.is_outside(cell)

    def is_local(self, cell: Cell) -> bool:
        return not self.session.journal.is_older(cell)

    def before_mutation(self, handle: Handle) -> None:
        self.session.aliases.before_write(handle)

    def depend_on(self, container: Any, key: Any = None) -> None:
        session = self.session
        if key is not None:
            session.guards.adopt(container, "")
            session.heap.buffer.flush_place(entry := DictEntry(container, key))
            session.heap.observe(entry)
        elif not session.journal.knows(container):
            session.guards.adopt(container, "a tensor's hooks")
            session.guards.note_whole(container)

    def in_backward(
        self, present: Value | None, run: Callable[[], Any], skipped: Callable[[], Any]
    ) -> Any:
        return backward_code.in_backward(self.session, present, run, skipped)

    def before_gradient(self, handle: Handle, roots: Sequence[Value] | None) -> None:
        chosen.before_gradient(self.session, handle, roots)

    def detached(self, copy: Handle, handle: Handle, view: Callable[[], Handle]) -> None:
        chosen.detached(self.session, copy, handle, view)

    def placeholder(self, value: Value, show: Callable[[Any], str]) -> str:
        return self.session.texts.placeholder([value], show)

    def mixed_text(self, handle: Handle, show: Callable[[Any], str]) -> str | None:
        if (mixed := self.session.mixed.of(handle)) is None or mixed.level is None:
            return None
        parts = mixed.parts(handle._read())
        return self.session.texts.placeholder(parts, lambda *arrays: show(as_found(*arrays)))
