"""Calls into code that is not converted.

Nothing is known of what it reads or writes. So all that it is handed gets guarded, and is compared
before and after for the journal. Calls that differ each time are refused, never baked in.
"""

from __future__ import annotations

import array
import copy
import datetime
import gc
import io
import itertools
import operator
import os
import pathlib
import pickle
import random
import re
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from dy2st.jit.merging.sequences import refuse_list_use
from dy2st.jit.policy import is_converted, is_user_class
from dy2st.jit.semantics import variables
from dy2st.jit.state import kinds
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import CONTAINERS, is_code, is_constant, parts_of
from dy2st.jit.state.places import UNSET, Contents, DictEntry, Place, Slot, entries_of
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import Conflict, Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe, StagedList
from dy2st_core.ir import StagingError
from dy2st_core.ir.location import is_own_module

ALL_THE_WAY = 16  # objects deep, for code that may read anything that it can reach
_DEEP = (copy.deepcopy, pickle.dumps)
_COMPARING = (operator.eq, operator.ne, operator.contains)
_CLASS_TESTS = frozenset(["isinstance", "type", "int", "isscalar"])
_GETTER = re.compile(r"get|is[_A-Z]")
# These change in ways that the journal cannot copy or compare.
_HIDDEN_STATE = (bytearray, array.array, random.Random, np.random.RandomState, np.random.Generator)
_UNREPEATABLE_MODULES = (
    *("random", "_random", "numpy.random", "secrets", "uuid", "time", "_contextvars"),
    *("queue", "_queue", "socket", "_socket", "subprocess", "shutil", "glob", "tempfile"),
)
_UNREPEATABLE = (
    *(input, open, datetime.datetime.now, datetime.datetime.today, datetime.date.today),
    *(os.urandom, os.times, os.system, os.listdir, os.scandir, os.walk, os.stat, os.mkdir),
    *(os.makedirs, os.remove, os.unlink, os.rename, os.replace, os.rmdir),
    *(os.path.exists, os.path.isfile, os.path.isdir, os.path.getsize, os.path.getmtime),
    *(np.load, np.loadtxt, np.fromfile, np.genfromtxt, np.save, np.savez, np.savetxt),
    *(getattr(pathlib.Path, name) for name in {*dir(pathlib.Path)} - {*dir(pathlib.PurePath)}),
)


def name_of(function: Any) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def refuse_unrepeatable(session: Session, function: Any) -> None:
    receiver = getattr(function, "__self__", None)
    is_free = receiver is None or isinstance(receiver, types.ModuleType)
    owner = function if is_free else type(receiver)
    module = f"{getattr(owner, '__module__', None)}."
    differs = module.startswith(tuple(f"{name}." for name in _UNREPEATABLE_MODULES))
    if differs and session.journal.knows(receiver):
        return  # a generator that this call made, from a seed
    target = function.__func__ if isinstance(function, types.MethodType) else function
    listed = any(type(target) is type(each) and target == each for each in _UNREPEATABLE)
    if differs or listed or isinstance(receiver, io.IOBase):
        raise StagingError(
            f"`{name_of(function)}` may do something else on each call, but it would run only "
            "once, while the function is staged.",
            "Call it outside and pass the result in as a tensor, or use dy2st's random functions.",
        )


def is_getter(session: Session, function: Any, arguments: Any, keywords: dict[str, Any]) -> bool:
    """Whether a call only reports a library's own state, as `os.getpid` and `event.is_set` do."""
    receiver = getattr(function, "__self__", None)
    if not _GETTER.match(getattr(function, "__name__", "")) or isinstance(receiver, CONTAINERS):
        return False
    if receiver is not None and not session.journal.is_outside(receiver):
        return False
    session.guards.pin(receiver)
    return all(map(is_constant, (*arguments, *keywords.values())))


def is_seeded_generator(function: Any, arguments: tuple[Any, ...]) -> bool:
    makes_one = name_of(function) in ("Random", "RandomState", "default_rng")
    return makes_one and len(arguments) == 1 and isinstance(arguments[0], int)


def refuse_older_iterator(session: Session, thing: Any) -> None:
    """An iterator's position cannot be rolled back, or carried."""
    journal = session.journal
    if id(thing) in session.iterators.spent:
        raise StagingError(
            "A tensor decides where an earlier loop over this iterator stops, so what is left of "
            "it is not known.",
            "Make a list or a tensor of the items first, and index that.",
        )
    if isinstance(thing, _HIDDEN_STATE) and journal.is_older(thing):
        raise StagingError(
            f"This {type(thing).__name__} was made outside the compiled function, or outside a "
            "branch or loop on a tensor, and changes to it cannot be followed.",
            "Use a tensor or a list, or dy2st's random functions.",
        )
    if (
        not isinstance(thing, Iterator)
        or kinds.is_plain_instance(thing)
        or not journal.is_older(thing)
    ):
        return
    if journal.is_outside(thing):
        raise StagingError(
            "This advances an iterator from outside the compiled function, which would happen "
            "only once, while the function is staged.",
            "Call next() outside, and pass the item in.",
        )
    raise StagingError(
        "This advances an iterator inside a branch or loop that a tensor decides.",
        "Make a list or a tensor of the items first, and index that.",
    )


def iterators_behind(iterable: Any) -> dict[int, Any]:
    """By id, the iterators that may advance when a loop takes items from `iterable`."""
    found: dict[int, Any] = {}
    frontier = [iterable] if isinstance(iterable, Iterator) else []
    for thing in frontier:
        if isinstance(thing, (Iterator, tuple, types.CellType)) and id(thing) not in found:
            found[id(thing)] = thing
            frontier += gc.get_referents(thing)
    return {key: thing for key, thing in found.items() if isinstance(thing, Iterator)}


def refuse_undecided(session: Session, container: Any) -> None:
    """Python is about to take a container whole, so the run must have no say in what it holds."""
    if not isinstance(container, CONTAINERS) or isinstance(container, np.ndarray):
        return
    session.heap.flush(container)
    if session.key_orders.is_undecided(container):
        raise StagingError(
            "The order of this dict's keys is decided at run time, but Python needs it here.",
            "Give it the same keys, in the same order, on every path.",
        )
    items = dict.values(container) if isinstance(container, dict) else Contents(container).get()
    for item in items:
        if isinstance(item, StagedList):
            refuse_list_use("This use")
        if type(item) is Conflict and not isinstance(container, (dict, tuple)):
            item.refuse()
        if isinstance(item, Unbound):
            raise StagingError(
                "Whether this dict has one of its keys is decided at run time, but Python needs "
                "to know here.",
                "Give it the key before the branch or loop; the value may be None.",
            )


def reach(session: Session, things: Iterable[Any], through_objects: int) -> list[Any]:
    """Guard what unconverted code could read through `things`, and list the containers in it.

    Objects are entered only so deep. The user's functions and special methods may be called back.
    """
    found: dict[int, Any] = {}
    entered: dict[int, int] = {}
    frontier = [(thing, through_objects) for thing in things]
    while frontier:
        thing, depth = frontier.pop()
        if is_constant(thing) or isinstance(thing, Handle) or id(thing) in found:
            continue
        if isinstance(thing, CONTAINERS):
            found[id(thing)] = thing
            session.heap.observe_whole(thing)
            if isinstance(thing, (dict, *kinds.SEQUENCES)):
                frontier += [(part, depth) for part in (parts_of(thing) or {}).values()]
        elif parts := kinds.wrapped_by(thing):
            frontier += [(part, depth) for part in parts]
        elif not depth or isinstance(thing, types.ModuleType):
            continue
        elif hasattr(type(thing), "_inlined"):
            continue  # A compiled function guards its own reads, and its cache is no state.
        elif isinstance(thing, types.FunctionType):
            guard_function(session, thing)
        elif isinstance(thing, type):
            frontier += [(part, depth - 1) for part in _members(session, thing, depth)]
        elif entered.get(id(thing), 0) < depth:
            entered[id(thing)] = depth
            frontier.append((type(thing), depth))
            # A library reads its own objects, and plain data, to any depth.
            is_foreign = not (is_user_class(type(thing)) or is_own_module(type(thing).__module__))
            inner = depth if is_foreign or kinds.is_record(thing) else depth - 1
            if type(getattr(thing, "__dict__", None)) is dict:
                frontier.append((session.heap.attributes(thing), inner))
            if kinds.is_plain_instance(thing):
                session.heap.buffer.flush(thing)
                slots = (
                    session.heap.observe(Slot(thing, name)) for name in kinds.slot_names(thing)
                )
                frontier += [(part, inner) for part in slots]
    return list(found.values())


def _members(session: Session, kind: type, depth: int) -> list[Any]:
    """Guard the methods of a user's class that unconverted code may call, and give its data."""
    data = []
    for owner in kind.__mro__:
        if not is_user_class(owner) or is_own_module(owner.__module__):
            continue
        session.heap.buffer.flush(owner)
        for name, member in list(vars(owner).items()):
            function = getattr(member, "fget", None) if type(member) is property else member
            if isinstance(function, types.FunctionType) and function.__name__ != "__annotate__":
                # A library knows only special methods, while the user's own code knows them all.
                special = name.startswith("__") and name not in ("__init__", "__call__")
                if special or depth > 1:
                    guard_function(session, function)
            elif not (name[0] == name[-1] == "_" or hasattr(type(member), "__get__")):
                data.append(session.heap.observe(Slot(owner, name)))
    return data


def guard_function(session: Session, function: Any, /) -> None:
    """Guard what a function that runs as it is could read by name, and so for its callees."""
    if function in session.guards.in_progress or not is_converted(variables.module_of(function)):
        return
    session.guards.in_progress.add(function)
    try:
        variables.adopt_function(session, function)
        variables.touch_written(session, function, nested=True)
        if _CLASS_TESTS.intersection(function.__code__.co_names):
            problem = f"`{name_of(function)}` is not converted, and may ask if a size is an int."
            session.inputs.need_fixed_sizes(problem)
        for name in variables.names_used(function.__code__, ("LOAD",), nested=True):
            value = _guarded(session, variables.variable_place(session, function, name))
            _touch_all(session, _named(session, value, function))
    finally:
        session.guards.in_progress.remove(function)


def evaluated(session: Session, source: Any, frame: types.FrameType, /) -> Any:
    """Guard and journal what `eval` or `exec` can reach from `source`."""
    refuse_staged_text(source)
    code = source
    if not isinstance(source, types.CodeType):
        code = compile(source.lstrip(), "<string>", "exec")
    guard_function(session, types.FunctionType(code, frame.f_globals))
    own = [frame.f_locals[name] for name in code.co_names if name in frame.f_locals]
    _touch_all(session, own)
    return source


def _guarded(session: Session, place: Place) -> Any:
    session.heap.buffer.flush_place(place)
    value = place.get()
    if session.journal.is_outside(place.owner):
        session.guards.note(place, session.journal.originals.get(place, value))
    return value


def _named(session: Session, value: Any, function: types.FunctionType) -> list[Any]:
    """`value`; or if that is a module, those of its attributes that `function` mentions."""
    found, modules = [value], []
    for thing in found:
        if isinstance(thing, types.ModuleType) and thing not in modules:
            modules.append(thing)
            for name in filter(vars(thing).__contains__, function.__code__.co_names):
                if is_converted(thing.__name__):
                    found.append(_guarded(session, DictEntry(session.heap.attributes(thing), name)))
                elif isinstance(member := vars(thing)[name], types.ModuleType) or is_code(member):
                    found.append(member)
        elif is_code(thing) and not isinstance(thing, type):
            refuse_unrepeatable(session, thing)
    return found


def call_watched(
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
        refuse_undecided(session, thing)
    makes_exception = isinstance(function, type) and issubclass(function, BaseException)
    if not (makes_exception or isinstance(receiver, (str, list, BaseException))):
        refuse_staged_text(*given)
    is_deep = any(function is each for each in _DEEP)
    containers = reach(session, given, ALL_THE_WAY if is_deep else through_objects)
    if any(function is each for each in _COMPARING):
        refuse_staged_text(*(p for each in containers for p in (parts_of(each) or {}).values()))
    if str(getattr(function, "__module__", "")).startswith("numpy"):
        parts = (part for each in (given, *containers) for part in (parts_of(each) or {}).values())
        if any(isinstance(part, Number) for part in parts):
            session.inputs.need_fixed_sizes("NumPy is given a number that may be a size.")
    copies = [(thing, _copy(thing)) for thing in containers if not isinstance(thing, tuple)]
    try:
        result = [function(*arguments, **keywords)]
    except TypeError:
        _refuse_stand_ins([arguments, keywords, *containers])
        raise
    finally:
        for thing, before in copies:
            _journal_changes(session, thing, before)
    has_own = any(_is_own(session, thing) for thing in given)
    note_result(session, result, may_be_outside=not has_own)
    return result[0]


def _refuse_stand_ins(containers: list[Any]) -> None:
    """A library has rejected the class of something, which may not be the class that eager has."""
    for container in containers:
        for part in (parts_of(container) or {}).values():
            if isinstance(part, Conflict):
                part.refuse()
            if isinstance(part, (Number, Maybe, StagedArray)):
                bool(part)  # refuses


def _is_own(session: Session, thing: Any) -> bool:
    """Whether a result could have come out of `thing`, which this call made."""
    is_inert = is_constant(thing) or callable(thing) or isinstance(thing, Handle)
    return not is_inert and not session.journal.is_outside(thing)


def _copy(container: Any) -> Any:
    return entries_of(container) if isinstance(container, dict) else Contents(container).get()


def _journal_changes(session: Session, container: Any, before: Any) -> None:
    contents, changes = Contents(container), dict[Place, Any]()
    is_dict, now, added = isinstance(container, dict), contents.get(), []
    if is_dict:
        for key in itertools.chain(before, container):
            if before.get(key, UNSET) is not dict.get(container, key, UNSET):
                changes[DictEntry(container, key)] = before.get(key, UNSET)
        before = list(before)
        now, added = now[: len(before)], now[len(before) :]  # new keys are undone as entries
    if is_reordered := not contents.unchanged(before, now):
        changes[contents] = before
    for place, value in changes.items():
        session.journal.record_value(place, value)
    if changes:
        session.aliases.before_write(container)
    if is_dict:
        session.key_orders.put_last(container, now + added if is_reordered else added)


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


def _touch_all(session: Session, things: Iterable[Any]) -> None:
    """Guard and journal all that `things` reach, ahead of writes that nothing will report."""
    for container in reach(session, things, ALL_THE_WAY):
        for key in container if isinstance(container, dict) else ():
            session.journal.record(DictEntry(container, key))
        if not isinstance(container, tuple):
            session.journal.record(Contents(container))
