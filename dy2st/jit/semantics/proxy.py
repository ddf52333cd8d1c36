"""What `_jst.at(x)` gives while staging: whatever Python does to it is staged on `x`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dy2st.jit.semantics import arithmetic, attributes, items
from dy2st.jit.semantics.cases import cases, has_open_type, in_each_type, known_key
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.places import UNSET
from dy2st.jit.state.session import Session
from dy2st.jit.state.undecided import EitherType, OneOf
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st_core.converted.operators import call


def _parts(proxy: Proxy) -> tuple[Session, Any]:
    return object.__getattribute__(proxy, "_parts")  # type: ignore[no-any-return]


def _used(proxy: Proxy) -> tuple[Session, Any]:
    session, thing = _parts(proxy)
    return session, session.path.use(thing)


def _on_each(proxy: Proxy, operate: Callable[..., Any], key: Any, *values: Any) -> Any:
    """`operate(session, thing, key, *values)`, for each type that these may have."""
    session, thing = _parts(proxy)
    if not any(isinstance(each, EitherType) for each in (thing, *values)) and not has_open_type(
        key
    ):
        return operate(*_used(proxy), key, *values)

    def known() -> Any:
        return operate(*_used(proxy), known_key(session, key), *map(session.path.fetch, values))

    return in_each_type(session, (thing, key, *values), known)


def _are_arrays(either: EitherType) -> bool:
    return all(isinstance(option, (Handle, StagedArray)) for option in either.options)


def _tells_apart(either: EitherType, name: str) -> bool:
    known_by = {"dtype": "dtype", "ndim": "ndim", "shape": "ndim"}.get(name)
    if known_by is None or not _are_arrays(either):
        return False
    return len({getattr(option, known_by) for option in either.options}) > 1


class Proxy:
    __slots__ = ("_parts",)

    def __init__(self, session: Session, thing: Any) -> None:
        object.__setattr__(self, "_parts", (session, thing))

    def __getattribute__(self, name: str) -> Any:
        session, thing = _parts(self)
        if isinstance(thing, EitherType) and _tells_apart(thing, name):
            # Not merged, so that a test of it tells its arms which type the value has.
            answers = (getattr(Proxy(session, option), name) for option in thing.options)
            return EitherType(thing, thing.is_first, *answers)
        if isinstance(thing, EitherType) and name == "dtype" and _are_arrays(thing):
            return thing.options[0].dtype
        if isinstance(thing.item if isinstance(thing, Maybe) else thing, OneOf):
            return cases(session, thing, lambda option: getattr(Proxy(session, option), name))
        found = attributes.get_attribute(session, session.path.use(thing), name)
        return session.path.fetch(found)

    def __setattr__(self, name: str, value: Any = UNSET) -> None:
        if isinstance(_parts(self)[1], EitherType):
            _on_each(self, attributes.set_attribute, name, value)
        else:
            attributes.set_attribute(*_used(self), name, value)

    def __getitem__(self, key: Any) -> Any:
        return _on_each(self, items.get_item, key)

    def __setitem__(self, key: Any, value: Any = UNSET) -> None:
        if isinstance(_parts(self)[1], (Handle, StagedArray, EitherType)):
            _on_each(self, items.set_item, key, value)
        else:
            items.set_item(*_used(self), key, value)

    __delattr__, __delitem__ = __setattr__, __setitem__  # to store UNSET is to delete

    def __enter__(self) -> Any:
        _, manager = _used(self)
        if not hasattr(type(manager), "__enter__"):
            kind = type(manager).__name__
            raise TypeError(f"{kind!r} object does not support the context manager protocol")
        return call(manager.__enter__)()

    def __exit__(self, *exception: object) -> Any:
        return call(_used(self)[1].__exit__)(*exception)


def _binary(name: str) -> Callable[[Proxy, Any], Any]:
    def method(self: Proxy, other: Any) -> Any:
        session, thing = _parts(self)
        return arithmetic.binary(session, name, thing, other)

    return method


def _unary(name: str) -> Callable[[Proxy], Any]:
    return lambda self: _on_each(self, arithmetic.unary, name)


for _name in arithmetic.REFLECTED:
    setattr(Proxy, f"__{_name}__", _binary(_name))
for _name in ("neg", "pos", "invert"):
    setattr(Proxy, f"__{_name}__", _unary(_name))
