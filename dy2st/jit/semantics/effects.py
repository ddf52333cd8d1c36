"""`print`, logging and warnings: staged as ops, so that they happen on every run, in order."""

from __future__ import annotations

import io
import logging
import sys
import warnings
from typing import Any

from dy2st.jit.semantics.cases import if_present
from dy2st.jit.semantics.formatting import percent_format, value_of
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.messages import Printing
from dy2st.jit.state.mixed import as_found
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import LateValue, is_staged_text, printed, together
from dy2st.jit.state.undecided import OneOf
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted.operators import call
from dy2st_core.ir import Array, bind_all, user_location
from dy2st_core.ops.effects import print_

_LOG_METHODS = ("debug", "info", "warning", "error", "critical", "log")
FUNCTIONS = (print, warnings.warn, *(getattr(logging, name) for name in _LOG_METHODS))


def writes_text(receiver: Any, method: str | None) -> bool:
    if isinstance(receiver, (logging.Logger, logging.LoggerAdapter)):
        return method in _LOG_METHODS
    is_standard = receiver is sys.stdout or receiver is sys.stderr
    return (is_standard or isinstance(receiver, io.TextIOBase)) and method in ("write", "flush")


def call_later(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Call `function` at run time, on the arguments as they are at this point."""
    for index, argument in enumerate(arguments):
        if isinstance(maybe := session.path.fetch(argument), Maybe):

            def call_with(held: Any, i: int = index) -> None:
                later = (*arguments[:i], held, *arguments[i + 1 :])
                call_later(session, function, *later, **keywords)

            if_present(session, maybe, call_with)
            return
    stream = keywords.get("file") if function is print else getattr(function, "__self__", None)
    if session.journal.knows(stream):  # a buffer that this call made
        function(*arguments, **keywords)
        return
    # The standard streams are looked up on each run, since callers redirect them.
    standard = "stderr" if stream is sys.stderr else "stdout" if stream is sys.stdout else None
    if function is print:
        keywords.pop("file", None)
        standard = "stdout" if stream is None else standard
    if session.texts.as_data:
        _print_as_data(session, function, arguments, keywords, standard)
        return
    late = {k: v for k, v in keywords.items() if is_staged_text(v) or isinstance(v, Number)}
    shown = (*arguments, *late.values())
    values, make = together([_capture(session, each, function is print) for each in shown])
    count, names, keywords = len(arguments), list(late), keywords | dict.fromkeys(late)

    def write(*arrays: Any) -> None:
        found = make(*arrays)
        given, named = found[:count], keywords | dict(zip(names, found[count:], strict=True))
        target = getattr(sys, standard) if standard else stream
        if function is not print:
            (getattr(target, function.__name__) if standard else function)(*given, **named)
            return
        text = io.StringIO()
        print(*given, **named, file=text)
        print(text.getvalue(), end="", file=target, flush=named.get("flush", False))
        if standard == "stdout":
            printed.characters += len(text.getvalue())

    write.__name__ = function.__name__
    bind_all(print_, *values, write=write)


def _print_as_data(
    session: Session, function: Any, arguments: Any, keywords: dict[str, Any], stream: str | None
) -> None:
    """The same for a saved Program, whose process has only the standard streams."""
    name, receiver = function.__name__, getattr(function, "__self__", None)
    details: dict[str, Any] = {}
    if function is print:
        separator, end = keywords.get("sep"), keywords.get("end")
        text = (" " if separator is None else separator).join(map(call(str), arguments))
        text += "\n" if end is None else end
    elif function is warnings.warn:
        given = dict(zip(("message", "category"), arguments, strict=False)) | keywords
        message, stream = given["message"], "warning"
        category = type(message) if isinstance(message, Warning) else given.get("category")
        text, details = call(str)(message), {"category": category or UserWarning}
    elif name in _LOG_METHODS:
        level, form, *items = arguments if name == "log" else (_level_of(name), *arguments)
        text, stream = call(str)(form), "log"
        if items:
            is_named = len(items) == 1 and isinstance(items[0], dict)
            text = percent_format(session, text, items[0] if is_named else tuple(items))
        details = {"logger": getattr(receiver, "name", "root"), "level": level}
    else:
        text = "".join(arguments)
    if stream is None and (where := user_location()):
        left_out = "What this line writes to a file is left out of the saved Program."
        warnings.warn_explicit(left_out, UserWarning, where.file, where.line)
    elif stream is not None:
        values, pieces = session.texts.pieces(text)
        bind_all(print_, *values, write=Printing(pieces, stream, **details))


def _level_of(method: str) -> int:
    return logging.getLevelNamesMapping()[method.upper()]


def _capture(session: Session, argument: Any, as_text: bool) -> LateValue:
    if isinstance(argument, OneOf):
        return session.texts.template(str(argument))
    argument = session.path.use(argument)
    mixed = session.mixed.of(argument)
    if mixed is not None and mixed.level is not None:
        return mixed.parts(value_of(argument)), as_found
    if isinstance(argument, Number):
        return [argument.value], lambda array: array.item()
    if isinstance(argument, Tensor) and not as_text:
        return [untracked(argument._read())], lambda array: Tensor._wrap(Array(array.copy()))
    if not as_text and not isinstance(argument, str):
        if is_constant(argument) or isinstance(argument, (type, BaseException)):
            return [], lambda: argument
    return session.texts.template(call(str)(argument))
