"""Builtins and standard functions that mean something of their own while staging."""

from __future__ import annotations

import builtins
import functools
import heapq
import itertools
import logging
import math
import operator
import os
import sys
import types
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dy2st.jit.merging import sequences
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import attributes, containers, effects, items, numbers, polyfills, sorting
from dy2st.jit.semantics.chosen import as_key
from dy2st.jit.semantics.opaque import refuse_older_iterator
from dy2st.jit.state.mixed import Broadcast
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import is_staged_text
from dy2st.jit.state.undecided import OneOf, Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.ir import StagingError

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager

_Handler = Callable[..., Any]
_HANDLERS: dict[Any, _Handler] = {}
_LOG_METHODS = ("debug", "info", "warning", "error", "critical", "log")
_LAZY_POLYFILLS = {
    map: polyfills.mapped,
    filter: polyfills.filtered,
    itertools.takewhile: polyfills.takewhile,
}


def builtin_for(stager: Stager, function: Any) -> Callable[..., Any] | None:
    if function is super:
        return super
    if isinstance(function, operator.attrgetter):
        return functools.partial(_attrgetter, stager, function)
    if (
        isinstance(function, types.FunctionType)
        and {"dispatch", "registry"} <= vars(function).keys()
    ):
        return functools.partial(_singledispatch, stager, function)
    if isinstance(
        function, (type, types.BuiltinFunctionType, types.FunctionType, types.WrapperDescriptorType)
    ):
        if (handler := _HANDLERS.get(function)) is not None:
            return functools.partial(handler, stager, function)
    receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if isinstance(function, np.ufunc):
        return functools.partial(numbers.call_ufunc, stager, function)
    if receiver is math:
        return functools.partial(numbers.call_math, stager, function)
    if isinstance(function, types.MethodWrapperType) and name in _OBJECT_METHODS:
        return functools.partial(_OBJECT_METHODS[name], stager, function, receiver)
    is_logger = isinstance(receiver, (logging.Logger, logging.LoggerAdapter))
    if (is_logger and name in _LOG_METHODS) or (
        effects.is_stream(receiver) and name in ("write", "flush")
    ):
        return functools.partial(effects.call_later, stager, function)
    if isinstance(function, (types.BuiltinMethodType, types.MethodWrapperType)):
        return containers.method_for(stager, receiver, function)
    return None


def _handles(*functions: Any) -> Callable[[_Handler], _Handler]:
    """A handler is called as `handler(stager, function, *arguments)`."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


_handles(print, warnings.warn, *(getattr(logging, name) for name in _LOG_METHODS))(
    effects.call_later
)
_handles(int, float, round, abs, divmod, pow)(numbers.call_builtin)
_handles(min, max)(numbers.extreme)
_handles(sorted)(sorting.sorted_)


@_handles(bool)
def _bool(stager: Stager, _: Any, value: Any = False) -> Any:
    return stager.truth_of(value)


@_handles(str, repr, format, ascii)
def _text(stager: Stager, function: Any, *arguments: Any, **keywords: Any) -> Any:
    if (
        len(arguments) == 1
        and isinstance(arguments[0], list)
        and sequences.has_staged_length(arguments[0])
    ):
        return effects.list_text(stager, arguments[0])
    if function is format and arguments and is_staged_text(arguments[0]):
        return format(stager.field(arguments[0], None), *arguments[1:])
    if len(arguments) == 1 and isinstance(maybe := stager.session.path.fetch(arguments[0]), Maybe):
        return effects.maybe_text(stager, maybe, _text(stager, function, maybe.item))
    if arguments and isinstance(arguments[0], OneOf):
        return function(*arguments)
    if arguments and function is not ascii:
        method = attributes.user_method(stager, arguments[0], f"__{function.__name__}__")
        if method is not None:
            return method(*(arguments[1:] or [""] * (function is format)))
    return function(*map(stager.whole, arguments), **keywords)


@_handles(isinstance)
def _isinstance(stager: Stager, _: Any, value: Any, kinds: Any) -> Any:
    kinds = stager.session.path.use(kinds)
    if isinstance(stager.session.path.fetch(value), (Maybe, OneOf)):
        return stager.cases(value, lambda each: _isinstance(stager, _, each, kinds))
    if isinstance(value, sequences.StagedSequence):
        return issubclass(range, kinds)
    value = stager.session.path.settle(value)
    if len({issubclass(kind, kinds) for kind in stager.session.mixed.classes_of(value)}) > 1:
        refuse_class_test(stager.session, value)
    return isinstance(value.python_type() if isinstance(value, Number) else value, kinds)


@_handles(type)
def _type(stager: Stager, _: Any, value: Any, *rest: Any) -> Any:
    value = stager.session.path.use(value)
    if stager.session.mixed.of(value):
        refuse_class_test(stager.session, value)
    return value.python_type if isinstance(value, Number) else type(value, *rest)


def refuse_class_test(session: Session, value: Any) -> NoReturn:
    names = {kind.__name__ for kind in session.mixed.classes_of(value) if kind is not Broadcast}
    classes = " or ".join(sorted(names))
    raise StagingError(
        f"The class of this value ({classes}) is decided at run time, but Python needs it here.",
        "Give it one class on every path: start a sum at `dy2st.zeros([])` rather than 0, say.",
    )


@_handles(os.getenv)
def _getenv(stager: Stager, _: Any, key: str, default: Any = None) -> Any:
    stager.session.guards.adopt(os.environ, "os.environ")
    return stager.call_opaque(os.environ.get, key, default)


@_handles(callable)
def _callable(stager: Stager, _: Any, value: Any) -> Any:
    return stager.cases(value, callable)


@_handles(dict)
def _dict(stager: Stager, _: Any, /, *source: Any, **more: Any) -> Any:
    if not source or not containers.has_optional_items(stager.session, source[0]):
        return stager.call_opaque(dict, *source, **more)
    made = stager.new({})
    stager.call(made.update)(*source, **more)
    return made


@_handles(heapq.nlargest, heapq.nsmallest)
def _extremes(stager: Stager, function: Any, n: Any, iterable: Any, key: Any = None) -> Any:
    ordered = sorting.sorted_(stager, sorted, iterable, key=key, reverse=function is heapq.nlargest)
    return stager.new(ordered[: max(n, 0)])


@_handles(issubclass, slice, sys.exc_info, sys._getframe, functools.partial, functools.wraps)
def _harmless(stager: Stager, function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


@_handles(id, hash)
def _identity(stager: Stager, function: Any, value: Any) -> Any:
    return function(as_key(stager.session, stager.session.path.use(value)))


@_handles(getattr)
def _getattr(stager: Stager, _: Any, thing: Any, name: str, *default: Any) -> Any:
    try:
        value = attributes.get_attribute(stager, stager.session.path.use(thing), name)
    except AttributeError:
        if not default:
            raise
        return default[0]
    return containers.or_default(stager, value, *default)


def _attrgetter(stager: Stager, getter: Any, thing: Any) -> Any:
    def follow(path: str) -> Any:
        return functools.reduce(stager.call(getattr), path.split("."), thing)

    found = tuple(map(follow, getter.__reduce__()[1]))
    return found if len(found) > 1 else found[0]


def _singledispatch(stager: Stager, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    chosen = function.dispatch(_type(stager, type, arguments[0]))
    stager.session.guards.adopt(chosen, function.__name__)
    return stager.call(chosen)(*arguments, **keywords)


@_handles(hasattr)
def _hasattr(stager: Stager, _: Any, thing: Any, name: str) -> Any:
    if isinstance(thing, Number):
        return hasattr(thing.python_type, name)
    try:
        value = attributes.get_attribute(stager, stager.session.path.use(thing), name)
    except AttributeError:
        return False
    return Number(value.present) if isinstance(value, Unbound) else True


@_handles(setattr, delattr)
def _setattr(stager: Stager, _: Any, thing: Any, name: str, value: Any = UNSET) -> None:
    attributes.set_attribute(stager, stager.session.path.use(thing), name, value)


@_handles(object.__setattr__, object.__delattr__)
def _default_setattr(stager: Stager, _: Any, thing: Any, name: str, value: Any = UNSET) -> None:
    attributes.set_attribute(stager, thing, name, value, default_only=True)


@_handles(object.__getattribute__)
def _default_getattr(stager: Stager, _: Any, thing: Any, name: str) -> Any:
    return stager.session.path.settle(
        attributes.get_attribute(stager, thing, name, default_only=True)
    )


def _default_setitem(stager: Stager, _: Any, thing: Any, key: Any, value: Any = UNSET) -> None:
    items.set_item(stager, thing, key, value, default_only=True)


_OBJECT_METHODS: dict[Any, _Handler] = {
    "__setattr__": _default_setattr,
    "__delattr__": _default_setattr,
    "__getattribute__": _default_getattr,
    "__setitem__": _default_setitem,
    "__delitem__": _default_setitem,
}


@_handles(vars)
def _vars(stager: Stager, _: Any, thing: Any) -> Any:
    stager.session.heap.buffer.flush(thing)
    return vars(thing) if isinstance(thing, type) else stager.session.heap.attributes(thing)


@_handles(len)
def length(stager: Stager, _: Any, thing: Any) -> Any:
    thing = stager.session.path.use(thing)
    if containers.has_optional_keys(stager.session, thing):
        thing = stager.call(thing.keys)()
    if (method := attributes.user_method(stager, thing, "__len__")) is not None:
        return method()
    if sequences.has_staged_length(thing):
        return sequences.as_staged_sequence(stager.session, thing).length
    return len(thing) if isinstance(thing, Handle) else stager.call_opaque(len, thing)  # type: ignore[arg-type]


@_handles(range)
def _range(stager: Stager, _: Any, *bounds: Any) -> Any:
    bounds = tuple(map(stager.session.path.use, bounds))
    if any(isinstance(bound, (Number, Handle)) for bound in bounds):
        return sequences.staged_range(*bounds)
    return range(*bounds)


@_handles(enumerate)
def _enumerate(stager: Stager, _: Any, iterable: Any, start: Any = 0) -> Any:
    if not sequences.has_staged_length(iterable):
        if stager.session.iterators.pushing:
            return stager.call(polyfills.enumerated)(iterable, start)
        counted = zip(
            itertools.accumulate(itertools.repeat(1), initial=start),
            stager.iterate(iterable),
            strict=False,
        )
        return stager.new(counted)
    staged = sequences.as_staged_sequence(stager.session, iterable)
    return sequences.StagedSequence(staged.length, lambda i: (i + start, staged.item(i)))


@_handles(zip)
def _zip(stager: Stager, _: Any, *iterables: Any, strict: bool = False) -> Any:
    if not any(map(sequences.has_staged_length, iterables)):
        return stager.new(zip(*map(stager.iterate, iterables), strict=strict))
    staged = [sequences.as_staged_sequence(stager.session, each) for each in iterables]
    return sequences.zipped(staged, strict)


@_handles(reversed)
def _reversed(stager: Stager, _: Any, sequence: Any) -> Any:
    if sequences.has_staged_length(sequence):
        return sequences.as_staged_sequence(stager.session, sequence).reversed()
    if (method := attributes.user_method(stager, sequence, "__reversed__")) is not None:
        return method()
    if is_user_class(type(sequence)) and hasattr(sequence, "__len__"):
        sequence = list(stager.iterate(sequence))
    return sequence[::-1] if isinstance(sequence, range) else stager.call_opaque(reversed, sequence)


@_handles(iter)
def _iter(stager: Stager, _: Any, iterable: Any, *sentinel: Any) -> Any:
    if sentinel:
        return stager.new(iter(stager.converted(iterable), *sentinel))
    return stager.iterate(iterable)


@_handles(next)
def _next(stager: Stager, _: Any, iterator: Any, *default: Any) -> Any:
    refuse_older_iterator(stager.session, iterator)
    method = attributes.user_method(stager, iterator, "__next__")
    return stager.session.path.settle(next(iter(method, UNSET) if method else iterator, *default))


@_handles(any)
def _any(stager: Stager, _: Any, iterable: Any) -> Any:
    if stager.needs_for(iterable := stager.source(iterable)):
        return stager.call(polyfills.any_of)(iterable)
    return stager.any_of(stager.iterate(iterable))


@_handles(all)
def _all(stager: Stager, _: Any, iterable: Any) -> Any:
    if stager.needs_for(iterable := stager.source(iterable)):
        return stager.call(polyfills.all_of)(iterable)
    return stager.not_(stager.any_of(map(stager.not_, stager.iterate(iterable))))


@_handles(sum)
def _sum(stager: Stager, _: Any, iterable: Any, /, start: Any = 0) -> Any:
    if stager.needs_for(iterable := stager.source(iterable)):
        return stager.fold(iterable, start, functools.partial(stager.binary, "add"))
    terms = list(stager.iterate(iterable))
    if all(isinstance(term, (int, float)) for term in (start, *terms)):
        return sum(terms, start)  # which rounds less than `+` does
    return functools.reduce(functools.partial(stager.binary, "add"), terms, start)


@_handles(list, tuple, set, frozenset)
def _collect(stager: Stager, kind: Any, iterable: Any = ()) -> Any:
    if kind is list and stager.needs_for(iterable := stager.source(iterable)):
        if isinstance(iterable, list):
            return stager.new(list(iterable))
        return stager.fold(iterable, stager.new([]), lambda kept, item: stager.new([*kept, item]))
    found = list(stager.iterate(iterable))
    for item in found if kind in (set, frozenset) else ():
        as_key(stager.session, item)
    return stager.new(kind(found))


@_handles(
    map, filter, functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile
)
def _higher_order(stager: Stager, outer: Any, function: Any, /, *rest: Any, **named: Any) -> Any:
    if named:
        outer(function, (), **named)  # raises where this Python has no such keyword
    if "initial" in named:
        rest = (*rest, named.pop("initial"))
    if outer is functools.reduce and rest and stager.needs_for(rest[0]):
        return stager.call(polyfills.reduce)(function, stager.call(list)(rest[0]), *rest[1:])
    if outer in _LAZY_POLYFILLS and len(rest) == 1:
        may_push = stager.session.iterators.pushing or sequences.has_staged_length(rest[0])
        if may_push or outer is not map:  # the others test what may be a tensor
            source = rest[0] if may_push else stager.iterate(rest[0])
            return stager.call(_LAZY_POLYFILLS[outer])(function, source)
    count = len(rest) if outer is map else 1
    iterators = [stager.iterate(iterable) for iterable in rest[:count]]
    function = function if function is None else stager.converted(function)
    if outer is functools.reduce:
        return outer(function, *iterators, *rest[count:])
    return stager.new(outer(function, *iterators, **named))


@_handles(itertools.cycle, itertools.repeat, itertools.islice)
def _long_iterator(stager: Stager, outer: Any, *arguments: Any, **keywords: Any) -> Any:
    if stager.session.iterators.pushing and len(arguments) <= 2:
        return stager.call(getattr(polyfills, outer.__name__))(*arguments, **keywords)
    return stager.call_opaque(outer, *arguments, **keywords)


@_handles(itertools.accumulate, itertools.groupby)
def _keyed(stager: Stager, outer: Any, iterable: Any, *rest: Any, **keywords: Any) -> Any:
    def prepared(value: Any) -> Any:
        return stager.converted(value) if builtins.callable(value) else value

    keywords = {name: prepared(value) for name, value in keywords.items()}
    return stager.new(outer(stager.iterate(iterable), *map(prepared, rest), **keywords))


def _operator(name: str) -> _Handler:
    return lambda stager, _, left, right: stager.binary(name, left, right)


for _name in ("add", "sub", "mul", "matmul", "truediv", "eq", "ne", "lt", "le", "gt", "ge"):
    _handles(getattr(operator, _name))(_operator(_name))
