"""Truth and identity: what Python does not let a tensor overload.

Before:  x.sum() > 0 and f(x)
After:   f(x) if (test := x.sum() > 0) else test     # a conditional op, so `f` may not run
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from dy2st.jit.merging import sequences
from dy2st.jit.merging.exits import Flag
from dy2st.jit.semantics.arguments import whole
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.semantics.cases import branch_on, cases
from dy2st.jit.semantics.iteration import length
from dy2st.jit.semantics.variables import load
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import CONTAINERS
from dy2st.jit.state.places import Contents, Length
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import may_be_empty, refuse_staged_text
from dy2st.jit.state.undecided import Conflict, EitherType, OneOf
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import StagingError, Value, constant_of
from dy2st_core.ir.dtypes import BOOL

Thunk = Callable[[], Any]
_MOST_NESTED_TESTS = 16


def truth_of(session: Session, value: Any) -> Flag:
    """`bool(value)`, which is a Number if only the run knows it."""
    if value is True or value is False:
        return value
    if isinstance(value, Conflict) and value.truth is not None:
        return value.truth
    value = session.path.fetch(value)
    if isinstance(value, Maybe) and type(value.item) is Conflict:
        tested = functools.partial(truth_of, session, value.item)
        return truth_of(session, branch_on(session, Number(value.present), tested, bool))
    if isinstance(value, (Maybe, OneOf)):
        return truth_of(session, cases(session, value, functools.partial(truth_of, session)))
    if isinstance(value, Number):
        return _flag(session, value.value)
    if (method := user_method(session, value, "__bool__")) is not None:
        return truth_of(session, method())
    value = value.tensor if isinstance(value, StagedArray) else value
    if isinstance(value, Tensor):
        if (data := constant_of(value._read())) is not None and data.size == 1:
            return bool(data.item())
        return _flag(session, sequences.scalar_of(value, "a condition"))
    if isinstance(value, (list, dict)) and session.journal.is_outside(value):
        original = session.guards.keep_original(value)
        if not original and not Contents(value).get():  # as for the common `if self._hooks:`
            session.guards.note(Length(value), 0)
            return False
    is_staged = sequences.has_staged_length(value) or session.key_orders.has_optional_keys(value)
    if is_staged or user_method(session, value, "__len__"):
        return truth_of(session, length(session, value))
    if may_be_empty(value):
        refuse_staged_text(value)
    return bool(whole(session, value) if isinstance(value, CONTAINERS) else value)


def _flag(session: Session, scalar: Value) -> Flag:
    predicate = scalar if scalar.dtype == BOOL else scalar.differs(0)
    known = session.path.known(predicate)
    return Number(predicate) if known is None else known


def truth(session: Session, value: Any, /) -> bool:
    holds = truth_of(session, value)
    if isinstance(holds, Number):
        raise StagingError(
            "This condition is a tensor, but the code that it guards cannot become a block: "
            "it yields, jumps out of a `finally` or a generator, or is the filter of a "
            "generator expression.",
            "Give the generator straight to a `for` loop and yield outside any `try` or "
            "`with`, build a list in its place, or move the condition to a function.",
        )
    return holds


def not_(session: Session, value: Any, /) -> Any:
    holds = truth_of(session, value)
    return Number(~holds.value) if isinstance(holds, Number) else not holds


def and_(session: Session, value: Any, rest: Thunk, /) -> Any:
    return _short_circuit(session, value, rest, stops_on=False)


def or_(session: Session, value: Any, rest: Thunk, /) -> Any:
    return _short_circuit(session, value, rest, stops_on=True)


def _short_circuit(session: Session, value: Any, rest: Thunk, stops_on: bool) -> Any:
    holds = truth_of(session, value)
    if not isinstance(holds, Number):
        return value if holds is stops_on else rest()

    def stop() -> tuple[Any, Any]:
        is_flag = isinstance(value, Number) and value.python_type is bool
        return (stops_on if is_flag else load(session, value)), stops_on

    def go_on() -> tuple[Any, Any]:
        other = rest()
        return other, truth_of(session, other) if _has_truth(other) else None

    result, truth = branch_on(session, holds, *((stop, go_on) if stops_on else (go_on, stop)))
    return _with_truth(result, truth) if isinstance(truth, (bool, Number)) else result


def _with_truth(result: Any, truth: Flag) -> Any:
    """Operands that cannot be chosen between can still be tested."""
    if type(result) is Maybe and type(result.item) is Conflict:
        return Maybe(result.present, _with_truth(result.item, truth))
    if type(result) is Conflict:
        result = Conflict(result.problem, result.advice, result.where)
        result.truth = truth
    return result


def _has_truth(value: Any) -> bool:
    if isinstance(value, Maybe):
        return _has_truth(value.item)
    value = value.tensor if isinstance(value, StagedArray) else value
    if isinstance(value, Handle):
        return set(value._peek().shape) <= {1}
    if isinstance(value, EitherType):
        return all(map(_has_truth, value.options))
    if isinstance(value, Conflict):
        return value.truth is not None
    return not isinstance(value, np.ndarray) and not hasattr(value, "__dict__")


def any_of(session: Session, values: Iterable[Any]) -> Flag:
    """`any(values)`, which takes no more of them than Python would."""
    remaining = iter(values)
    done = False

    def some(depth: int) -> Flag:
        nonlocal done
        for value in remaining:
            holds = truth_of(session, value)
            if isinstance(holds, Number) and depth < _MOST_NESTED_TESTS:
                return branch_on(session, holds, lambda: True, lambda: some(depth + 1))  # type: ignore[no-any-return]
            if holds is not False:
                return holds
        done = True
        return False

    found = some(0)
    while isinstance(found, Number) and not done:
        found = branch_on(session, found, lambda: True, lambda: some(1))
    return found


def if_exp(session: Session, test: Any, then: Thunk, orelse: Thunk, /) -> Any:
    return branch_on(session, truth_of(session, test), then, orelse)


def is_(session: Session, left: Any, right: Any, /) -> Any:
    left, right = session.path.fetch(left), session.path.fetch(right)
    for one, other in ((left, right), (right, left)):
        if isinstance(one, OneOf):
            return cases(session, one, functools.partial(is_, session, other))
        if isinstance(one, Maybe):
            if other is None:
                return Number(~one.present)
            is_other = functools.partial(is_, session, one.item, other)
            return branch_on(session, Number(one.present), is_other, lambda: False)
        if isinstance(other, bool) and bool in session.mixed.classes_of(one):
            session.mixed.refuse_class_test(one)
        if isinstance(one, Number) and isinstance(other, (bool, Number)):
            return one == other if one.python_type is bool else one is other
    if left is not right and id(right) in session.aliases.related(left):
        raise StagingError(
            "Whether these are one object is decided at run time, which `is` cannot tell.",
            "Keep a flag of your own in the branch or loop.",
        )
    return left is right
