"""dy2st's functions on a value whose class the run decides.

    penalty = 0.5
    if c:
        penalty = x * x
    dy2st.to_tensor(penalty).sum()

`penalty` is staged as a tensor of the shape of `x`, which a function must not take for the number.
So the function is tried on each class. Where the results have one type, both are staged; where they
have not, a run that finds the number fails, and is done eagerly.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from dy2st._nested import leaves, map_leaves
from dy2st.jit.merging.branches import branch
from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.mixed import FLOAT, LEVEL, TENSOR, Mixed, levels_of
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Handle
from dy2st.tensor.engine.number import Number, require
from dy2st.tensor.engine.staged_containers import StagedList
from dy2st_core.control import current_builder
from dy2st_core.ir import Builder, Value, bind, context
from dy2st_core.ir.dtypes import BOOL, FLOAT64, INT64
from dy2st_core.ops.lists import list_join
from dy2st_core.ops.reductions import reduce_max, reduce_min

_DTYPES = (BOOL, INT64, FLOAT64)
_MESSAGE = "this is a Python number of another class on the path taken, and gives another result"
_FAILED = object()


def call_on_mixed(session: Session, call: Callable[[Any], Any], arguments: Any) -> Any:
    """`call(arguments)`, which are in tuples, lists and dicts."""
    if not session.mixed.has_levels:
        return call(arguments)
    found = {id(each): each for each in leaves(arguments)}
    for items in (each for each in found.values() if isinstance(each, StagedList)):
        _require_widest(items)
    mixed = [
        (found[key], own) for key, own in session.mixed.by_id.items() if key in found and own.level
    ]
    if not mixed:
        return call(arguments)

    def tried(levels: dict[int, int]) -> Any:
        mark = len(context.refusals or ())
        try:
            with session.region(Builder(current_builder())):
                return _signature(call(_narrowed(session, arguments, levels)))
        except Exception:
            del (context.refusals or [])[mark:]
            return _FAILED

    widest, both = tried({}), list[tuple[int, int, Value]]()
    for thing, own in mixed:
        for level in _narrower(own):
            is_at = own.staged_level().equals(level)
            if widest is _FAILED or tried({id(thing): level}) != widest:
                require(~is_at, TypeError, _MESSAGE)
            elif isinstance(thing, Handle) and thing._type.shape:
                both.append((id(thing), level, is_at))
    # One wider item may have decided the type of all.
    narrowest = {id(thing): level for thing, own in mixed for level in _narrower(own)[:1]}
    if len(mixed) > 1 and tried(narrowest) != widest:
        some = [own.staged_level().equals(max(levels_of(own.classes))) for _, own in mixed]
        require(functools.reduce(operator.or_, some), TypeError, _MESSAGE)

    def each_way(done: int, levels: dict[int, int]) -> Any:
        if done == len(both):
            return call(_narrowed(session, arguments, levels))
        key, level, is_at = both[done]
        return branch(
            session,
            is_at,
            lambda: each_way(done + 1, levels | {key: level}),
            lambda: each_way(done + 1, levels),
        )

    return each_way(0, {})


def _narrower(mixed: Mixed) -> list[int]:
    """The classes of number that a value may have, other than the one that it is staged as."""
    return [level for level in sorted(levels_of(mixed.classes))[:-1] if level <= FLOAT]


def _require_widest(items: StagedList) -> None:
    """A run-time list is joined as if one number had the widest class, or all were tensors."""
    if not items.classes:
        return
    levels = bind(list_join, items.facts[LEVEL], axis=0, stack=True)
    reduction = reduce_max if items.holds_numbers else reduce_min
    wanted = max(levels_of(items.classes)) if items.holds_numbers else TENSOR
    require(bind(reduction, levels, axes=(0,), keepdim=False).equals(wanted), TypeError, _MESSAGE)


def _narrowed(session: Session, tree: Any, levels: dict[int, int]) -> Any:
    def narrow(part: Any) -> Any:
        return _as_number(session, part, levels[id(part)]) if id(part) in levels else part

    return map_leaves(narrow, tree, is_leaf=lambda part: not levels.keys() & map(id, leaves(part)))


def _as_number(session: Session, thing: Any, level: int) -> Number:
    mixed = session.mixed.by_id[id(thing)]
    value = thing.value if isinstance(thing, Number) else mixed.number(thing._read())
    return Number(value.astype(_DTYPES[level]))


def _signature(result: Any) -> Any:
    """Equal for results that can stand for each other."""
    if isinstance(result, (list, tuple)):
        return list(map(_signature, result))
    if isinstance(result, Handle):
        return result._type
    if isinstance(result, Number):
        return result.python_type
    return repr(result) if is_constant(result) else None
