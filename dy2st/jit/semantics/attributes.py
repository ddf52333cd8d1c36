"""Python's attribute protocol, spelt out so that each read is guarded and each write journaled."""

from __future__ import annotations

import functools
import types
from typing import TYPE_CHECKING, Any

from dy2st.jit.state.kinds import (
    CONTAINERS,
    is_constant,
    is_library_module,
    is_own_module,
    is_user_class,
)
from dy2st.jit.state.places import UNSET, Contents, Entry, Place, Slot
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import refuse_staged_text
from dy2st.jit.state.undecided import Unbound
from dy2st.tensor.handle import Handle
from dy2st.tensor.number import Number
from dy2st_core.backward import origin
from dy2st_core.ir import StagingError, Value

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager

_TEXT_METHODS = ("format", "join", "__class__")


def class_lookup(session: Session, kind: type, name: str, after: type | None = None) -> Any:
    """What `kind` or a base has under `name`, not bound; or UNSET."""
    classes = kind.__mro__[kind.__mro__.index(after) + 1 :] if after else kind.__mro__
    for index, owner in enumerate(classes):
        if name in owner.__dict__:
            found = owner.__dict__[name]
            is_data = not callable(found) and not hasattr(found, "__get__")
            for subclass in filter(is_user_class, classes[:index]):
                if is_data or not (name.startswith("__") or is_own_module(owner.__module__)):
                    session.observe(Slot(subclass, name))  # it may yet be set on a subclass
            if is_user_class(owner) and not (is_own_module(owner.__module__) and callable(found)):
                return session.observe(Slot(owner, name))
            return found
    return UNSET


def user_method(stager: Stager, thing: Any, name: str) -> Any:
    """A special method, bound and converted; None unless it is written in code that converts."""
    if not is_user_class(type(thing)):
        return None
    found = class_lookup(stager.session, type(thing), name)
    if isinstance(found, types.FunctionType) and not is_library_module(found.__module__):
        return stager.call(types.MethodType(found, thing))
    return None


def get_attribute(stager: Stager, thing: Any, name: str, default_only: bool = False) -> Any:
    """The attribute as it is stored: the caller settles it."""
    session = stager.session
    if is_constant(thing) and not is_user_class(type(thing)):
        if name not in _TEXT_METHODS:
            refuse_staged_text(thing)
        return getattr(thing, name)
    if isinstance(thing, Number) and name != "__class__":
        raise StagingError(
            f"`.{name}` of a number that is decided at run time cannot be staged.",
            "Use operators, `math` or tensor functions on it.",
        )
    if id(thing) in session.mixed and isinstance(thing, Handle):
        session.mixed[id(thing)].require_tensor()
    if isinstance(thing, types.ModuleType):
        if is_library_module(thing.__name__) or name not in vars(thing):
            return _from_library(session, getattr(thing, name), name)
        return session.observe(Entry(session.attributes(thing), name))
    if isinstance(thing, super):
        owner = thing.__self__  # type: ignore[attr-defined]
        found = class_lookup(session, thing.__self_class__, name, thing.__thisclass__)  # type: ignore[attr-defined]
        if found is UNSET or isinstance(owner, type):
            return getattr(thing, name)
        return _bound(stager, found, owner, type(owner))
    if isinstance(thing, type):
        found = class_lookup(session, thing, name)
        if found is UNSET or hasattr(type(type.__dict__.get(name)), "__set__"):
            return getattr(thing, name)
        return _bound(stager, found, None, thing)
    try:
        method = None if default_only else user_method(stager, thing, "__getattribute__")
        return method(name) if method else _instance_attribute(stager, thing, name)
    except AttributeError:
        if default_only or not hasattr(type(thing), "__getattr__"):
            raise
    return stager.call(thing.__getattr__)(name)


def _from_library(session: Session, value: Any, name: str) -> Any:
    if not callable(value) and not is_constant(value):
        session.guards.adopt(value, name)
    return value


def _instance_attribute(stager: Stager, thing: Any, name: str) -> Any:
    session, kind = stager.session, type(thing)
    if name == "__dict__":
        return session.attributes(thing)
    found = class_lookup(session, kind, name)
    is_data = hasattr(type(found), "__set__")
    if not is_data and type(getattr(thing, "__dict__", None)) is dict:
        if isinstance(thing, Handle) and name not in thing.__dict__ and callable(found):
            return _bound(stager, found, thing, kind)
        if isinstance(thing, Handle):
            session.guards.pin(thing)
        value = session.observe(Entry(session.attributes(thing), name))
        if isinstance(held := value, Unbound) and found is not UNSET:  # the class's is the default
            default = functools.partial(_bound, stager, found, thing, kind)
            return stager.branch(Number(held.present), lambda: held.item, default)
        if value is not UNSET:
            return value
    if found is UNSET:
        return object.__getattribute__(thing, name)  # raises as Python would
    if isinstance(found, functools.cached_property):
        value = stager.call(found.func)(thing)
        store(session, thing, Entry(session.attributes(thing), name), value)
        return value
    if isinstance(found, types.MemberDescriptorType) and is_user_class(found.__objclass__):
        value = session.observe(Slot(thing, name))
        return found.__get__(thing, kind) if value is UNSET else value
    return _bound(stager, found, thing, kind)


def _bound(stager: Stager, found: Any, thing: Any, kind: type) -> Any:
    getter = getattr(type(found), "__get__", None)
    if getter is None:
        return found
    if isinstance(found, property) and thing is not None and found.fget is not None:
        if isinstance(thing, Handle) and is_library_module(found.fget.__module__):
            if found.fget.__name__ == "name":
                stager.session.guards.pin(thing)
            if found.fget.__name__ in ("stop_gradient", "requires_grad"):
                _refuse_undecided_history(stager.session, thing._peek(), found.fget.__name__)
            value = found.fget(thing)
            return stager.new(value) if found.fget.__name__ == "shape" else value
        return stager.call(_of_class(stager, found.fget))(thing)
    if (method := user_method(stager, found, "__get__")) is not None:
        return method(thing, kind)
    value = getter(found, thing, kind)
    if isinstance(found, (staticmethod, classmethod)):
        _of_class(stager, found.__func__)
    elif not callable(found) and stager.session.journal.is_outside(thing):
        if isinstance(thing, CONTAINERS):  # a field of a named tuple, or an array's shape
            stager.session.guards.note_whole(thing)
        elif not is_constant(value):
            stager.session.guards.adopt(value, "an attribute")
    return value


def _refuse_undecided_history(session: Session, value: Value, name: str) -> None:
    """Refuse if all of the value's history passes through values that some path has detached."""
    if not session.sometimes_detached or not value.requires_grad:
        return
    seen, frontier = {value}, [value]
    for each in frontier:
        if each.sink is None and origin(each) in session.sometimes_detached:
            continue
        if each.op is None or each.sink is not None:
            return
        earlier = {given for given in each.op.inputs if given.requires_grad} - seen
        seen |= earlier
        frontier += earlier
    raise StagingError(
        f"This tensor has a history on some paths only, so its `{name}` is decided at run time.",
        "Read it inside the branch or loop, or keep a flag of your own there.",
    )


def _of_class(stager: Stager, function: Any) -> Any:
    stager.session.guards.adopt(function, "a method")
    return function


def set_attribute(
    stager: Stager, thing: Any, name: str, value: Any, default_only: bool = False
) -> None:
    """Store `value`, or delete the attribute if that is UNSET."""
    session, deleting = stager.session, value is UNSET
    arguments = () if deleting else (value,)
    special = "__delattr__" if deleting else "__setattr__"
    if not default_only and isinstance(getattr(type(thing), special), types.FunctionType):
        stager.call(types.MethodType(getattr(type(thing), special), thing))(name, *arguments)
        return
    found = class_lookup(session, type(thing), name)
    place: Place
    if isinstance(thing, type) or isinstance(found, types.MemberDescriptorType):
        place = Slot(thing, name)
    elif isinstance(found, property) and (setter := found.fdel if deleting else found.fset):
        stager.call(_of_class(stager, setter))(thing, *arguments)
        return
    elif hasattr(type(found), "__set__"):
        stager.call(getattr(found, "__delete__" if deleting else "__set__"))(thing, *arguments)
        return
    elif type(getattr(thing, "__dict__", None)) is dict:
        place = Entry(session.attributes(thing), name)
    else:
        getattr(object, special)(thing, name, *arguments)  # raises as Python would
        return
    if deleting and session.settle(session.observe(place)) is UNSET:
        raise AttributeError(f"{type(thing).__name__!r} object has no attribute {name!r}")
    store(session, thing, place, value)


def store(session: Session, thing: Any, place: Place, value: Any) -> None:
    """Write to a place of `thing`, through the journal."""
    session.before_write(thing, place)
    if isinstance(place, Entry) and value is UNSET:
        session.journal.record(Contents(place.owner))  # undoing must put the key back in order
    elif isinstance(thing, dict) and isinstance(held := place.get(), Unbound):
        is_last = next(reversed(dict.keys(thing))) == place.key
        if not is_last and not session.known(held.present):  # where it was absent, it goes last
            session.unordered.add(id(thing))
    place.set(value)
