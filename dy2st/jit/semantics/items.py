"""Subscripts and membership while staging."""

from __future__ import annotations

import functools
import operator
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from dy2st.jit.merging import sequences
from dy2st.jit.merging.exits import Flag
from dy2st.jit.semantics import arrays, polyfills
from dy2st.jit.semantics.arguments import as_number, call_opaque, for_tensor_code
from dy2st.jit.semantics.arithmetic import binary
from dy2st.jit.semantics.attributes import store, user_method
from dy2st.jit.semantics.cases import cases, item_or, pick
from dy2st.jit.semantics.chosen import as_key
from dy2st.jit.semantics.iteration import iterate
from dy2st.jit.semantics.looping import fold
from dy2st.jit.semantics.mixed_calls import call_on_mixed
from dy2st.jit.semantics.truth import any_of, or_, truth_of
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import CONTAINERS, is_constant, sequence_class
from dy2st.jit.state.places import UNSET, Contents, DictEntry
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import Conflict, Unbound, is_undecided
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number, number_value, require
from dy2st.tensor.engine.size import Size
from dy2st_core.converted.operators import call
from dy2st_core.ir import literal
from dy2st_core.ir.dtypes import INT64, is_int


def _is_staged_index(key: Any) -> bool:
    return isinstance(key, Number) or (isinstance(key, Handle) and not key._peek().shape)


def _plain_key(thing: Any, key: Any) -> Any:
    """`key` with numbers for staged NumPy scalars. A 0-d array is an index, but has no hash."""
    if type(key) is slice and isinstance(thing, (list, tuple)):
        return slice(*map(as_number, (key.start, key.stop, key.step)))
    is_hashed = isinstance(thing, (dict, set, frozenset))
    if not isinstance(key, StagedArray) or (is_hashed and not key.surely_scalar()):
        return key
    return as_number(key) if is_hashed or is_int(key.dtype) else key


def _are_like_numbers(items: Sequence[Any]) -> bool:
    """Whether all are numbers of one class, which a run-time list would keep."""
    classes = {item.python_type if isinstance(item, Number) else type(item) for item in items}
    return len(classes) == 1 and classes <= {bool, int, float, complex, np.float64}


def entry(session: Session, mapping: dict[Any, Any], key: Any) -> Any:
    """What a dict has under `key`, as it is stored; or UNSET."""
    refuse_staged_text(key)
    if session.identities.chosen(key):
        as_key(session, key)
    return session.heap.observe(DictEntry(mapping, key))


def get_item(session: Session, thing: Any, key: Any) -> Any:
    if (method := user_method(session, thing, "__getitem__")) is not None:
        return method(key)
    if isinstance(thing, StagedArray) or arrays.is_staged_lookup(thing, key):
        return arrays.get_item(session, thing, key)
    key = _plain_key(thing, key)
    if isinstance(thing, Handle):
        if mixed := session.mixed.of(thing):
            mixed.require_tensor()
        return call_on_mixed(session, thing.__getitem__, for_tensor_code(session, key))  # type: ignore[index]
    if isinstance(thing, dict) and isinstance(key, Number):
        return by_staged_key(session, thing, key, lambda: _missing(thing, key))
    if isinstance(thing, dict):
        value = entry(session, thing, key)
        if isinstance(value, Unbound) and hasattr(type(thing), "__missing__"):
            value = item_or(session, value, lambda: _default_for(session, thing, key))
        return session.path.fetch(_default_for(session, thing, key) if value is UNSET else value)
    if isinstance(thing, sequences.StagedSequence):
        iter(thing)  # raises
    if isinstance(thing, deque) and sequences.has_staged_length(thing):
        return sequences.list_item(session, sequences.as_staged_list(session, thing), key)
    if not isinstance(thing, (list, tuple)):
        refuse_staged_text(thing)
        return (
            thing[key] if is_constant(thing) else call_opaque(session, operator.getitem, thing, key)
        )
    session.heap.observe_whole(thing)
    _refuse_unmerged(thing)
    if sequences.has_staged_length(thing):
        if isinstance(key, slice):
            return _staged_slice(session, list(thing), key)
        if not (isinstance(key, int) and -len(thing) < key < 0):
            return sequences.list_item(session, sequences.as_staged_list(session, thing), key)
    elif isinstance(key, slice) and any(map(_is_staged_index, (key.start, key.stop))):
        if sequence_class(thing) is list and thing:
            return _staged_slice(session, list(thing), key)
    elif _is_staged_index(key):
        if not all(isinstance(item, Handle) for item in thing) and not _are_like_numbers(thing):
            return pick(session, _position(thing, key), thing, session.path.fetch)
        return sequences.list_item(session, sequences.as_staged_list(session, thing), key)
    value = thing[key]
    return session.heap.new(value) if isinstance(key, slice) else session.path.fetch(value)


def _refuse_unmerged(items: Sequence[Any]) -> None:
    """A list whose contents could not be merged holds one Conflict, whatever its real length."""
    if isinstance(items, list) and len(items) == 1 and type(items[0]) is Conflict:
        items[0].refuse()


def _default_for(session: Session, mapping: Any, key: Any) -> Any:
    """What a dict gives for a key that it does not have."""
    if getattr(mapping, "default_factory", None) is not None:
        value = call(mapping.default_factory)()
        store(session, mapping, DictEntry(mapping, key), value)
        return value
    if hasattr(type(mapping), "__missing__"):
        return (user_method(session, mapping, "__missing__") or mapping.__missing__)(key)
    raise KeyError(key)


def _position(sequence: Sequence[Any], key: Any) -> Number:
    """A staged index into a Python sequence, checked and counted from the start."""
    index = sequences.as_index(key)
    in_range = (index >= -len(sequence)) & (index < len(sequence))
    require(in_range, IndexError, f"{type(sequence).__name__} index out of range")
    position: Number = Number(index) % len(sequence)
    return position


def _staged_slice(session: Session, items: list[Any], key: slice) -> Any:
    """A slice of a list whose length the run decides."""
    staged = sequences.as_staged_sequence(session, items)
    step = 1 if key.step is None else operator.index(key.step)
    low, high = (0, staged.length) if step > 0 else (-1, staged.length - 1)

    def bound(given: Any, default: Any) -> Any:
        if given is None:
            return default
        index = Number(sequences.as_index(given))
        return call(max)(low, call(min)(high, index + (index < 0) * staged.length))

    first, last = (low, high) if step > 0 else (high, low)
    indices = sequences.staged_range(bound(key.start, first), bound(key.stop, last), step)
    chosen = sequences.StagedSequence(indices.length, lambda i: staged.item(indices.item(i)))
    return call(list)(chosen)


def by_staged_key(
    session: Session,
    mapping: dict[Any, Any],
    key: Number,
    missing: Callable[[], Any],
    use: Callable[[Any], Any] | None = None,
) -> Any:
    """The entry whose key equals a staged number, or `use` of that key; or else `missing()`."""
    use = use or functools.partial(get_item, session, mapping)
    keys = [each for each in iterate(session, mapping) if number_value(each) is not None]
    position = Number(literal(0, INT64))
    for index, each in enumerate(keys, 1):
        position += (key == each) * index
    options = [missing, *(functools.partial(use, each) for each in keys)]
    return pick(session, position, options, lambda option: option())


def _missing(mapping: dict[Any, Any], key: Number) -> NoReturn:
    if hasattr(mapping, "__missing__"):
        hash(key)  # refuses, since the dict would need the key itself
    raise KeyError(format(key))


def set_item(
    session: Session, thing: Any, key: Any, value: Any, default_only: bool = False
) -> None:
    """Store `value`, or delete the item if that is UNSET."""
    deleting, key = value is UNSET, _plain_key(thing, key)
    arguments = (key,) if deleting else (key, value)
    native: Any = operator.delitem if deleting else operator.setitem
    method = user_method(session, thing, "__delitem__" if deleting else "__setitem__")
    if method is not None and not default_only:
        method(*arguments)
    elif isinstance(thing, Handle):
        prepared = [for_tensor_code(session, each) for each in arguments]
        call_on_mixed(session, lambda given: native(thing, *given), prepared)
    elif isinstance(thing, StagedArray) and not deleting:
        arrays.set_item(session, thing, key, value)
    elif type(thing) is dict and isinstance(key, Number) and thing:
        # A new key cannot be staged, so a run that needs one fails and is done eagerly.
        session.inputs.need_fixed_sizes("A number that may be a size is the key of a new entry.")
        write = functools.partial(set_item, session, thing, value=value)
        by_staged_key(session, thing, key, lambda: _missing(thing, key), write)
    elif isinstance(thing, dict):
        refuse_staged_text(key)
        as_key(session, key)
        if deleting and session.path.settle(entry(session, thing, key)) is UNSET:
            raise KeyError(key)
        store(session, thing, DictEntry(thing, key), value)
    elif isinstance(thing, list):
        _set_list_item(session, thing, key, value)
    else:
        call_opaque(session, native, thing, *arguments)


def _with_one_change(session: Session, items: list[Any], key: Any, value: Any) -> Any:
    """The contents of a run-time list after a change that needs no loop over it, or else None."""
    if value is not UNSET:
        longer = sequences.joined(session, [*items, value])
        return None if longer is None else sequences.with_last_moved(session, longer, key)
    whole = sequences.joined(session, items) if isinstance(key, int) and key == 0 else None
    return None if whole is None else sequences.without_first(session, whole)


def _set_list_item(session: Session, items: list[Any], key: Any, value: Any) -> None:
    is_slice = isinstance(key, slice)
    session.heap.observe_whole(items)
    if is_slice and value is not UNSET:
        value = call(list)(value)
    is_whole = is_slice and key.start is key.stop is key.step is None
    if not is_whole:
        _refuse_unmerged(items)
    is_in_tail = isinstance(key, int) and -len(items) < key < 0
    is_staged = any(map(sequences.has_staged_length, (items, value) if is_slice else (items,)))
    if is_staged and not is_whole and not is_in_tail:
        if is_slice and key.step is not None:
            sequences.refuse_list_use("Assigning to a slice with a step")
        if not is_slice and (edited := _with_one_change(session, items, key, value)) is not None:
            session.heap.before_write(items, Contents(items))
            list.__setitem__(items, slice(None), [edited])
            return
        new = value if is_slice and value is not UNSET else [] if value is UNSET else [value]
        call(polyfills.replace)(items, key, session.heap.new(new))
    elif _is_staged_index(key):
        write = functools.partial(_set_list_item, session, items, value=value)
        pick(session, _position(items, key), range(len(items)), write)
    else:
        session.heap.before_write(items, Contents(items))
        if value is UNSET:
            list.__delitem__(items, key)
        else:
            list.__setitem__(items, key, value)


def contains(session: Session, container: Any, item: Any) -> Flag:
    if (method := user_method(session, container, "__contains__")) is not None:
        return truth_of(session, method(item))
    if isinstance(container, StagedArray):
        return truth_of(session, binary(session, "eq", container, item).any())
    if isinstance(container, (dict, set, frozenset, range)):
        item = _plain_key(container, item)
    if isinstance(container, dict) and not isinstance(item, Number):
        value = entry(session, container, item)
        return Number(value.present) if isinstance(value, Unbound) else value is not UNSET
    if isinstance(container, range) and isinstance(item, Number) and item.python_type is int:
        position = (item - container.start) // container.step
        on_step = (item - container.start) % container.step == 0
        return on_step & (position >= 0) & (position < len(container))  # type: ignore[no-any-return]
    if sequences.has_staged_length(container) and not isinstance(container, Handle):

        def seen(found: Flag, each: Any) -> Any:
            return or_(session, found, lambda: truth_of(session, binary(session, "eq", item, each)))

        return truth_of(session, fold(session, container, False, seen))
    compared = isinstance(container, (list, tuple)) and (
        isinstance(item, (Handle, Size, StagedArray)) or any(map(is_undecided, container))
    )
    if compared or (isinstance(item, Number) and isinstance(container, (*CONTAINERS, frozenset))):
        session.guards.pin(item)
        held = iterate(session, container)
        return any_of(session, (each is item or binary(session, "eq", item, each) for each in held))
    if isinstance(container, Handle):
        return truth_of(session, (container == item).any())
    as_key(session, item)
    return bool(call_opaque(session, operator.contains, container, item))


def in_(session: Session, item: Any, container: Any, /) -> Any:
    container = session.path.use(container)
    return cases(session, item, functools.partial(contains, session, container))
