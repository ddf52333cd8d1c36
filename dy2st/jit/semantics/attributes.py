"""Python's attribute protocol, spelt out so that each read is guarded and each write journaled."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

from dy2st.jit.merging.forms import is_inner_leaf
from dy2st.jit.policy import is_converted, is_user_class
from dy2st.jit.semantics.cases import item_or, pick
from dy2st.jit.semantics.chosen import options_of, set_requires_grad
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.kinds import CONTAINERS, is_code, is_constant
from dy2st.jit.state.places import UNSET, Contents, DictEntry, Place, Slot
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import Unbound
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number
from dy2st.tensor.tensor import Parameter, Tensor
from dy2st_core.converted.operators import call
from dy2st_core.ir import StagingError
from dy2st_core.ir.location import is_own_module

_TEXT_METHODS = ("format", "join", "__class__")
_STREAMS = ("stdin", "stdout", "stderr")  # callers redirect them, so each run looks them up
_NATIVE_FIELDS = (types.GetSetDescriptorType, types.MemberDescriptorType)
# What these say of a tensor that has a history
_WITH_HISTORY = {"stop_gradient": False, "requires_grad": True, "is_leaf": False}
# These belong to a tensor itself, and not to its data.
_OF_THE_LEAF = ("grad", "is_leaf", "clear_grad", "clear_gradient")


def class_lookup(session: Session, kind: type, name: str, after: type | None = None) -> Any:
    """What `kind` or a base has under `name`, not bound; or UNSET."""
    classes = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for index, owner in enumerate(classes):
        if name in owner.__dict__:
            found = owner.__dict__[name]
            is_data = not is_code(found) and not hasattr(found, "__get__")
            for subclass in filter(is_user_class, classes[:index]):
                if is_data or not (name.startswith("__") or is_own_module(owner.__module__)):
                    session.heap.observe(Slot(subclass, name))  # it may yet be set on a subclass
            if is_user_class(owner) and not (is_own_module(owner.__module__) and callable(found)):
                return session.heap.observe(Slot(owner, name))
            return found
    return UNSET


def user_method(session: Session, thing: Any, name: str) -> Any:
    """A special method, bound and converted; None unless it is written in code that converts."""
    if not is_user_class(type(thing)):
        return None
    found = class_lookup(session, type(thing), name)
    if isinstance(found, types.FunctionType) and is_converted(found.__module__):
        return call(types.MethodType(found, thing))
    return None


def get_attribute(session: Session, thing: Any, name: str, default_only: bool = False) -> Any:
    """The attribute as it is stored: the caller settles it."""
    if is_constant(thing) and not is_user_class(type(thing)):
        if name not in _TEXT_METHODS:
            refuse_staged_text(thing)
        return getattr(thing, name)
    if isinstance(thing, StagedArray):
        return thing.python_type() if name == "__class__" else thing.member(name)
    if isinstance(thing, Number) and name in thing.MEMBERS and not session.mixed.of(thing):
        return getattr(thing, name)
    if isinstance(thing, Number) and name != "__class__":
        raise StagingError(
            f"`.{name}` of a number that is decided at run time cannot be staged.",
            "Use operators, `math` or tensor functions on it.",
        )
    if (mixed := session.mixed.of(thing)) and isinstance(thing, Handle):
        mixed.require_tensor()
    if isinstance(thing, Handle) and not default_only and session.identities.chosen(thing):
        is_own = name in session.identities.attributes or not hasattr(Tensor, name)
        if is_own or name in (*_OF_THE_LEAF, "name"):
            position, options = options_of(session, thing, _owner_test(session, name))
            if options[-1] is not thing:
                get = functools.partial(get_attribute, session, name=name, default_only=True)
                return pick(session, position, options, get)
    if isinstance(thing, types.ModuleType):
        is_stream = thing is sys and name in _STREAMS
        if name not in vars(thing) or is_own_module(thing.__name__) or is_stream:
            value = getattr(thing, name)
            if not is_code(value) and not is_constant(value):
                session.guards.adopt(value, name)
            return value
        return session.heap.observe(DictEntry(session.heap.attributes(thing), name))
    if isinstance(thing, super):
        owner = thing.__self__  # type: ignore[attr-defined]
        found = class_lookup(session, thing.__self_class__, name, thing.__thisclass__)  # type: ignore[attr-defined]
        if found is UNSET or isinstance(owner, type):
            return getattr(thing, name)
        return _bound(session, found, owner, type(owner))
    if isinstance(thing, type):
        if name == "__dict__":
            session.heap.buffer.flush(thing)
        found = class_lookup(session, thing, name)
        if found is UNSET or hasattr(type(type.__dict__.get(name)), "__set__"):
            return getattr(thing, name)
        return _bound(session, found, None, thing)
    try:
        method = None if default_only else user_method(session, thing, "__getattribute__")
        return method(name) if method else _instance_attribute(session, thing, name)
    except AttributeError:
        if default_only or not hasattr(type(thing), "__getattr__"):
            raise
    return call(thing.__getattr__)(name)


def imported(session: Session, module: str, package: str | None, names: tuple[str, ...], /) -> None:
    for name in names:
        get_attribute(session, importlib.import_module(module, package), name)


def _has_gradient(tensor: Handle) -> bool:
    if tensor._slot is None:
        return False
    if is_inner_leaf(tensor):
        raise StagingError(
            "On some paths this is a leaf that was made inside a branch or a loop on a tensor, and "
            "backward does not keep its gradient.",
            "Set `stop_gradient = False` after the branch or loop.",
        )
    return True


def _owner_test(session: Session, name: str) -> Callable[[Any], bool]:
    """Whether a tensor has an answer of its own for an attribute."""
    if name in _OF_THE_LEAF:
        return _has_gradient
    if name == "name":
        return lambda tensor: tensor._name is not None or session.journal.is_outside(tensor)
    of_parameters = name in vars(Parameter)
    return lambda tensor: name in vars(tensor) or (of_parameters and type(tensor) is Parameter)


def _instance_attribute(session: Session, thing: Any, name: str) -> Any:
    kind = type(thing)
    if name == "__dict__":
        return session.heap.attributes(thing)
    found = class_lookup(session, kind, name)
    is_data = hasattr(type(found), "__set__")
    if not is_data and type(getattr(thing, "__dict__", None)) is dict:
        if isinstance(thing, Handle) and name not in thing.__dict__ and callable(found):
            return _bound(session, found, thing, kind)
        if isinstance(thing, Handle):
            session.guards.pin(thing)
        value = session.heap.observe(DictEntry(session.heap.attributes(thing), name))
        if isinstance(value, Unbound) and found is not UNSET:  # the class's is the default
            return item_or(session, value, lambda: _bound(session, found, thing, kind))
        if value is not UNSET:
            return value
    if found is UNSET:
        return object.__getattribute__(thing, name)  # raises as Python would
    if isinstance(found, functools.cached_property):
        value = call(found.func)(thing)
        store(session, thing, DictEntry(session.heap.attributes(thing), name), value)
        return value
    if isinstance(found, types.MemberDescriptorType) and is_user_class(found.__objclass__):
        value = session.heap.observe(Slot(thing, name))
        return found.__get__(thing, kind) if value is UNSET else value
    return _bound(session, found, thing, kind)


def _bound(session: Session, found: Any, thing: Any, kind: type) -> Any:
    getter = getattr(type(found), "__get__", None)
    if getter is None:
        return found
    if isinstance(found, property) and thing is not None and found.fget is not None:
        if isinstance(thing, Handle) and not is_converted(found.fget.__module__):
            if found.fget.__name__ == "name":
                session.guards.pin(thing)
            if found.fget.__name__ in _WITH_HISTORY:
                if (bit := session.histories.bit_of(thing._peek())) is not None:
                    return Number(bit.equals(int(_WITH_HISTORY[found.fget.__name__])))
            value = found.fget(thing)
            return session.heap.new(value) if found.fget.__name__ == "shape" else value
        value = call(_of_class(session, found.fget))(thing)
        if is_constant(value) and not is_user_class(kind) and not is_own_module(kind.__module__):
            if session.journal.is_outside(thing) and not is_constant(thing):
                session.guards.pin(thing)
                return session.heap.ask_again(found.fget, (thing,), {}, value)
        return value
    if (method := user_method(session, found, "__get__")) is not None:
        return method(thing, kind)
    value = getter(found, thing, kind)
    if isinstance(found, (staticmethod, classmethod)):
        _of_class(session, found.__func__)
    elif not callable(found) and session.journal.is_outside(thing):
        if isinstance(thing, CONTAINERS):  # a field of a named tuple, or an array's shape
            session.guards.note_whole(thing)
        elif not is_constant(value):
            session.guards.adopt(value, "an attribute")
        elif isinstance(found, _NATIVE_FIELDS) and not isinstance(thing, (Handle, type)):
            session.guards.pin(thing)
            return session.heap.ask_again(getattr, (thing, found.__name__), {}, value)
    return value


def _of_class(session: Session, function: Any) -> Any:
    session.guards.adopt(function, "a method")
    return function


def set_attribute(
    session: Session, thing: Any, name: str, value: Any, default_only: bool = False
) -> None:
    """Store `value`, or delete the attribute if that is UNSET."""
    deleting = value is UNSET
    arguments = () if deleting else (value,)
    if isinstance(thing, StagedArray):
        thing._refuse()
    if isinstance(thing, Handle) and not default_only and session.identities.chosen(thing):
        if name == "grad":
            position, options = options_of(session, thing, _has_gradient)
            pick(session, position, options, lambda t: set_attribute(session, t, name, value, True))
            return
        if name in _WITH_HISTORY:
            set_requires_grad(session, thing, value == _WITH_HISTORY[name])
    special = "__delattr__" if deleting else "__setattr__"
    method = getattr(type(thing), special)
    is_borrowed = isinstance(method, types.WrapperDescriptorType) and method.__name__ != special
    if not default_only and (is_borrowed or isinstance(method, types.FunctionType)):
        call(method.__get__(thing))(name, *arguments)
        return
    found = class_lookup(session, type(thing), name)
    place: Place
    if isinstance(thing, type) or isinstance(found, types.MemberDescriptorType):
        place = Slot(thing, name)
    elif isinstance(found, property) and (setter := found.fdel if deleting else found.fset):
        call(_of_class(session, setter))(thing, *arguments)
        return
    elif hasattr(type(found), "__set__"):
        call(getattr(found, "__delete__" if deleting else "__set__"))(thing, *arguments)
        return
    elif type(getattr(thing, "__dict__", None)) is dict:
        place = DictEntry(session.heap.attributes(thing), name)
    else:
        getattr(object, special)(thing, name, *arguments)  # raises as Python would
        return
    if deleting and session.path.settle(session.heap.observe(place)) is UNSET:
        raise AttributeError(f"{type(thing).__name__!r} object has no attribute {name!r}")
    store(session, thing, place, value)


def store(session: Session, thing: Any, place: Place, value: Any) -> None:
    """Write to a place of `thing`, through the journal."""
    session.heap.before_write(thing, place)
    if isinstance(place, DictEntry) and value is UNSET:
        session.heap.buffer.flush(place.owner)
        session.journal.record(Contents(place.owner))  # undoing must put the key back in order
    elif thing is place.owner and isinstance(thing, dict):
        if isinstance(held := place.get(), Unbound) and not session.path.known(held.present):
            if Contents(thing).get()[-1] != place.key:  # where it was absent, it goes last
                session.key_orders.leave_to_run(thing)
        session.key_orders.before_setting(thing, place.key, held)
    place.set(value)
