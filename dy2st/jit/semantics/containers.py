"""Methods of lists and dicts that touch less than the whole container, and so guard less."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from dy2st.jit.merging import sequences
from dy2st.jit.semantics import items, polyfills
from dy2st.jit.semantics.arguments import call_opaque
from dy2st.jit.semantics.cases import branch_on, item_or
from dy2st.jit.semantics.formatting import str_format
from dy2st.jit.semantics.iteration import iterate, needs_for, source
from dy2st.jit.semantics.looping import for_
from dy2st.jit.state.places import UNSET, Contents
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import Conflict, Unbound
from dy2st.tensor.engine.number import Number
from dy2st_core.converted.operators import call


def method_for(session: Session, receiver: Any, method: Any) -> Callable[..., Any] | None:
    name = method.__name__
    handler: Any = None
    if isinstance(receiver, list):
        staged = sequences.has_staged_length(receiver)
        handler = (_STAGED_LIST_METHODS if staged else _LIST_METHODS).get(name)
    elif isinstance(receiver, dict):
        handler = _DICT_METHODS.get(name)
        if name in ("keys", "values", "items") and session.key_orders.has_optional_keys(receiver):
            handler = functools.partial(_view, name)
        if name == "copy" and type(receiver) is dict:
            return functools.partial(call(dict), receiver)
    elif isinstance(receiver, deque) and sequences.has_staged_length(receiver):
        handler = _STAGED_DEQUE_METHODS.get(name)
    elif isinstance(receiver, str) and name == "format":
        handler = str_format
    return handler and functools.partial(handler, session, receiver)


def _extend(session: Session, receiver: list[Any], iterable: Any) -> None:
    """The list is not read, so appending to an outside one does not stage again as it grows."""
    if needs_for(session, iterable := source(session, iterable)):
        for_(session, iterable, functools.partial(_append, session, receiver))
        return
    added = list(iterate(session, iterable))
    session.heap.before_write(receiver, contents := Contents(receiver))
    is_outside = session.journal.is_outside(receiver)
    held = contents.get() if is_outside else receiver
    if len(held) == 1 and type(held[0]) is Conflict:
        return  # it stays unreadable
    if is_outside:
        contents.set(held + added)
    else:
        list.extend(receiver, added)


def _append(session: Session, receiver: list[Any], item: Any) -> None:
    _extend(session, receiver, (item,))


def extended(session: Session, display: list[Any], iterable: Any, /) -> list[Any]:
    call(display.extend)(iterable)
    return display


def _pop(session: Session, receiver: list[Any], index: Any = -1) -> Any:
    if not (isinstance(index, int) and index == -1):
        return call(polyfills.pop)(receiver, index)
    session.heap.before_write(receiver, Contents(receiver))
    if len(receiver) > 1:
        return receiver.pop()
    receiver[0], item = sequences.pop_item(session, receiver[0])
    return item


def _clear(session: Session, receiver: list[Any]) -> None:
    session.heap.before_write(receiver, Contents(receiver))
    receiver.clear()


def _sort(session: Session, receiver: list[Any], **how: Any) -> None:
    items.set_item(session, receiver, slice(None), call(sorted)(receiver, **how), True)


def _polyfilled(name: str, session: Session, receiver: list[Any], *arguments: Any) -> Any:
    return call(getattr(polyfills, name))(receiver, *arguments)


def _on_deque(name: str, session: Session, receiver: deque[Any], *arguments: Any) -> Any:
    """A method of a deque of run-time length, as an edit of a list of its items."""
    contents = Contents(receiver)
    edited = session.heap.new(contents.get())
    result = call(getattr(polyfills, f"deque_{name}"))(edited, receiver.maxlen, *arguments)
    session.heap.before_write(receiver, contents)
    contents.set([sequences.as_staged_list(session, edited)])
    return result


def or_default(session: Session, value: Any, default: Any = UNSET) -> Any:
    """A stored value, or `default` on the paths where nothing is stored."""
    if isinstance(value, Unbound) and default is not UNSET:
        value = item_or(session, value, lambda: default)
    return session.path.settle(default if value is UNSET else value)


def _get(session: Session, receiver: dict[Any, Any], key: Any, default: Any = None) -> Any:
    if isinstance(key, Number):
        return items.by_staged_key(session, receiver, key, lambda: default)
    return or_default(session, items.entry(session, receiver, key), default)


def _setdefault(session: Session, receiver: dict[Any, Any], key: Any, default: Any = None) -> Any:
    value = _get(session, receiver, key, default)
    if not isinstance(dict.get(receiver, key, UNSET), Unbound) and key in receiver:
        return value
    items.set_item(session, receiver, key, value, default_only=True)
    return value


def _pop_key(session: Session, receiver: dict[Any, Any], key: Any, default: Any = UNSET) -> Any:
    def take() -> Any:
        value = session.path.fetch(items.entry(session, receiver, key))
        items.set_item(session, receiver, key, UNSET, default_only=True)
        return value

    def missing() -> Any:
        if default is UNSET:
            raise KeyError(key)
        return default

    held = items.entry(session, receiver, key)
    there = Number(held.present) if isinstance(held, Unbound) else held is not UNSET
    return branch_on(session, there, take, missing)


def _view(part: str, session: Session, receiver: dict[Any, Any]) -> Any:
    session.heap.observe_whole(receiver)
    has = functools.partial(items.contains, session, receiver)
    return call(polyfills.DictView)(receiver, part, lambda: tuple(dict.keys(receiver)), has)


def has_optional_items(session: Session, given: Any) -> bool:
    return isinstance(given, polyfills.DictView) or session.key_orders.has_optional_keys(given)


def _update(session: Session, receiver: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    if has_optional_items(session, other):
        pairs = call(other.items)() if isinstance(other, dict) else other
        for_(session, pairs, lambda kv: items.set_item(session, receiver, kv[0], kv[1], True))
        other = ()
    for key, value in call_opaque(session, dict, other, **more).items():
        items.set_item(session, receiver, key, value, default_only=True)


def _by_name(handler: Callable[..., Any], *names: str) -> dict[str, Any]:
    return {name: functools.partial(handler, name) for name in names}


_LIST_METHODS: dict[str, Any] = {"append": _append, "extend": _extend, "sort": _sort}
_STAGED_LIST_METHODS = _LIST_METHODS | {
    "pop": _pop,
    "clear": _clear,
    "copy": lambda session, receiver: session.heap.new(list(receiver)),
    **_by_name(_polyfilled, "insert", "remove", "reverse", "count", "index"),
}
_STAGED_DEQUE_METHODS = {
    "clear": _clear,
    **_by_name(_on_deque, "append", "appendleft", "extend", "pop", "popleft"),
}
_DICT_METHODS: dict[str, Any] = {
    "get": _get,
    "setdefault": _setdefault,
    "update": _update,
    "pop": _pop_key,
}
