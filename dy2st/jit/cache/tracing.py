"""Stages one call of a function."""

from __future__ import annotations

import contextlib
import inspect
import sys
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from dy2st.convert.signatures import signature_of
from dy2st.jit.cache.rebuilding import BuildsParametersError
from dy2st.jit.input_spec import declare_types
from dy2st.jit.merging.branches import stage_failure
from dy2st.jit.semantics.stager import converting
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.inputs import Held, Opening
from dy2st.jit.state.iterators import Iterators, pushing_may_help
from dy2st.jit.state.kinds import parts_of
from dy2st.jit.state.places import Contents, DictEntry, Item, Length
from dy2st.jit.state.session import Session, grad_mode_kept
from dy2st.tensor.engine.journal_hooks import interruptible, replaced
from dy2st.tensor.engine.placeholders import hide_placeholders
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Parameter
from dy2st_core.converted import operators
from dy2st_core.ir import Location, StagingError, context
from dy2st_core.ir.location import raised_at

_Made = TypeVar("_Made")

# Staging writes to Python state before it undoes that, so only one thread may stage at a time.
staging_lock = threading.RLock()
_TRIPS_BEFORE_PUSHING = 64
_RECURSION_LIMIT = 10_000  # one frame of the user's is about ten while staging


def definition_of(function: Any) -> Location | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)


def trace(
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    input_spec: Sequence[Any] | None,
    varying: Collection[str],
    finish: Callable[[Session, Any, Any], _Made],
    opening: Opening | None = None,
    prepare: Callable[[Session], None] | None = None,
) -> _Made:
    """Stage `function`, and give `finish(session, roots, result)`. Python state stays as it was.

    `prepare(session)` comes first, and may stage too.
    """

    host_layers: set[type] = set()

    def attempt(iterators: Iterators) -> _Made:
        while True:
            known = len(host_layers)
            try:
                return attempt_once(iterators)
            except StagingError:
                if len(host_layers) == known:
                    raise

    def attempt_once(iterators: Iterators) -> _Made:
        session = Session(varying, location=definition_of(function), iterators=iterators)
        session.host_layers = host_layers
        if opening is not None:
            session.inputs.open(opening)
        return stage_in(session, function, arguments, keywords, input_spec, finish, prepare)

    first = Iterators(patience=_TRIPS_BEFORE_PUSHING)
    try:
        return attempt(first)
    except StagingError as error:
        if not first.ran_out and not pushing_may_help(error):
            raise
    try:
        return attempt(Iterators(pushing=True))
    except StagingError:
        if not first.ran_out:
            raise
    return attempt(Iterators())


@interruptible
def stage_in(
    session: Session,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    input_spec: Sequence[Any] | None,
    finish: Callable[[Session, Any, Any], _Made],
    prepare: Callable[[Session], None] | None = None,
) -> _Made:
    """Stage a call, and leave Python state as it was, also after an interrupt."""
    refusals: list[Exception] = []
    try:
        try:
            with replaced((context, "refusals", refusals)), _deep_recursion():
                made = _stage(session, function, arguments, keywords, input_spec, finish, prepare)
        finally:
            session.roll_back()
    except BaseException as error:
        session.roll_back()  # the first may be what was interrupted
        hide_placeholders(error)
        if not refusals or isinstance(error, StagingError) or not isinstance(error, Exception):
            raise
    if refusals:  # the function's own `except` has swallowed it, but it still ends the staging
        hide_placeholders(refusals[0])
        raise refusals[0]
    return made


def _stage(
    session: Session,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    input_spec: Sequence[Any] | None,
    finish: Callable[[Session, Any, Any], _Made],
    prepare: Callable[[Session], None] | None,
) -> _Made:
    session.root.watcher = context.watcher
    with session.root, converting(TensorHooks(session)):
        try:
            if prepare is not None:
                prepare(session)
            return finish(session, *call_in(session, function, arguments, keywords, input_spec))
        except StagingError:
            # Whatever was refused may be part of making it, as an initialiser that uses NumPy is.
            if (made := _stored_parameter(session)) is not None:
                raise BuildsParametersError.of(made) from None
            raise
        except RecursionError as error:
            raise StagingError(
                "This recursion does not end while the function is staged.",
                "If a tensor ends it, write it as a `while` loop.",
                raised_at(error),
            ) from None


def call_in(
    session: Session,
    function: Callable[..., Any],
    arguments: Sequence[Any],
    keywords: dict[str, Any],
    input_spec: Sequence[Any] | None,
) -> tuple[Any, Any]:
    """Stage one call in a session that is under way. Gives its roots and its result."""
    # Always new objects, since Python shares the empty tuple.
    roots = list(arguments), dict(keywords)
    given, named = enter_arguments(session, roots, parameter_names(function))
    if input_spec is not None:
        declare_types(session, input_spec, function, arguments, keywords)
    session.guards.adopt(function, _name_of(function))
    try:
        with grad_mode_kept("a compiled function"):
            result = operators.call(function)(*given, **named)
    except Exception as error:
        if not session.stages_failures:
            raise
        stage_failure(session, error)  # an earlier failure may come first at run time
        result = None
    return roots, result


def _stored_parameter(session: Session) -> Parameter | None:
    """One that the call has made, and has put where outside objects hold it."""
    journal = session.journal
    frontier, seen = [v for p, v in journal.touched().items() if type(p) is not Held], set[int]()
    for thing in frontier:
        if id(thing) not in seen and not journal.is_outside(thing):
            if isinstance(thing, Parameter):
                return thing
            seen.add(id(thing))
            frontier += [thing.item] if isinstance(thing, Maybe) else []
            frontier += (parts_of(thing) or {}).values()
    return None


def enter_arguments(
    session: Session, roots: tuple[list[Any], dict[str, Any]], names: Sequence[str]
) -> tuple[list[Any], dict[str, Any]]:
    """Guard the arguments, and return what the function is to be given for them."""
    guards, (arguments, keywords) = session.guards, roots
    for root, name in zip(
        roots, ("the positional arguments", "the keyword arguments"), strict=True
    ):
        guards.adopt(root, name)
        guards.note(Length(root), len(root), f"the number of {name}")
    if len(keywords) > 1:
        guards.note(Contents(keywords), list(keywords), "the order of the keyword arguments")
    paths = [*names, *(f"argument {index}" for index in range(len(names), len(arguments)))]
    given = [guards.note(Item(arguments, i), value, paths[i]) for i, value in enumerate(arguments)]
    named = {key: guards.note(DictEntry(keywords, key), v, key) for key, v in keywords.items()}
    return list(map(session.inputs.as_input, given)), {
        k: session.inputs.as_input(r) for k, r in named.items()
    }


def _name_of(function: Any) -> str:
    return ("self." if inspect.ismethod(function) else "") + getattr(function, "__name__", "")


def parameter_names(function: Any) -> list[str]:
    try:
        parameters = signature_of(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@contextlib.contextmanager
def _deep_recursion() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, _RECURSION_LIMIT))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)
