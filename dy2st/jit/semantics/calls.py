"""What a call in converted code really calls. Callees are converted when they are called."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from dy2st.jit.policy import is_converted, is_user_class
from dy2st.jit.semantics import opaque
from dy2st.jit.semantics.arguments import call_opaque, for_tensor_code
from dy2st.jit.semantics.attributes import class_lookup, user_method
from dy2st.jit.semantics.builtin_calls import builtin_for
from dy2st.jit.semantics.cases import cases, if_present, in_each_type
from dy2st.jit.semantics.mixed_calls import call_on_mixed
from dy2st.jit.semantics.variables import adopt_function, module_of, touch_written
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import OneOf
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.journal_hooks import not_staging
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.ir import StagingError
from dy2st_core.ir.location import is_own_module

_CACHED_FUNCTION = type(functools.cache(len))


def callee(session: Session, function: Any, /) -> Any:
    if isinstance(function, (OneOf, Maybe)):
        return lambda *arguments, **keywords: cases(
            session, function, lambda each: callee(session, each)(*arguments, **keywords)
        )
    return _resolve(session, session.path.use(function))


def _resolve(session: Session, function: Any) -> Callable[..., Any]:
    if (inlined := getattr(type(function), "_inlined", None)) is not None:  # a compiled function
        return _resolve(session, inlined(function, session))
    target = function.__func__ if isinstance(function, types.MethodType) else function
    if isinstance(target, types.FunctionType) and hasattr(target, "_outside_staging"):
        return functools.partial(_call_for_real, session, function)
    if isinstance(target, types.FunctionType) and is_converted(module_of(target)):
        converted = _converted(session, target)
        return converted if target is function else types.MethodType(converted, function.__self__)
    if target is not function and not isinstance(target, types.FunctionType):
        return functools.partial(_resolve(session, target), function.__self__)
    if (builtin := builtin_for(session, function)) is not None:
        return builtin
    if isinstance(function, functools.partial):
        opaque.reach(session, [function.args, function.keywords], through_objects=0)
        inner = _resolve(session, function.func)
        return functools.partial(inner, *function.args, **function.keywords)
    if isinstance(function, type) and type(function).__call__ is type.__call__:
        if is_user_class(function):
            return functools.partial(_instantiate, session, function)
    if (method := user_method(session, function, "__call__")) is not None:
        if is_own_module(type(function).__module__):
            return functools.partial(_call_layer, session, method)
        return method  # type: ignore[no-any-return]
    if isinstance(target, _CACHED_FUNCTION):
        return functools.partial(_call_cached, session, function)
    module = module_of(target) if isinstance(target, types.FunctionType) else None
    if is_own_module(module or getattr(function, "__module__", None)):
        return functools.partial(_call_tensor_code, session, function)
    if not callable(function):
        raise TypeError(f"{type(function).__name__!r} object is not callable")

    def call(*arguments: Any, **keywords: Any) -> Any:
        if not opaque.is_seeded_generator(function, arguments):
            opaque.refuse_unrepeatable(session, function)
        result = call_opaque(session, function, *arguments, **keywords)
        if is_constant(result) and opaque.is_getter(session, function, arguments, keywords):
            return session.heap.ask_again(function, arguments, keywords, result)
        return result

    return call


def _converted(session: Session, function: types.FunctionType) -> Callable[..., Any]:
    from dy2st import convert  # late, so that a saved Program runs without gast

    if not convert.is_converted(function) or session.journal.is_outside(function):
        adopt_function(session, function)
    if getattr(function, "_not_to_static", False):
        return _unconverted(session, function, f"`{function.__name__}` is marked not_to_static")
    try:
        converted: Callable[..., Any] = convert.convert_function(function)
    except convert.NoSource as reason:
        return _unconverted(session, function, str(reason))
    touch_written(session, converted)
    if inspect.isgeneratorfunction(function):
        session.iterators.generators.append(converted)
        return lambda *arguments, **keywords: session.heap.new(converted(*arguments, **keywords))
    return converted


def _unconverted(session: Session, function: types.FunctionType, reason: str) -> Callable[..., Any]:
    def call(*arguments: Any, **keywords: Any) -> Any:
        opaque.guard_function(session, function)
        try:
            return opaque.call_watched(session, function, arguments, keywords, opaque.ALL_THE_WAY)
        except StagingError as error:
            advice = f"This code was not converted, because {reason}. {error.advice}"
            raise StagingError(error.problem, advice, error.location) from None

    return call


def _instantiate(session: Session, kind: Any, /, *arguments: Any, **keywords: Any) -> Any:
    if kind.__new__ is object.__new__:
        if kind.__init__ is object.__init__:
            return session.heap.new(kind(*arguments, **keywords))
        made = session.heap.new(object.__new__(kind))
    else:
        made = callee(session, kind.__new__)(kind, *arguments, **keywords)
    if isinstance(made, kind) and type(made).__init__ is not object.__init__:
        initialiser = class_lookup(session, type(made), "__init__")
        callee(session, initialiser.__get__(made))(*arguments, **keywords)
        opaque.note_new(session, made)
    return made


def _call_cached(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """A cache must never keep a staged value, so it is filled for real, or passed by."""
    given = (*arguments, *keywords.values())
    cells = getattr(function.__wrapped__, "__closure__", None) or ()
    if any(map(session.journal.knows, cells)):  # It was made by this call, and so was its cache.
        return function(*arguments, **keywords)
    if any(
        isinstance(thing, Handle) or not (is_constant(thing) or session.journal.is_outside(thing))
        for thing in given
    ):
        if any(isinstance(thing, Number) for thing in given):
            session.inputs.need_fixed_sizes("A number that may be a size is the key of a cache.")
        inner = function.__wrapped__
        if isinstance(function, types.MethodType):
            inner = types.MethodType(inner, function.__self__)
        return callee(session, inner)(*arguments, **keywords)
    session.heap.buffer.flush_all()
    result = _call_for_real(session, function, *arguments, **keywords)
    if not is_constant(result):
        session.guards.adopt(result, f"{opaque.name_of(function)}()")

    def cached(*arguments: Any, **keywords: Any) -> Any:
        # A full cache has not just been cleared, and asking it could evict an entry.
        _, _, most, size = function.cache_info()
        return function(*arguments, **keywords) if most is None or size < most else result

    cached.__name__ = opaque.name_of(function)
    return session.heap.ask_again(cached, arguments, keywords, result)


def _call_for_real(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Call a function once, for real. Its result is outside state, tied to its arguments."""
    for thing in (getattr(function, "__self__", None), *arguments, *keywords.values()):
        session.guards.pin(thing)
        session.heap.flush(thing)
    with not_staging():
        return function(*arguments, **keywords)


def _call_layer(session: Session, method: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """One of dy2st's layers is staged whole for each type, so that its ops fuse."""
    call = functools.partial(method, *arguments, **keywords)
    return in_each_type(session, (*arguments, *keywords.values()), call)


def _call_tensor_code(session: Session, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """dy2st's own functions report to the session themselves, and change no container."""
    given = (*enumerate(arguments), *keywords.items())
    for thing in (getattr(function, "__self__", function), *arguments, *keywords.values()):
        session.heap.flush(thing)
    undecided = [pair for pair in given if isinstance(session.path.fetch(pair[1]), Maybe)]
    if not undecided:
        call = functools.partial(_call_prepared, session, function, arguments, keywords)
        return in_each_type(session, (*arguments, *keywords.values()), call)
    key, maybe = undecided[0][0], session.path.settle(undecided[0][1])

    def call_with(value: Any) -> Any:  # the function may accept None, as for a bias
        positional = [value if index == key else each for index, each in enumerate(arguments)]
        named = {name: value if name == key else each for name, each in keywords.items()}
        return _call_tensor_code(session, function, *positional, **named)

    return if_present(session, maybe, call_with)


def _call_prepared(session: Session, function: Any, arguments: Any, keywords: Any) -> Any:
    keeps_arrays = hasattr(function, "_passes_arguments_on")
    prepare = functools.partial(for_tensor_code, session, keeps_arrays=keeps_arrays)

    def call(given: Any) -> Any:
        result = [function(*given[0], **given[1])]
        opaque.note_result(session, result, may_be_outside=False)
        return result[0]

    given = list(map(prepare, arguments)), {key: prepare(each) for key, each in keywords.items()}
    return call_on_mixed(session, call, given)
