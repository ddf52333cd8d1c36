"""`print`, logging and warnings: staged as ops, so that they happen on every run, in order."""

from __future__ import annotations

import io
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2st.jit.merging.sequences import as_staged_list, refuse_list_use
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.mixed import LEVEL, as_found, as_number
from dy2st.jit.state.text import printed
from dy2st.jit.state.undecided import OneOf
from dy2st.tensor.engine.handle import untracked
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Array, Value, bind_all
from dy2st_core.ops.effects import print_
from dy2st_core.ops.lists import Stack

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager


def is_stream(thing: Any) -> bool:
    return isinstance(thing, io.TextIOBase) or thing is sys.stdout or thing is sys.stderr


def call_later(stager: Stager, function: Any, /, *arguments: Any, **keywords: Any) -> None:
    """Call `function` at run time, on the arguments as they are at this point."""
    session = stager.session
    for index, argument in enumerate(arguments):
        if isinstance(maybe := session.path.fetch(argument), Maybe):
            _for_both(
                stager,
                maybe,
                lambda held, i=index: call_later(  # type: ignore[misc]
                    stager, function, *arguments[:i], held, *arguments[i + 1 :], **keywords
                ),
            )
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
    captured = [_capture(stager, argument, function is print) for argument in arguments]
    values = [value for own, _ in captured for value in own]
    makers = [(len(own), make) for own, make in captured]

    def write(*arrays: Any) -> None:
        remaining = iter(arrays)
        given = [make(*[next(remaining) for _ in range(count)]) for count, make in makers]
        target = getattr(sys, standard) if standard else stream
        if function is not print:
            (getattr(target, function.__name__) if standard else function)(*given, **keywords)
            return
        text = io.StringIO()
        print(*given, **keywords, file=text)
        print(text.getvalue(), end="", file=target, flush=keywords.get("flush", False))
        if standard == "stdout":
            printed.characters += len(text.getvalue())

    write.__name__ = function.__name__
    bind_all(print_, *values, write=write)


def list_text(stager: Stager, items: list[Any]) -> str:
    """`str` of a list whose length the run decides."""
    staged = as_staged_list(stager.session, items)
    if not staged.holds_numbers:
        refuse_list_use("Showing anything but numbers")

    def show(numbers: Stack, levels: Stack | None = None) -> str:
        if levels is None:
            return str([array.item() for array in numbers.elements()])
        return str(list(map(as_number, numbers.elements(), levels.elements())))

    levels = [staged.facts[LEVEL]] if LEVEL in staged.facts else []
    return stager.session.texts.placeholder([staged.value, *levels], show)


def value_of(staged: Number | Tensor) -> Value:
    return staged.value if isinstance(staged, Number) else staged._read()


def maybe_text(stager: Stager, maybe: Maybe, shown: str) -> str:
    """`shown` where the value is there, and "None" where it is not."""
    values, render = stager.session.texts.template(shown)
    return stager.session.texts.placeholder(
        [maybe.present, *values], lambda present, *arrays: render(*arrays) if present else "None"
    )


class MaybeField:
    """A field of an f-string that is None on some paths, where it takes no format spec."""

    def __init__(self, stager: Stager, maybe: Maybe) -> None:
        self._stager, self._maybe = stager, maybe

    def __format__(self, spec: str) -> str:
        stager, maybe = self._stager, self._maybe
        shown = format(
            stager.field(stager.session.path.use(maybe) if spec else maybe.item, None), spec
        )
        return shown if spec else maybe_text(stager, maybe, shown)


def _for_both(stager: Stager, maybe: Maybe, use: Callable[[Any], None]) -> None:
    stager.branch(Number(maybe.present), lambda: use(maybe.item), lambda: use(None))


def _capture(
    stager: Stager, argument: Any, as_text: bool
) -> tuple[list[Value], Callable[..., Any]]:
    """The staged values in an argument, and a function from their arrays to the argument."""
    if isinstance(argument, OneOf):
        return stager.session.texts.template(str(argument))
    argument = stager.session.path.use(argument)
    mixed = stager.session.mixed.of(argument)
    if mixed is not None and mixed.level is not None:
        return mixed.parts(value_of(argument)), as_found
    if isinstance(argument, Number):
        return [argument.value], lambda array: array.item()
    if isinstance(argument, Tensor) and not as_text:
        return [untracked(argument._read())], lambda array: Tensor._wrap(Array(array.copy()))
    if not as_text and not isinstance(argument, str):
        if is_constant(argument) or isinstance(argument, (type, BaseException)):
            return [], lambda: argument
    return stager.session.texts.template(stager.call(str)(argument))
