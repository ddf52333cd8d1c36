"""Python's operators while staging: a user's special methods stay converted."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from dy2st.jit.merging.sequences import has_staged_length, refuse_list_use
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import arrays, polyfills
from dy2st.jit.semantics.arguments import call_opaque, for_tensor_code, whole
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.semantics.cases import cases, in_each_type
from dy2st.jit.semantics.formatting import percent_format
from dy2st.jit.semantics.mixed_operators import with_class
from dy2st.jit.semantics.truth import any_of, is_, not_
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import is_constant, sequence_class
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import EitherType, OneOf, is_undecided
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.converted.operators import call

_ARITHMETIC = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
REFLECTED = {name: "r" + name for name in _ARITHMETIC}
REFLECTED |= {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_ORDERINGS = ("lt", "le", "gt", "ge")
_NUMERIC = (Handle, Number, int, float, complex, np.generic)


def binary(session: Session, name: str, left: Any, right: Any) -> Any:
    native = getattr(operator, f"__{name}__")
    if isinstance(left, _NUMERIC) and isinstance(right, _NUMERIC):
        return with_class(session, name, native(left, right), left, right)
    is_array = StagedArray in (type(left), type(right))  # which compares each element with None
    if name in ("eq", "ne") and (left is None or right is None) and not is_array:
        same = is_(session, left, right)
        return same if name == "eq" else not_(session, same)
    if EitherType in (type(left), type(right)):
        return _on_each_type(session, binary, name, left, right)
    if name in ("eq", "ne"):
        for one, other in ((left, right), (right, left)):
            if isinstance(session.path.fetch(one), (OneOf, Maybe)):
                return cases(session, one, functools.partial(binary, session, name, other))
    left, right = session.path.use(left), session.path.use(right)
    if StagedArray in (type(left), type(right)) and not isinstance(left, str):
        if not (is_user_class(type(left)) or is_user_class(type(right))):
            return arrays.binary(session, native, left, right)
    if Size in (type(left), type(right)) and name in ("eq", "ne", "add"):
        if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
            return _on_sizes(session, name, left, right)
    sides = [(left, name, right), (right, REFLECTED[name], left)]
    if type(right) is not type(left) and isinstance(right, type(left)):
        sides.reverse()
    involves_user = is_user_class(type(left)) or is_user_class(type(right))
    for own, method_name, other in sides if involves_user else ():
        method = user_method(session, own, f"__{method_name}__")
        if method is None and hasattr(type(own), f"__{method_name}__"):
            method = call(getattr(own, f"__{method_name}__"))
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    if isinstance(left, Handle) or isinstance(right, Handle):
        return native(for_tensor_code(session, left), for_tensor_code(session, right))
    if isinstance(left, str) and (name == "mod" or (name == "add" and isinstance(right, str))):
        return left + right if name == "add" else percent_format(session, left, right)
    refuse_staged_text(left, right)
    for items, count in ((left, right), (right, left)) if name == "mul" else ():
        is_staged = isinstance(count, Number) or has_staged_length(items)
        if is_staged and sequence_class(items) is list:
            return call(polyfills.repeated)(items, count)
    if isinstance(left, (list, tuple)) and sequence_class(left) is sequence_class(right):
        if has_staged_length(left) or has_staged_length(right):
            if name in ("eq", "ne"):
                equal = call(polyfills.equal)(left, right)
                return equal if name == "eq" else not_(session, equal)
            if name != "add":
                refuse_list_use("This operator")
            return augmented(session, name, call(list)(left), right)
        if name == "add":
            return session.heap.new(whole(session, left) + whole(session, right))
        if name in ("eq", "ne") and any(map(is_undecided, (*left, *right))):
            pairs = zip(whole(session, left), whole(session, right), strict=False)
            unequal = (binary(session, "ne", a, b) for a, b in pairs)
            differ = len(left) != len(right) or any_of(session, unequal)
            return differ if name == "ne" else not_(session, differ)
        if name in _ORDERINGS and any(isinstance(i, (Number, Handle)) for i in (*left, *right)):
            return call(polyfills.compare)(left, right, native)
    if is_constant(left) and is_constant(right):
        return native(left, right)
    if name in ("eq", "ne"):
        session.guards.pin(left)
        session.guards.pin(right)
    return call_opaque(session, native, left, right)


def _on_each_type(session: Session, operate: Any, name: str, *operands: Any) -> Any:
    return in_each_type(
        session, operands, lambda: operate(session, name, *map(session.path.fetch, operands))
    )


def _on_sizes(session: Session, name: str, left: Any, right: Any) -> Any:
    """A shape compares and joins with a tuple as it does with a list."""
    result = binary(session, name, call(list)(left), call(list)(right))
    is_size = name == "add" and type(left) is not list
    return session.heap.new(Size(result)) if is_size else result


def unary(session: Session, operand: Any, name: str) -> Any:
    method = user_method(session, operand, f"__{name}__")
    if method is not None:
        return method()
    return with_class(session, name, getattr(operator, name)(whole(session, operand)), operand)


def augmented(session: Session, name: str, target: Any, value: Any) -> Any:
    """The new value for `target op= value`."""
    if isinstance(target, EitherType):
        return _on_each_type(session, augmented, name, target, value)
    target = session.path.use(target)
    if isinstance(target, list) and name == "add":
        call(target.extend)(value)
        return target
    if isinstance(target, StagedArray) and not target.surely_scalar():
        return arrays.updated(session, target, binary(session, name, target, value))
    if hasattr(type(target), f"__i{name}__"):
        result = call(getattr(target, f"__i{name}__"))(value)
        if result is not NotImplemented:
            return result
    return binary(session, name, target, value)
