"""Methods of lists and dicts that touch less than the whole container, and so guard less."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2st.jit.merging import sequences
from dy2st.jit.semantics import items, polyfills
from dy2st.jit.state.places import UNSET, Contents
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import Conflict, OneOf, Unbound
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager


def method_for(stager: Stager, receiver: Any, method: Any) -> Callable[..., Any] | None:
    name = method.__name__
    handler: Any = None
    if isinstance(receiver, list):
        staged = sequences.has_staged_length(receiver)
        handler = (_STAGED_LIST_METHODS if staged else _LIST_METHODS).get(name)
    elif isinstance(receiver, dict):
        handler = _DICT_METHODS.get(name)
        if name in ("keys", "values", "items") and has_optional_keys(stager.session, receiver):
            handler = functools.partial(_view, name)
        if name == "copy" and type(receiver) is dict:
            handler = _copy
    elif isinstance(receiver, deque) and sequences.has_staged_length(receiver):
        handler = _STAGED_DEQUE_METHODS.get(name)
    elif isinstance(receiver, str) and name == "format":
        handler = _format
    return handler and functools.partial(handler, stager, receiver)


def _extend(stager: Stager, receiver: list[Any], iterable: Any) -> None:
    """The list is not read, so appending to an outside one does not stage again as it grows."""
    if stager.needs_for(iterable := stager.source(iterable)):
        stager.for_(iterable, functools.partial(_append, stager, receiver), None)
        return
    added = list(stager.iterate(iterable))
    stager.session.heap.before_write(receiver, contents := Contents(receiver))
    is_outside = stager.session.journal.is_outside(receiver)
    held = contents.get() if is_outside else receiver
    if len(held) == 1 and type(held[0]) is Conflict:
        return  # it stays unreadable
    if is_outside:
        contents.set(held + added)
    else:
        list.extend(receiver, added)


def _append(stager: Stager, receiver: list[Any], item: Any) -> None:
    _extend(stager, receiver, (item,))


def _pop(stager: Stager, receiver: list[Any], index: Any = -1) -> Any:
    if not (isinstance(index, int) and index == -1):
        return stager.call(polyfills.pop)(receiver, index)
    stager.session.heap.before_write(receiver, Contents(receiver))
    if len(receiver) > 1:
        return receiver.pop()
    receiver[0], item = sequences.pop_item(stager.session, receiver[0])
    return item


def _clear(stager: Stager, receiver: list[Any]) -> None:
    stager.session.heap.before_write(receiver, Contents(receiver))
    receiver.clear()


def _sort(stager: Stager, receiver: list[Any], **how: Any) -> None:
    items.set_item(stager, receiver, slice(None), stager.call(sorted)(receiver, **how), True)


def _polyfilled(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda stager, *arguments: stager.call(function)(*arguments)


def _on_deque(edit: Callable[..., Any]) -> Callable[..., Any]:
    """A method of a deque of run-time length, from `edit(list, maxlen, *arguments)`."""

    def method(stager: Stager, receiver: deque[Any], *arguments: Any) -> Any:
        session, contents = stager.session, Contents(receiver)
        edited = stager.new(contents.get())
        result = stager.call(edit)(edited, receiver.maxlen, *arguments)
        session.heap.before_write(receiver, contents)
        contents.set([sequences.as_staged_list(session, edited)])
        return result

    return method


def or_default(stager: Stager, value: Any, default: Any = UNSET) -> Any:
    """A stored value, or `default` on the paths where nothing is stored."""
    if isinstance(value, Unbound) and default is not UNSET:
        value = stager.branch(Number(value.present), lambda: value.item, lambda: default)
    return stager.session.path.settle(default if value is UNSET else value)


def _get(stager: Stager, receiver: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if isinstance(key, Number):
        return items.by_staged_key(stager, receiver, key, lambda: default)
    return or_default(stager, items.entry(stager, receiver, key), default)


def _setdefault(stager: Stager, receiver: dict[Any, Any], key: Any, default: Any = None) -> Any:
    value = _get(stager, receiver, key, default)
    if not isinstance(dict.get(receiver, key, UNSET), Unbound) and key in receiver:
        return value
    items.set_item(stager, receiver, key, value, default_only=True)
    return value


def _pop_key(stager: Stager, receiver: dict[Any, Any], key: Any, default: Any = UNSET) -> Any:
    def take() -> Any:
        value = stager.session.path.fetch(items.entry(stager, receiver, key))
        items.set_item(stager, receiver, key, UNSET, default_only=True)
        return value

    def missing() -> Any:
        if default is UNSET:
            raise KeyError(key)
        return default

    held = items.entry(stager, receiver, key)
    there = Number(held.present) if isinstance(held, Unbound) else held is not UNSET
    return stager.branch(there, take, missing)


def has_optional_keys(session: Session, mapping: Any) -> bool:
    """Whether the run decides which keys a dict has, but not their order."""
    if not isinstance(mapping, dict) or session.key_orders.is_undecided(mapping):
        return False
    return any(isinstance(value, Unbound) for value in dict.values(mapping))


def _view(part: str, stager: Stager, receiver: dict[Any, Any]) -> Any:
    if stager.session.journal.is_outside(receiver):
        stager.session.guards.note_whole(receiver)
    has = functools.partial(items.contains, stager, receiver)
    return stager.call(polyfills.DictView)(receiver, part, lambda: tuple(dict.keys(receiver)), has)


def has_optional_items(session: Session, source: Any) -> bool:
    return isinstance(source, polyfills.DictView) or has_optional_keys(session, source)


def _copy(stager: Stager, receiver: dict[Any, Any]) -> Any:
    return stager.call(dict)(receiver)


def _format(stager: Stager, form: str, /, *arguments: Any, **keywords: Any) -> Any:
    def field(value: Any) -> Any:
        is_shown_later = is_staged_text(value) or isinstance(value, (OneOf, Maybe))
        return stager.field(value, None) if is_shown_later else value

    named = {name: field(value) for name, value in keywords.items()}
    return stager.call_opaque(form.format, *map(field, arguments), **named)


def _update(stager: Stager, receiver: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    if has_optional_items(stager.session, other):
        pairs = stager.call(other.items)() if isinstance(other, dict) else other
        stager.for_(
            pairs, lambda pair: items.set_item(stager, receiver, pair[0], pair[1], True), None
        )
        other = ()
    for key, value in stager.call_opaque(dict, other, **more).items():
        items.set_item(stager, receiver, key, value, default_only=True)


_LIST_METHODS: dict[str, Any] = {"append": _append, "extend": _extend, "sort": _sort}
_STAGED_LIST_METHODS = _LIST_METHODS | {
    "pop": _pop,
    "clear": _clear,
    "copy": lambda stager, receiver: stager.new(list(receiver)),
    **{
        function.__name__: _polyfilled(function)
        for function in (
            polyfills.insert,
            polyfills.remove,
            polyfills.reverse,
            polyfills.count,
            polyfills.index,
        )
    },
}
_STAGED_DEQUE_METHODS: dict[str, Any] = {
    "append": _on_deque(polyfills.deque_append),
    "appendleft": _on_deque(polyfills.deque_appendleft),
    "extend": _on_deque(polyfills.deque_extend),
    "pop": _on_deque(polyfills.deque_pop),
    "popleft": _on_deque(polyfills.deque_popleft),
    "clear": _clear,
}
_DICT_METHODS: dict[str, Any] = {
    "get": _get,
    "setdefault": _setdefault,
    "update": _update,
    "pop": _pop_key,
}
