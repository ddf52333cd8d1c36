"""Readies a value for code that is not converted: Python's own, a library's, or dy2st's."""

from __future__ import annotations

from collections import deque
from typing import Any

from dy2st.jit.merging import sequences
from dy2st.jit.semantics import opaque
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import CONTAINERS, PLAIN_SEQUENCES, is_constant
from dy2st.jit.state.rows import StagedRows
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number


def whole(session: Session, value: Any) -> Any:
    """A value that Python is about to look all through."""
    value = session.path.use(value)
    if not is_constant(value) and not isinstance(value, (Handle, Number)):
        opaque.refuse_undecided(session, value)
        opaque.reach(session, [value], through_objects=1)
    return value


def plain(session: Session, value: Any, /) -> Any:
    opaque.refuse_older_iterator(session, value)
    refuse_staged_text(value)
    return whole(session, value)


def call_opaque(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if not isinstance(getattr(function, "__self__", None), CONTAINERS):
        arguments = tuple(map(session.path.use, arguments))
    return opaque.call_watched(session, function, arguments, keywords)


def as_number(value: Any) -> Any:
    """A run-time number in place of a staged NumPy scalar, for what takes it as a Python one."""
    return value.number() if isinstance(value, StagedArray) and not value.ndim else value


def for_tensor_code(session: Session, value: Any, keeps_arrays: bool = False) -> Any:
    """An argument as dy2st's own functions take it."""
    value = session.path.use(value)
    if isinstance(value, Handle):
        if mixed := session.mixed.of(value):
            mixed.require_true_shape()
        return value
    if isinstance(value, StagedArray):
        return value if keeps_arrays else value.for_tensors()
    if type(value) is slice:
        return slice(*map(as_number, (value.start, value.stop, value.step)))
    if isinstance(value, CONTAINERS) and session.journal.is_outside(value):
        session.guards.note_whole(value)
    if isinstance(value, (list, deque)) and sequences.has_staged_length(value):
        staged = sequences.as_staged_list(session, value)
        if isinstance(staged, StagedRows):
            sequences.refuse_list_use("Making a tensor of tuples or records")
        return staged
    if type(value) in PLAIN_SEQUENCES:
        prepared = [for_tensor_code(session, item, keeps_arrays) for item in value]
        if any(new is not old for new, old in zip(prepared, value, strict=True)):
            return type(value)(prepared)
    elif user_method(session, value, "__iter__") and not callable(value):
        return whole(session, value)
    opaque.refuse_older_iterator(session, value)
    return value
