"""Mixed precision: the casts that a public function's arguments get under `amp.auto_cast`.

The unit is the function that the user calls, as an op is in Paddle. It runs with casting switched
off, so how it is composed has no say in its precision. The casts are ordinary ops, which backward,
staging and sharding need know nothing of.
"""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from dy2st.tensor.engine import autocast_lists as lists
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.staged_containers import Maybe
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import context
from dy2st_core.ir.dtypes import FLOAT32, DType, is_half

_Function = TypeVar("_Function", bound=Callable[..., Any])


class _Cast(enum.Enum):
    NONE = enum.auto()
    LOW = enum.auto()
    FULL = enum.auto()
    PROMOTE = enum.auto()  # FULL, if any argument is float32


@dataclass(frozen=True, eq=False)
class Policy:
    """What `context.autocast` holds. Equal ones are one object, so a guard is one `is`."""

    level: str
    dtype: DType
    white: frozenset[str]
    black: frozenset[str]
    promotes: bool


policy_of = functools.cache(Policy)


def uncast() -> replaced:
    """Within this, `auto_cast` has no effect."""
    return replaced((context, "autocast", None))


def casting_now() -> Callable[[], replaced]:
    """What brings the present policy back within `uncast`, as for a call of the user's code."""
    return functools.partial(replaced, (context, "autocast", context.autocast))


def autocasting(function: _Function, name: str, family: str) -> _Function:
    """`function`, as it is published under `name`. `family` is the name of its module."""

    @functools.wraps(function)
    def public(*args: Any, **kwargs: Any) -> Any:
        if context.autocast is None:
            return function(*args, **kwargs)
        return call_cast(function, name, family, *args, **kwargs)

    return cast("_Function", public)


def cast_all(module: dict[str, Any]) -> None:
    """Put the functions in a module's `__all__` under `auto_cast`. It takes `globals()`."""
    family = module["__name__"].rpartition(".")[2]
    module.update({name: autocasting(module[name], name, family) for name in module["__all__"]})


def call_cast(
    function: Callable[..., Any], name: str, family: str, /, *args: Any, **kw: Any
) -> Any:
    policy: Policy = context.autocast
    how, spared = _decided(policy, name, family), _spared(function, name)
    given: dict[Any, Any] = {**dict(enumerate(args)), **kw}
    if how is _Cast.NONE or any(given.get(key) for key in spared.in_place):
        with uncast():
            return function(*args, **kw)
    operands = {key: x for key, x in given.items() if key not in spared.keys}
    found = {x.dtype for x in _floats(list(operands.values()))}
    if how is _Cast.PROMOTE:
        dtype = found.pop() if len(found) == 1 else FLOAT32
    else:
        dtype = policy.dtype if how is _Cast.LOW else FLOAT32
    with uncast():
        if name not in lists.LOOK_UPS:
            given |= {key: _as(x, dtype) for key, x in operands.items()}
        result = function(*[given[at] for at in range(len(args))], **{k: given[k] for k in kw})
        return _as(result, dtype) if name in lists.LOOK_UPS or name in lists.NORMS else result


@functools.cache
def _decided(policy: Policy, name: str, family: str) -> _Cast:
    if name.endswith("_") or family in lists.UNTOUCHED_FAMILIES:
        return _Cast.NONE
    names = {name, *lists.PADDLE_NAMES.get(name, "").split()}
    if names & policy.black:
        return _Cast.FULL
    if names & policy.white or name in lists.WHITE:
        return _Cast.LOW
    is_black = name in lists.BLACK or family in lists.BLACK_FAMILIES
    if name in lists.ALWAYS_BLACK or family in lists.ALWAYS_BLACK_FAMILIES:
        return _Cast.FULL
    if is_black and policy.level == "O1":
        return _Cast.FULL
    if family in lists.EXACT_FAMILIES:
        return _Cast.NONE
    if policy.level == "OD":
        return _Cast.FULL
    return _Cast.PROMOTE if policy.promotes else _Cast.LOW


class _Spared(NamedTuple):
    """Parameters, by position and by name."""

    keys: frozenset[int | str]  # those that are not cast
    in_place: frozenset[int | str]  # the flag with which nothing is


@functools.cache
def _spared(function: Callable[..., Any], name: str) -> _Spared:
    names = list(inspect.signature(function).parameters)

    def keys(chosen: Any) -> frozenset[int | str]:
        at = [index for index, each in enumerate(names) if each in chosen]
        return frozenset([*at, *chosen])

    return _Spared(keys(names[1:] if name in lists.NORMS else lists.SPARED), keys(["inplace"]))


def _is_cast(x: Any) -> bool:
    return isinstance(x, (Tensor, np.ndarray)) and (x.dtype == FLOAT32 or is_half(x.dtype))


def _floats(x: Any) -> list[Any]:
    if type(x) in (list, tuple):
        return [found for item in x for found in _floats(item)]
    return _floats(x.item) if isinstance(x, Maybe) else [x] if _is_cast(x) else []


def _as(x: Any, dtype: DType) -> Any:
    if all(found.dtype == dtype for found in _floats(x)):
        return x
    if type(x) in (list, tuple):
        return type(x)(_as(item, dtype) for item in x)
    return Maybe(x.present, _as(x.item, dtype)) if isinstance(x, Maybe) else as_tensor(x, dtype)
