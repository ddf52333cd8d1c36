"""Reads and writes of variables, and of those that `eval`, a class body or `import` reads."""

from __future__ import annotations

import builtins
import importlib
import types
from typing import Any, cast

from dy2st.jit.semantics import opaque
from dy2st.jit.semantics.attributes import get_attribute
from dy2st.jit.semantics.variables import variable_place
from dy2st.jit.state.places import UNSET, Closure
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import Conflict
from dy2st_core.converted.operators import Thunk


def scope(session: Session, variables: Thunk, /) -> None:
    for cell in variables.__closure__ or ():
        session.journal.born(cell)


def load(session: Session, value: Any, /) -> Any:
    if isinstance(value, Conflict) and value.truth is not None:
        return value
    return session.path.fetch(value)


def _variable(session: Session, thunk: Thunk) -> Any:
    code = thunk.__code__
    return variable_place(session, thunk, (code.co_names or code.co_freevars)[0])


def outer(session: Session, variable: Thunk, /) -> Any:
    place = _variable(session, variable)
    if not isinstance(place, Closure) and place.get() is UNSET and hasattr(builtins, place.key):
        return variable()
    value = session.heap.observe(place)
    return variable() if value is UNSET else load(session, value)


def assign(session: Session, variable: Thunk, value: Any, /) -> Any:
    session.journal.write(_variable(session, variable), value)
    return value


def peek(session: Session, variables: Thunk, /) -> None:
    opaque.guard_function(session, cast(types.FunctionType, variables))


def evaluated(session: Session, source: Any, frame: types.FrameType, /) -> Any:
    refuse_staged_text(source)
    code = source
    if not isinstance(source, types.CodeType):
        code = compile(source.lstrip(), "<string>", "exec")
    peek(session, types.FunctionType(code, frame.f_globals))
    own = [frame.f_locals[name] for name in code.co_names if name in frame.f_locals]
    for container in opaque.reach(session, own, opaque.ALL_THE_WAY):
        opaque.touch_all(session, container)
    return source


def imported(session: Session, module: str, package: str | None, names: tuple[str, ...], /) -> None:
    for name in names:
        get_attribute(session, importlib.import_module(module, package), name)
