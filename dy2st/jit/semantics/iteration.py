"""Where a loop, a builtin or an unpacking gets its items, and how many there are."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import operator
from collections.abc import Iterator
from typing import Any

from dy2st.jit.merging import sequences
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import opaque, polyfills
from dy2st.jit.semantics.arguments import call_opaque, plain, whole
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.state.kinds import CONTAINERS
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.tensor.engine.handle import Handle
from dy2st_core.converted.operators import call


def length(session: Session, thing: Any) -> Any:
    thing = session.path.use(thing)
    if session.key_orders.has_optional_keys(thing):
        thing = call(thing.keys)()
    if (method := user_method(session, thing, "__len__")) is not None:
        return method()
    if sequences.has_staged_length(thing):
        return sequences.as_staged_sequence(session, thing).length
    return len(thing) if isinstance(thing, Handle) else call_opaque(session, len, thing)  # type: ignore[arg-type]


def source(session: Session, iterable: Any) -> Any:
    """What a loop takes its items from: `iterable`, or the generator that stands for it."""
    iterable = session.path.use(iterable)
    if session.key_orders.has_optional_keys(iterable):
        iterable = call(iterable.keys)()
    if session.iterators.pushing and is_user_class(type(iterable)):
        if inspect.isgeneratorfunction(getattr(type(iterable), "__iter__", None)):
            return call(iterable.__iter__)()
    return iterable


def needs_for(session: Session, iterable: Any) -> bool:
    """Whether only `for_` can take the items of a `source`, since the run decides on them."""
    return sequences.has_staged_length(iterable) or session.iterators.can_push(iterable)


def iterate(session: Session, iterable: Any) -> Iterator[Any]:
    """`iter(iterable)`, for a loop that Python runs."""
    iterable = session.path.use(iterable)
    if (method := user_method(session, iterable, "__iter__")) is not None:
        iterable = method()
        if (step := user_method(session, iterable, "__next__")) is not None:
            iterable = session.heap.new(iter(lambda: call(step)(), UNSET))
    elif not hasattr(type(iterable), "__iter__") and is_user_class(type(iterable)):
        iterable = session.heap.new(_by_index(session, iterable))
    opaque.refuse_older_iterator(session, iterable)
    refuse_staged_text(iterable)
    if isinstance(iterable, CONTAINERS):  # only its own items are read, not what they hold
        session.heap.observe_whole(iterable)
        opaque.refuse_undecided(session, iterable)
    else:
        whole(session, iterable)
    return session.heap.new(iter(iterable))  # type: ignore[no-any-return]


def _by_index(session: Session, sequence: Any) -> Iterator[Any]:
    with contextlib.suppress(IndexError):
        for index in itertools.count():
            get = user_method(session, sequence, "__getitem__")
            yield get(index) if get else call_opaque(session, operator.getitem, sequence, index)


def unpacked(session: Session, value: Any, before: int, after: int | None, /) -> Any:
    if not (isinstance(value, list) and sequences.has_staged_length(value)):
        return plain(session, value)
    head, middle, tail = call(polyfills.unpacked)(value, before, after)
    return [*head, *middle, *tail]
