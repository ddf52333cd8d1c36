"""What Python knows of a value besides its data, where the paths disagree on it.

Each such *fact* is a scalar that is carried beside the value, or a list of them beside a
run-time list. Dead code elimination drops those that nothing asks for.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple, TypeAlias

from dy2st.jit.state.identities import Provenance
from dy2st.jit.state.mixed import EXACT, LEVEL
from dy2st.jit.state.session import Session
from dy2st.tensor.engine.handle import Handle
from dy2st_core.ir import TensorType, Value
from dy2st_core.ir.dtypes import FLOAT64
from dy2st_core.ir.types import SIZE

Facts: TypeAlias = dict[Hashable, Value]

HISTORY = "history"  # whether it has one; see state/histories.py
TAG, ROOT = "tag", "root"  # which tensor it is; see state/identities.py


class Index(NamedTuple):
    """Names one of the numbers with which a view was taken."""

    position: int


class Rank(NamedTuple):
    """Names the place of one key in its dict; see state/key_orders.py."""

    key: Any
    of_key: bool = True  # so that no Index equals it


def fact_type(name: Hashable) -> TensorType:
    return TensorType(FLOAT64, ()) if name == EXACT else SIZE


def facts_of(session: Session, thing: Any, value: Value) -> Facts:
    """Those of a tensor or a number that holds `value`, or of the value in a tensor cell."""
    facts: Facts = {}
    if (mixed := session.mixed.of(thing)) is not None and mixed.level is not None:
        facts[LEVEL] = mixed.level
        if isinstance(thing, Handle):
            facts[EXACT] = mixed.number(value)
    if (bit := session.histories.bit_of(value)) is not None:
        facts[HISTORY] = bit
    if isinstance(thing, Handle):
        facts[TAG], root, indices = session.identities.of(thing)
        if root is not None:
            facts[ROOT] = root
        facts.update((Index(position), index) for position, index in enumerate(indices))
    return facts


def identity_in(facts: Facts) -> Provenance:
    names = itertools.takewhile(facts.__contains__, map(Index, itertools.count()))
    return Provenance(facts[TAG], facts.get(ROOT), tuple(facts[name] for name in names))


def ranks_in(facts: Facts) -> dict[Any, Value]:
    return {name.key: rank for name, rank in facts.items() if isinstance(name, Rank)}


def with_facts(
    session: Session, thing: Any, value: Value, facts: Facts, classes: frozenset[type]
) -> Any:
    """`thing`, which has just been made to hold `value`, with its facts noted."""
    if HISTORY in facts:
        session.histories.note(value, facts[HISTORY])
    if TAG in facts:
        session.identities.choose(thing, identity_in(facts))
    if len(classes) > 1:
        return session.mixed.note(thing, classes, facts.get(LEVEL), facts.get(EXACT))
    return thing
