"""Methods of lists and dicts that touch less than the whole container, and so guard less."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dy2st.jit.blocks import sequences
from dy2st.jit.semantics import items
from dy2st.jit.state.places import UNSET, Contents
from dy2st.jit.state.undecided import Conflict, Unbound
from dy2st.tensor.number import Number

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
    return handler and functools.partial(handler, stager, receiver)


def _extend(stager: Stager, receiver: list[Any], iterable: Any) -> None:
    """The list is not read, so appending to an outside one does not stage again as it grows."""
    if sequences.has_staged_length(iterable):
        stager.for_(iterable, functools.partial(_append, stager, receiver), None)
        return
    added = list(stager.iterate(iterable))
    stager.session.before_write(receiver, Contents(receiver))
    if len(receiver) == 1 and isinstance(receiver[0], Conflict):
        return  # it stays unreadable
    list.extend(receiver, added)


def _append(stager: Stager, receiver: list[Any], item: Any) -> None:
    _extend(stager, receiver, (item,))


def _pop(stager: Stager, receiver: list[Any], index: int = -1) -> Any:
    if index != -1:
        sequences.refuse_list_use("Popping any item but the last")
    stager.session.before_write(receiver, Contents(receiver))
    if len(receiver) > 1:
        return receiver.pop()
    receiver[0], item = sequences.pop_item(stager.session, receiver[0])
    return item


def _clear(stager: Stager, receiver: list[Any]) -> None:
    stager.session.before_write(receiver, Contents(receiver))
    receiver.clear()


def or_default(stager: Stager, value: Any, default: Any = UNSET) -> Any:
    """A stored value, or `default` on the paths where nothing is stored."""
    if isinstance(value, Unbound) and default is not UNSET:
        value = stager.branch(Number(value.present), lambda: value.item, lambda: default)
    return stager.session.settle(default if value is UNSET else value)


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


def _update(stager: Stager, receiver: dict[Any, Any], other: Any = (), /, **more: Any) -> None:
    for key, value in stager.call_opaque(dict, other, **more).items():
        items.set_item(stager, receiver, key, value, default_only=True)


_LIST_METHODS: dict[str, Any] = {"append": _append, "extend": _extend}
_STAGED_LIST_METHODS = _LIST_METHODS | {
    "pop": _pop,
    "clear": _clear,
    "copy": lambda stager, receiver: stager.new(list(receiver)),
}
_DICT_METHODS: dict[str, Any] = {"get": _get, "setdefault": _setdefault, "update": _update}
