"""What sort of thing a Python object is, as far as staging cares."""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import gc
import types
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from dy2st.jit.policy import is_user_class
from dy2st.jit.state.arrays import StagedArray
from dy2st.jit.state.places import UNSET, Contents, Slot, builtin_base
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.size import Size
from dy2st_core.ir import Layout, Zero
from dy2st_core.ir.mesh import Placement, ProcessMesh

SEQUENCES = (list, tuple, deque)
PLAIN_SEQUENCES = (list, tuple, Size)  # for `type(x) in`: these are nothing but their items
CONTAINERS = (*SEQUENCES, dict, set, np.ndarray)
_VIEWS: Any = (*map(type, ({}.keys(), {}.values(), {}.items())), types.MappingProxyType)
_CONSTANTS = (
    *(type(None), type(...), bool, int, float, complex, str, bytes, range, frozenset),
    *(np.dtype, np.generic, enum.Enum, Layout, Placement, ProcessMesh),
)


def is_constant(value: Any) -> bool:
    """Whether a value can never change, so that an equal one is as good."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    if type(value) is slice:
        return is_constant((value.start, value.stop, value.step))
    return isinstance(value, _CONSTANTS)


def same(first: Any, second: Any) -> bool:
    """Whether no program could tell two values apart. 1, 1.0 and True all differ."""
    if first is second:
        return True
    if type(first) is not type(second):
        return False
    if type(first) in PLAIN_SEQUENCES:
        return len(first) == len(second) and all(map(same, first, second))
    if isinstance(first, (float, complex, np.inexact, slice)):
        return repr(first) == repr(second)  # NaN is itself, and -0.0 is not 0.0
    if isinstance(first, np.ndarray):
        return Contents(first).unchanged(first, second)
    if isinstance(first, Zero):
        return (first.type, first.layout) == (second.type, second.layout)
    if isinstance(first, ProcessMesh):
        return bool(first == second and first.dim_names == second.dim_names)
    return isinstance(first, (*_CONSTANTS, types.MethodType)) and bool(first == second)


def sequence_class(value: Any) -> type:
    """A value's class, but a tensor's shape counts as the list that it is."""
    return list if type(value) is Size else type(value)


def wrapped_by(value: Any) -> list[Any]:
    """What a bound method, a dict view or a partial gives access to."""
    if isinstance(value, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)):
        held = [value.__self__, getattr(value, "__func__", None)]
    elif isinstance(value, _VIEWS):
        held = gc.get_referents(value)
    elif isinstance(value, functools.partial):
        held = [value.func, value.args, value.keywords]
    else:
        return []
    return [part for part in held if not is_constant(part) and type(part) is not types.ModuleType]


def is_record(value: Any) -> bool:
    """Whether an object is plain data, which callers are likely to make anew for each call."""
    if isinstance(value, (*CONTAINERS, types.SimpleNamespace)):
        return True
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def is_plain_instance(value: Any) -> bool:
    """Whether an object's whole state is in its attributes."""
    if isinstance(value, (types.SimpleNamespace, StagedArray)):
        return True
    return is_user_class(type(value)) and builtin_base(value) is object


def slot_names(value: Any) -> list[str]:
    members = (item for kind in type(value).__mro__[:-1] for item in vars(kind).items())
    found = (name for name, member in members if isinstance(member, types.MemberDescriptorType))
    return [name for name in found if not name.startswith("__")]


class Attribute(NamedTuple):
    """Tells an attribute from a dict key among an object's parts."""

    name: str


def parts_of(value: Any) -> dict[Any, Any] | None:
    """What a container or a plain instance holds, by index, key or Attribute; None for others."""
    parts: dict[Any, Any] = {}
    if isinstance(value, SEQUENCES):
        parts.update(enumerate(builtin_base(value).__iter__(value)))
    elif isinstance(value, dict):
        parts.update(builtin_base(value).items(value))
    elif isinstance(value, slice):
        return dict(enumerate((value.start, value.stop, value.step)))
    elif not is_plain_instance(value) or is_constant(value):
        return None
    else:
        parts.update((Attribute(name), Slot(value, name).get()) for name in slot_names(value))
    parts.update((Attribute(name), item) for name, item in getattr(value, "__dict__", {}).items())
    return {key: item for key, item in parts.items() if item is not UNSET}


def emptied(value: Any) -> Any:
    """What `assemble` needs to make another such object, without holding on to its parts."""
    if isinstance(value, (deque, dict)) and type(value) is not dict:
        blank = builtin_base(value).__new__(type(value))
        if isinstance(value, deque):
            deque.__init__(blank, (), value.maxlen)
        elif hasattr(value, "default_factory"):
            blank.default_factory = value.default_factory
        return blank
    return type(value)


def assemble(blank: Any, keys: list[Any], items: list[Any]) -> Any:
    """The inverse of `parts_of`, running none of the class's own code. UNSET items are left out."""
    pairs = [(key, item) for key, item in zip(keys, items, strict=True) if item is not UNSET]
    held = [(key, item) for key, item in pairs if not isinstance(key, Attribute)]
    if blank is slice:
        return slice(*items)
    if not isinstance(blank, type):
        made = copy.copy(blank) if isinstance(blank, deque) else emptied(blank)
    elif issubclass(blank, tuple):
        made = tuple.__new__(blank, [item for _, item in held])
    else:
        bases = (list, dict, types.SimpleNamespace, object)
        base: Any = next(base for base in bases if issubclass(blank, base))
        made = base.__new__(blank)
    if isinstance(made, dict):
        for key, item in held:
            builtin_base(made).__setitem__(made, key, item)
    elif isinstance(made, (list, deque)):
        builtin_base(made).extend(made, [item for _, item in held])
    for key, item in pairs:
        if isinstance(key, Attribute):
            if key.name in slot_names(made):
                object.__setattr__(made, key.name, item)
            else:
                made.__dict__[key.name] = item
    return made


def is_code(thing: object) -> bool:
    """Whether it is callable and no tensor, since PaddleNLP gives tensors a `__call__`."""
    return callable(thing) and not isinstance(thing, Handle)
