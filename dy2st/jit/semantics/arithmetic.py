"""Python's operators while staging: a user's special methods stay converted."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2st.jit.merging.sequences import has_staged_length, refuse_list_use
from dy2st.jit.policy import is_user_class
from dy2st.jit.semantics import polyfills
from dy2st.jit.semantics.attributes import user_method
from dy2st.jit.semantics.effects import value_of
from dy2st.jit.semantics.mixed_operators import with_class
from dy2st.jit.state.kinds import is_constant, sequence_class
from dy2st.jit.state.mixed import Mixed, as_found
from dy2st.jit.state.text import is_staged_text, refuse_staged_text
from dy2st.jit.state.undecided import OneOf, is_undecided
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Value

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager

ARITHMETIC = (
    *("add", "sub", "mul", "matmul", "truediv", "floordiv", "mod", "pow"),
    *("lshift", "rshift", "and", "or", "xor"),
)
REFLECTED = {name: "r" + name for name in ARITHMETIC}
REFLECTED |= {"eq": "eq", "ne": "ne", "lt": "gt", "gt": "lt", "le": "ge", "ge": "le"}
_ORDERINGS = ("lt", "le", "gt", "ge")
_NUMERIC = (Handle, Number, int, float, np.generic)


def binary(stager: Stager, name: str, left: Any, right: Any) -> Any:
    native = getattr(operator, f"__{name}__")
    if isinstance(left, _NUMERIC) and isinstance(right, _NUMERIC):
        return with_class(stager.session, name, native(left, right), left, right)
    if name in ("eq", "ne") and (left is None or right is None):
        return stager.is_(left, right) if name == "eq" else stager.is_not(left, right)
    if name in ("eq", "ne"):
        for one, other in ((left, right), (right, left)):
            if isinstance(stager.session.path.fetch(one), (OneOf, Maybe)):
                return stager.cases(one, functools.partial(binary, stager, name, other))
    left, right = stager.session.path.use(left), stager.session.path.use(right)
    if Size in (type(left), type(right)) and name in ("eq", "ne", "add"):
        if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
            return _on_sizes(stager, name, left, right)
    sides = [(left, name, right), (right, REFLECTED[name], left)]
    if type(right) is not type(left) and isinstance(right, type(left)):
        sides.reverse()
    for own, method_name, other in (
        sides if any(is_user_class(type(x)) for x in (left, right)) else ()
    ):
        method = user_method(stager, own, f"__{method_name}__")
        if method is None and hasattr(type(own), f"__{method_name}__"):
            method = stager.call(getattr(own, f"__{method_name}__"))
        if method is not None and (result := method(other)) is not NotImplemented:
            return result
    if isinstance(left, Handle) or isinstance(right, Handle):
        return native(stager.for_tensor_code(left), stager.for_tensor_code(right))
    if isinstance(left, str) and (name == "mod" or (name == "add" and isinstance(right, str))):
        return left + right if name == "add" else _percent_format(stager, left, right)
    refuse_staged_text(left, right)
    for items, count in ((left, right), (right, left)) if name == "mul" else ():
        if type(items) in (list, Size) and (isinstance(count, Number) or has_staged_length(items)):
            return stager.call(polyfills.repeated)(items, count)
    if isinstance(left, (list, tuple)) and sequence_class(left) is sequence_class(right):
        if has_staged_length(left) or has_staged_length(right):
            if name in ("eq", "ne"):
                equal = stager.call(polyfills.equal)(left, right)
                return equal if name == "eq" else stager.not_(equal)
            if name != "add":
                refuse_list_use("This operator")
            return augmented(stager, name, stager.call(list)(left), right)
        if name == "add":
            return stager.new(stager.whole(left) + stager.whole(right))
        if name in ("eq", "ne") and any(map(is_undecided, (*left, *right))):
            pairs = zip(stager.whole(left), stager.whole(right), strict=False)
            differ = len(left) != len(right) or stager.any_of(
                binary(stager, "ne", a, b) for a, b in pairs
            )
            return differ if name == "ne" else stager.not_(differ)
        if name in _ORDERINGS and any(isinstance(i, (Number, Handle)) for i in (*left, *right)):
            return stager.call(polyfills.compare)(left, right, native)
    if is_constant(left) and is_constant(right):
        return native(left, right)
    if name in ("eq", "ne"):
        stager.session.guards.pin(left)
        stager.session.guards.pin(right)
    return stager.call_opaque(native, left, right)


def _on_sizes(stager: Stager, name: str, left: Any, right: Any) -> Any:
    """A shape compares and joins with a tuple as it does with a list."""
    result = binary(stager, name, stager.call(list)(left), stager.call(list)(right))
    is_size = name == "add" and type(left) is not list
    return stager.new(Size(result)) if is_size else result


def _percent_format(stager: Stager, form: str, shown: Any) -> Any:
    items = shown if type(shown) is tuple else (shown,)
    staged = [index for index, item in enumerate(items) if isinstance(item, (Number, Tensor))]
    if not staged:
        return form % stager.whole(shown)
    if is_staged_text(form) or any(map(is_staged_text, items)):
        refuse_staged_text(form, *items)
    values: list[Value] = []
    for index in staged:
        item = items[index]
        kind = item.python_type if isinstance(item, Number) else Tensor
        mixed = stager.session.mixed.of(item) or Mixed(frozenset([kind]), None)
        values += mixed.parts(value_of(item))
    fixed = [None if index in staged else item for index, item in enumerate(items)]

    def show(*arrays: Any) -> str:
        filled = list(fixed)
        for index, found in zip(
            staged, map(as_found, arrays[::3], arrays[1::3], arrays[2::3]), strict=True
        ):
            filled[index] = found
        return form % tuple(filled)

    return stager.session.texts.placeholder(values, show)


def unary(stager: Stager, name: str, operand: Any) -> Any:
    method = user_method(stager, operand, f"__{name}__")
    if method is not None:
        return method()
    return with_class(stager.session, name, getattr(operator, name)(stager.whole(operand)), operand)


def augmented(stager: Stager, name: str, target: Any, value: Any) -> Any:
    """The new value for `target op= value`."""
    target = stager.session.path.use(target)
    if isinstance(target, list) and name == "add":
        stager.call(target.extend)(value)
        return target
    if hasattr(type(target), f"__i{name}__"):
        result = stager.call(getattr(target, f"__i{name}__"))(value)
        if result is not NotImplemented:
            return result
    return binary(stager, name, target, value)
