"""Reads and writes of variables: a function's closure and its globals."""

from __future__ import annotations

import builtins
import dis
import functools
import types
from collections.abc import Callable
from typing import Any

from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.places import UNSET, Closure, DictEntry, FunctionField, Place
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict
from dy2st_core.ir.location import is_own_module


def module_of(function: types.FunctionType) -> str | None:
    # Not `__module__`, which functools.wraps copies from another function.
    return function.__globals__.get("__name__")


def adopt_function(session: Session, function: types.FunctionType) -> None:
    """Note as outside whatever `function` holds that this call did not make."""
    if session.journal.is_outside(function) and not is_own_module(module_of(function)):
        # A notebook's autoreload changes these in place.
        for part in ("__code__", "__defaults__"):
            if (value := getattr(function, part)) is not None:
                session.guards.note(FunctionField(function, part), value)
    for cell in function.__closure__ or ():
        if not session.journal.knows(cell):
            session.guards.adopt(cell, "")
    for default in (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()):
        if not is_constant(default) and not session.journal.knows(default):
            session.guards.adopt(default, f"a default of {function.__name__}")


def variable_place(session: Session, function: Any, name: str) -> Place:
    """Where a free or global variable of `function` lives."""
    free = function.__code__.co_freevars
    if name in free:
        return Closure(function.__closure__[free.index(name)], name)
    session.guards.adopt(function.__globals__, "")
    return DictEntry(function.__globals__, name)


@functools.cache
def names_used(code: types.CodeType, verbs: tuple[str, ...], nested: bool) -> tuple[str, ...]:
    """The globals and free variables on which `code` uses instructions that begin with `verbs`."""
    found = [
        step.argval
        for step in dis.get_instructions(code)
        if step.opname.startswith(verbs)
        and (
            step.opname.endswith(("_GLOBAL", "_NAME"))
            or (step.opname.endswith("_DEREF") and step.argval in code.co_freevars)
        )
    ]
    for inner in (each for each in code.co_consts if isinstance(each, types.CodeType)):
        # A comprehension that stayed native runs without any operator seeing it begin.
        if nested or inner.co_name.endswith(("comp>", "expr>")):
            found += [n for n in names_used(inner, verbs, nested) if n not in code.co_cellvars]
    return tuple(dict.fromkeys(found))


def touch_written(session: Session, function: Any, nested: bool = False) -> None:
    """Journal the variables that `function` may bind, since stores to names are not converted."""
    for name in names_used(function.__code__, ("STORE", "DELETE"), nested):
        session.heap.buffer.flush_place(place := variable_place(session, function, name))
        session.journal.record(place)


def scope(session: Session, variables: Callable[[], Any], /) -> None:
    for cell in variables.__closure__ or ():
        session.journal.born(cell)


def load(session: Session, value: Any, /) -> Any:
    if isinstance(value, Conflict) and value.truth is not None:
        return value
    return session.path.fetch(value)


def _variable(session: Session, thunk: Callable[[], Any]) -> Any:
    code = thunk.__code__
    return variable_place(session, thunk, (code.co_names or code.co_freevars)[0])


def outer(session: Session, variable: Callable[[], Any], /) -> Any:
    place = _variable(session, variable)
    if not isinstance(place, Closure) and place.get() is UNSET and hasattr(builtins, place.key):
        return variable()
    value = session.heap.observe(place)
    return variable() if value is UNSET else load(session, value)


def assign(session: Session, variable: Callable[[], Any], value: Any, /) -> Any:
    session.journal.write(_variable(session, variable), value)
    return value
