"""Builtins and standard functions that mean something of their own while staging."""

from __future__ import annotations

import cmath
import functools
import heapq
import itertools
import math
import operator
import os
import sys
import types
from collections.abc import Callable, Sized
from typing import Any

import numpy as np

from dy2st.jit.merging import sequences
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import (
    attributes,
    containers,
    effects,
    items,
    numbers,
    numpy_calls,
    polyfills,
)
from dy2st.jit.semantics.arguments import call_opaque
from dy2st.jit.semantics.arithmetic import binary
from dy2st.jit.semantics.cases import cases, in_each_type
from dy2st.jit.semantics.chosen import as_key
from dy2st.jit.semantics.formatting import text
from dy2st.jit.semantics.iteration import iterate, length, needs_for, source
from dy2st.jit.semantics.looping import fold
from dy2st.jit.semantics.opaque import refuse_older_iterator
from dy2st.jit.semantics.sorting import sorted_
from dy2st.jit.semantics.truth import any_of, not_, truth_of
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import EitherType, OneOf, Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import converted
from dy2st.tensor.engine.number import Number, require
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.converted.operators import call

_Handler = Callable[..., Any]
_HANDLERS: dict[Any, _Handler] = {}
_FUNCTIONS = (type, types.BuiltinFunctionType, types.FunctionType, types.WrapperDescriptorType)
_OF_SINGLEDISPATCH = {"dispatch", "registry"}
_OF_TENSORS = (len, int, float, abs, print, range, round)
_LAZY_POLYFILLS = {
    map: polyfills.mapped,
    filter: polyfills.filtered,
    itertools.takewhile: polyfills.takewhile,
}


def builtin_for(session: Session, function: Any) -> Callable[..., Any] | None:
    if function is super:
        return super
    if isinstance(function, operator.attrgetter):
        return functools.partial(_attrgetter, session, function)
    if isinstance(function, types.FunctionType) and vars(function).keys() >= _OF_SINGLEDISPATCH:
        return functools.partial(_singledispatch, session, function)
    if isinstance(function, _FUNCTIONS) and (handler := _HANDLERS.get(function)) is not None:
        if function in _OF_TENSORS:
            return functools.partial(_on_tensors, session, handler, function)
        return functools.partial(handler, session, function)
    receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", None)
    if isinstance(receiver, StagedArray):
        return functools.partial(call_opaque, session, function)
    if numpy_calls.is_known(function):
        return functools.partial(numpy_calls.call_numpy, session, function)
    if receiver is math:
        return functools.partial(_on_tensors, session, numbers.call_math, function)
    if isinstance(function, types.MethodWrapperType) and name in _OBJECT_METHODS:
        return functools.partial(_OBJECT_METHODS[name], session, function, receiver)
    if effects.writes_text(receiver, name):
        return functools.partial(effects.call_later, session, function)
    if isinstance(function, (types.BuiltinMethodType, types.MethodWrapperType)):
        return containers.method_for(session, receiver, function)
    return None


def _on_tensors(
    session: Session, handler: _Handler, function: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    def call_handler() -> Any:
        given = [session.path.in_its_type(each) for each in arguments]
        return handler(session, function, *given, **keywords)

    either = arguments[0] if function is len and arguments else None
    if isinstance(either, EitherType) and all(type(each) is Size for each in either.options):
        return EitherType(either, either.is_first, *map(len, either.options))  # as `ndim` is
    return in_each_type(session, arguments, call_handler)


def _handles(*functions: Any) -> Callable[[_Handler], _Handler]:
    """A handler is called as `handler(session, function, *arguments)`."""

    def register(handler: _Handler) -> _Handler:
        _HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


_handles(*effects.FUNCTIONS)(effects.call_later)
_handles(int, float, complex, round, abs, divmod, pow)(numbers.call_builtin)
_handles(*(getattr(cmath, name) for name in numbers.OF_CMATH))(numbers.call_cmath)
_handles(min, max)(numbers.extreme)
_handles(len)(lambda session, _, thing: length(session, thing))
_handles(bool)(lambda session, _, value=False: truth_of(session, value))
_handles(callable)(lambda session, _, value: cases(session, value, callable))
_handles(id, hash)(lambda session, key_of, value: key_of(as_key(session, session.path.use(value))))
_handles(str, repr, format, ascii)(text)
_handles(sorted)(sorted_)


@_handles(isinstance)
def _isinstance(session: Session, _: Any, value: Any, kinds: Any) -> Any:
    kinds = session.path.use(kinds)
    if isinstance(session.path.fetch(value), (Maybe, OneOf)):
        return cases(session, value, lambda each: _isinstance(session, _, each, kinds))
    if isinstance(value, sequences.StagedSequence):
        return issubclass(range, kinds)
    value = session.path.settle(value)
    if isinstance(value, StagedArray):
        answers = {issubclass(kind, kinds) for kind in (np.ndarray, value.dtype.type)}
        return answers.pop() if len(answers) == 1 else issubclass(value.python_type(), kinds)
    if len({issubclass(kind, kinds) for kind in session.mixed.classes_of(value)}) > 1:
        session.mixed.refuse_class_test(value)
    return isinstance(value.python_type() if isinstance(value, Number) else value, kinds)


@_handles(type)
def _type(session: Session, _: Any, value: Any, *rest: Any) -> Any:
    value = session.path.use(value)
    if session.mixed.of(value):
        session.mixed.refuse_class_test(value)
    if isinstance(value, StagedArray):
        return value.python_type()
    return value.python_type if isinstance(value, Number) else type(value, *rest)


@_handles(np.isscalar)
def _isscalar(session: Session, function: Any, element: Any) -> Any:
    if isinstance(element := session.path.use(element), StagedArray):
        return element.is_scalar
    return isinstance(element, Number) or function(element)


@_handles(os.getenv)
def _getenv(session: Session, _: Any, key: str, default: Any = None) -> Any:
    session.guards.adopt(os.environ, "os.environ")
    return call_opaque(session, os.environ.get, key, default)


@_handles(dict)
def _dict(session: Session, _: Any, /, *given: Any, **more: Any) -> Any:
    if not given or not containers.has_optional_items(session, given[0]):
        return call_opaque(session, dict, *given, **more)
    made = session.heap.new({})
    call(made.update)(*given, **more)
    return made


@_handles(heapq.nlargest, heapq.nsmallest)
def _extremes(session: Session, function: Any, n: Any, iterable: Any, key: Any = None) -> Any:
    ordered = sorted_(session, sorted, iterable, key=key, reverse=function is heapq.nlargest)
    return session.heap.new(ordered[: max(n, 0)])


@_handles(issubclass, slice, sys.exc_info, sys._getframe, functools.partial, functools.wraps)
def _harmless(session: Session, function: Any, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


@_handles(getattr)
def _getattr(session: Session, _: Any, thing: Any, name: str, *default: Any) -> Any:
    try:
        value = attributes.get_attribute(session, session.path.use(thing), name)
    except AttributeError:
        if not default:
            raise
        return default[0]
    return containers.or_default(session, value, *default)


def _attrgetter(session: Session, getter: Any, thing: Any) -> Any:
    def follow(path: str) -> Any:
        return functools.reduce(call(getattr), path.split("."), thing)

    found = tuple(map(follow, getter.__reduce__()[1]))
    return found if len(found) > 1 else found[0]


def _singledispatch(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    chosen = function.dispatch(_type(session, type, arguments[0]))
    session.guards.adopt(chosen, function.__name__)
    return call(chosen)(*arguments, **keywords)


@_handles(hasattr)
def _hasattr(session: Session, _: Any, thing: Any, name: str) -> Any:
    if isinstance(thing, Number):
        return hasattr(thing.python_type, name)
    if isinstance(thing, StagedArray):
        return hasattr(thing.python_type(), name)
    try:
        value = attributes.get_attribute(session, session.path.use(thing), name)
    except AttributeError:
        return False
    return Number(value.present) if isinstance(value, Unbound) else True


@_handles(setattr, delattr)
def _setattr(session: Session, _: Any, thing: Any, name: str, value: Any = UNSET) -> None:
    attributes.set_attribute(session, session.path.use(thing), name, value)


@_handles(object.__setattr__, object.__delattr__)
def _default_setattr(session: Session, _: Any, thing: Any, name: str, value: Any = UNSET) -> None:
    attributes.set_attribute(session, thing, name, value, default_only=True)


@_handles(object.__getattribute__)
def _default_getattr(session: Session, _: Any, thing: Any, name: str) -> Any:
    return session.path.settle(attributes.get_attribute(session, thing, name, default_only=True))


def _default_setitem(session: Session, _: Any, thing: Any, key: Any, value: Any = UNSET) -> None:
    items.set_item(session, thing, key, value, default_only=True)


_OBJECT_METHODS: dict[Any, _Handler] = {
    "__setattr__": _default_setattr,
    "__delattr__": _default_setattr,
    "__getattribute__": _default_getattr,
    "__setitem__": _default_setitem,
    "__delitem__": _default_setitem,
}


@_handles(vars)
def _vars(session: Session, _: Any, thing: Any) -> Any:
    session.heap.buffer.flush(thing)
    return vars(thing) if isinstance(thing, type) else session.heap.attributes(thing)


@_handles(range)
def _range(session: Session, _: Any, *bounds: Any) -> Any:
    bounds = tuple(map(session.path.use, bounds))
    if any(isinstance(bound, (Number, Handle, StagedArray)) for bound in bounds):
        return sequences.staged_range(*bounds)
    return range(*bounds)


@_handles(enumerate)
def _enumerate(session: Session, _: Any, iterable: Any, start: Any = 0) -> Any:
    if not sequences.has_staged_length(iterable):
        if session.iterators.pushing:
            return call(polyfills.enumerated)(iterable, start)
        positions = itertools.accumulate(itertools.repeat(1), initial=start)
        return session.heap.new(zip(positions, iterate(session, iterable), strict=False))
    staged = sequences.as_staged_sequence(session, iterable)
    return sequences.StagedSequence(staged.length, lambda i: (i + start, staged.item(i)))


@_handles(zip)
def _zip(session: Session, _: Any, *iterables: Any, strict: bool = False) -> Any:
    if not any(map(sequences.has_staged_length, iterables)):
        return session.heap.new(zip(*[iterate(session, each) for each in iterables], strict=strict))
    objects = [each for each in iterables if _holds_objects(session, each)]
    if not objects:
        staged = [sequences.as_staged_sequence(session, each) for each in iterables]
        return sequences.zipped(staged, strict)
    # Layers and the like cannot be chosen between in a staged loop, so they give the length.
    count = min(length(session, each) for each in objects)

    def unrolled(iterable: Any) -> Any:
        if not sequences.has_staged_length(iterable):
            return iterable
        items = sequences.as_staged_sequence(session, iterable)
        fits = items.length == count if strict else items.length >= count
        require(fits.value, ValueError, f"zip() was staged for {count} items of each argument")
        return [items.item(Number(sequences.as_index(index))) for index in range(count)]

    return _zip(session, zip, *map(unrolled, iterables), strict=strict)


def _holds_objects(session: Session, iterable: Any) -> bool:
    if not isinstance(iterable, Sized) or isinstance(iterable, (Handle, StagedArray, range)):
        return False
    return not sequences.has_staged_length(iterable) and sequences.joined(session, iterable) is None


@_handles(reversed)
def _reversed(session: Session, _: Any, sequence: Any) -> Any:
    if sequences.has_staged_length(sequence):
        return sequences.as_staged_sequence(session, sequence).reversed()
    if (method := attributes.user_method(session, sequence, "__reversed__")) is not None:
        return method()
    if isinstance(sequence, StagedArray):
        return iterate(session, sequence[::-1])
    if is_user_class(type(sequence)) and hasattr(sequence, "__len__"):
        sequence = list(iterate(session, sequence))
    if isinstance(sequence, range):
        return sequence[::-1]
    return call_opaque(session, reversed, sequence)


@_handles(iter)
def _iter(session: Session, _: Any, iterable: Any, *sentinel: Any) -> Any:
    if sentinel:
        return session.heap.new(iter(converted(iterable), *sentinel))
    return iterate(session, iterable)


@_handles(next)
def _next(session: Session, _: Any, iterator: Any, *default: Any) -> Any:
    refuse_older_iterator(session, iterator)
    method = attributes.user_method(session, iterator, "__next__")
    return session.path.settle(next(iter(method, UNSET) if method else iterator, *default))


@_handles(any, all)
def _any_or_all(session: Session, function: Any, iterable: Any) -> Any:
    if needs_for(session, iterable := source(session, iterable)):
        return call(polyfills.any_of if function is any else polyfills.all_of)(iterable)
    values, negated = iterate(session, iterable), functools.partial(not_, session)
    if function is any:
        return any_of(session, values)
    return negated(any_of(session, map(negated, values)))


@_handles(sum)
def _sum(session: Session, _: Any, iterable: Any, /, start: Any = 0) -> Any:
    if needs_for(session, iterable := source(session, iterable)):
        return fold(session, iterable, start, functools.partial(binary, session, "add"))
    terms = list(iterate(session, iterable))
    if all(isinstance(term, (int, float)) for term in (start, *terms)):
        return sum(terms, start)  # which rounds less than `+` does
    return functools.reduce(functools.partial(binary, session, "add"), terms, start)


@_handles(list, tuple, set, frozenset)
def _collect(session: Session, kind: Any, iterable: Any = ()) -> Any:
    if kind is list and needs_for(session, iterable := source(session, iterable)):
        if isinstance(iterable, list):
            return session.heap.new(list(iterable))
        new = session.heap.new
        return fold(session, iterable, new([]), lambda kept, item: new([*kept, item]))
    found = list(iterate(session, iterable))
    for item in found if kind in (set, frozenset) else ():
        as_key(session, item)
    return session.heap.new(kind(found))


@_handles(
    map, filter, functools.reduce, itertools.starmap, itertools.takewhile, itertools.dropwhile
)
def _higher_order(session: Session, outer: Any, function: Any, /, *rest: Any, **named: Any) -> Any:
    if named:
        outer(function, (), **named)  # raises where this Python has no such keyword
    if "initial" in named:
        rest = (*rest, named.pop("initial"))
    if outer is functools.reduce and rest and needs_for(session, rest[0]):
        return call(polyfills.reduce)(function, call(list)(rest[0]), *rest[1:])
    if outer in _LAZY_POLYFILLS and len(rest) == 1:
        may_push = session.iterators.pushing or sequences.has_staged_length(rest[0])
        if may_push or outer is not map:  # the others test what may be a tensor
            taken = rest[0] if may_push else iterate(session, rest[0])
            return call(_LAZY_POLYFILLS[outer])(function, taken)
    count = len(rest) if outer is map else 1
    iterators = [iterate(session, iterable) for iterable in rest[:count]]
    function = function if function is None else converted(function)
    if outer is functools.reduce:
        return outer(function, *iterators, *rest[count:])
    return session.heap.new(outer(function, *iterators, **named))


@_handles(itertools.cycle, itertools.repeat, itertools.islice)
def _long_iterator(session: Session, outer: Any, *arguments: Any, **keywords: Any) -> Any:
    if session.iterators.pushing and len(arguments) <= 2:
        return call(getattr(polyfills, outer.__name__))(*arguments, **keywords)
    return call_opaque(session, outer, *arguments, **keywords)


@_handles(itertools.accumulate, itertools.groupby)
def _keyed(session: Session, outer: Any, iterable: Any, *rest: Any, **keywords: Any) -> Any:
    def prepared(value: Any) -> Any:
        return converted(value) if callable(value) else value

    keywords = {name: prepared(value) for name, value in keywords.items()}
    return session.heap.new(outer(iterate(session, iterable), *map(prepared, rest), **keywords))


@_handles(operator.add, operator.sub, operator.mul, operator.matmul, operator.truediv)
@_handles(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge)
def _operator(session: Session, function: Any, left: Any, right: Any) -> Any:
    return binary(session, function.__name__, left, right)
