"""Calls into code that is not converted.

Nothing is known of what it reads or writes. So all that it is handed gets guarded, and is compared
before and after for the journal. Calls that differ each time are refused, never baked in.
"""

from __future__ import annotations

import datetime
import io
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dy2st.jit.kinds import CONTAINERS, SEQUENCES, is_constant, is_plain_instance, parts_of
from dy2st.jit.places import UNSET, Contents, Entry
from dy2st.jit.sequences import refuse_list_use
from dy2st.jit.session import Session
from dy2st.jit.text import refuse_staged_text
from dy2st.jit.undecided import Conflict, Unbound
from dy2st.tensor.handle import Handle
from dy2st.tensor.number import StagedList
from dy2st_core.ir import StagingError

_UNREPEATABLE_MODULES = (
    *("random", "_random", "numpy.random", "secrets", "uuid", "time"),
    *("queue", "_queue", "socket", "_socket", "subprocess"),
)
_UNREPEATABLE = (
    *(input, open, os.urandom, os.times),
    *(datetime.datetime.now, datetime.datetime.today, datetime.date.today),
)


def name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def refuse_unrepeatable(session: Session, function: Any) -> None:
    receiver = getattr(function, "__self__", None)
    owner = (
        function if receiver is None or isinstance(receiver, types.ModuleType) else type(receiver)
    )
    module = f"{getattr(owner, '__module__', None)}."
    differs = module.startswith(tuple(f"{name}." for name in _UNREPEATABLE_MODULES))
    if differs and session.journal.knows(receiver):
        return  # a generator that this call made, from a seed
    is_builtin = isinstance(function, types.BuiltinFunctionType)
    if differs or isinstance(receiver, io.IOBase) or (is_builtin and function in _UNREPEATABLE):
        raise StagingError(
            f"`{name_of(function)}` may do something else on each call, but it would run only "
            "once, while the function is staged.",
            "Call it outside and pass the result in as a tensor, or use dy2st's random functions.",
        )


def is_seeded_generator(function: Any, arguments: tuple[Any, ...]) -> bool:
    makes_one = name_of(function) in ("Random", "RandomState", "default_rng")
    return makes_one and len(arguments) == 1 and isinstance(arguments[0], int)


def refuse_older_iterator(session: Session, thing: Any) -> None:
    """An iterator's position cannot be rolled back, or carried."""
    if (
        not isinstance(thing, Iterator)
        or is_plain_instance(thing)
        or not session.journal.is_older(thing)
    ):
        return
    if session.journal.is_outside(thing):
        raise StagingError(
            "This advances an iterator from outside the compiled function, which would happen "
            "only once, while the function is staged.",
            "Call next() outside, and pass the item in.",
        )
    raise StagingError(
        "This advances an iterator inside a branch or loop that a tensor decides.",
        "Make a list or a tensor of the items first, and index that.",
    )


def refuse_undecided(session: Session, container: Any) -> None:
    """Python is about to take a container whole, so the run must have no say in what it holds."""
    if id(container) in session.unordered:
        raise StagingError(
            "The order of this dict's keys is decided at run time, but Python needs it here.",
            "Give it the same keys, in the same order, on every path.",
        )
    for item in (
        dict.values(container) if isinstance(container, dict) else Contents(container).get()
    ):
        if isinstance(item, StagedList):
            refuse_list_use("This use")
        if isinstance(item, Conflict) and not isinstance(container, (dict, tuple)):
            item.refuse()
        if isinstance(item, Unbound):
            raise StagingError(
                "Whether this dict has one of its keys is decided at run time, but Python needs "
                "to know here.",
                "Give it the key before the branch or loop; the value may be None.",
            )


def reach(session: Session, things: Iterable[Any], through_objects: int) -> list[Any]:
    """Guard the containers within `things`, and list them. Objects are entered only so deep."""
    found: dict[int, Any] = {}
    frontier = [(thing, through_objects) for thing in things]
    while frontier:
        thing, depth = frontier.pop()
        if is_constant(thing) or isinstance(thing, (Handle, type)) or id(thing) in found:
            continue
        if isinstance(thing, CONTAINERS):
            found[id(thing)] = thing
            if session.journal.is_outside(thing):
                session.guards.note_whole(thing)
            if isinstance(thing, (dict, *SEQUENCES)):
                frontier += [(part, depth) for part in (parts_of(thing) or {}).values()]
        elif depth and type(getattr(thing, "__dict__", None)) is dict:
            if not isinstance(thing, (types.ModuleType, types.FunctionType)):
                frontier.append((session.attributes(thing), depth - 1))
    return list(found.values())


def call_opaque(
    session: Session,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    keywords: dict[str, Any],
    through_objects: int = 1,
) -> Any:
    receiver = getattr(function, "__self__", None)
    given = [receiver, *arguments, *keywords.values()]
    if not isinstance(function, (type, types.FunctionType, types.BuiltinFunctionType)):
        given.append(function)
    for thing in given:
        refuse_older_iterator(session, thing)
        if isinstance(thing, CONTAINERS) and not isinstance(thing, np.ndarray):
            refuse_undecided(session, thing)
    if not (isinstance(receiver, (str, list)) or _makes_exception(function)):
        refuse_staged_text(*given)
    containers = reach(session, given, through_objects)
    copies = [(thing, _copy(thing)) for thing in containers if not isinstance(thing, tuple)]
    try:
        result = [function(*arguments, **keywords)]
    finally:
        for thing, before in copies:
            _journal_changes(session, thing, before)
    has_own = any(_is_own(session, thing) for thing in given)
    note_result(session, result, may_be_outside=not has_own)
    return result[0]


def _is_own(session: Session, thing: Any) -> bool:
    """Whether a result could have come out of `thing`, which this call made."""
    is_inert = is_constant(thing) or callable(thing) or isinstance(thing, Handle)
    return not is_inert and not session.journal.is_outside(thing)


def _makes_exception(function: Any) -> bool:
    if isinstance(getattr(function, "__self__", None), BaseException):
        return True
    return isinstance(function, type) and issubclass(function, BaseException)


def _copy(container: Any) -> Any:
    return dict(dict.items(container)) if isinstance(container, dict) else Contents(container).get()


def _journal_changes(session: Session, container: Any, before: Any) -> None:
    contents, changes = Contents(container), {}
    if isinstance(container, dict):
        for key in itertools.chain(before, container):
            if before.get(key, UNSET) is not dict.get(container, key, UNSET):
                changes[Entry(container, key)] = before.get(key, UNSET)
        before = list(before)
        grew = contents.unchanged(before, contents.get()[: len(before)])
    if not (isinstance(container, dict) and grew) and not contents.unchanged(
        before, contents.get()
    ):
        changes[contents] = before  # type: ignore[index]
    for place, value in changes.items():
        session.journal.record_value(place, value)
    if changes:
        session.aliases.before_write(container)


def _references(box: list[Any], index: int) -> int:
    return sys.getrefcount(box[index])


_UNSHARED = _references([object()], 0)


def note_result(session: Session, box: list[Any], may_be_outside: bool) -> None:
    """Tell where the object in `box` comes from. One that nothing else refers to is new."""
    if is_constant(box[0]) or isinstance(box[0], Handle) or session.journal.knows(box[0]):
        return
    if _references(box, 0) == _UNSHARED:
        note_new(session, box[0])
    elif may_be_outside and id(box[0]) not in session.guards.nodes:
        session.guards.adopt(box[0], "the result of a call")


def note_new(session: Session, thing: Any) -> None:
    session.journal.born(thing)
    parts = list((parts_of(thing) or {}).values())
    for index in range(len(parts)):
        # Its holder has one reference, as `parts` has.
        if _references(parts, index) == _UNSHARED + 1 and not is_constant(parts[index]):
            note_new(session, parts[index])


def touch_all(session: Session, container: Any) -> None:
    """Journal all of a container, ahead of writes that nothing will report."""
    if isinstance(container, dict):
        for key in container:
            session.journal.record(Entry(container, key))
    if not isinstance(container, tuple):
        session.journal.record(Contents(container))
