"""The order of a dict's keys, where the paths set them in different orders.

Each key that a branch or a loop adds gets a *rank*, in a table that is merged and carried like any
other dict. A dict that leaves the call is sorted by them.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

from dy2st.jit.state.journal import Journal
from dy2st.jit.state.places import UNSET, Contents, DictEntry
from dy2st.jit.state.undecided import Unbound
from dy2st.tensor.engine.number import Number, number_value
from dy2st_core.ir import Value, bind, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ops.elementwise import maximum, where

_HIGHEST = object()  # the key of the highest rank so far


class KeyOrders:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._tables: dict[int, tuple[Any, dict[Any, Any]]] = {}
        self.undecided: dict[int, Any] = {}

    def is_undecided(self, mapping: Any) -> bool:
        return id(mapping) in self.undecided

    def has_optional_keys(self, mapping: Any) -> bool:
        """Whether the run decides which keys a dict has, but not their order."""
        if not isinstance(mapping, dict) or self.is_undecided(mapping):
            return False
        return any(isinstance(value, Unbound) for value in dict.values(mapping))

    def leave_to_run(self, mapping: Any) -> None:
        self.undecided[id(mapping)] = mapping

    def note_disagreement(self, mapping: Any) -> None:
        """The paths set keys in different orders. Attributes have no ranks, and need none."""
        if id(mapping) in self._tables:
            self.leave_to_run(mapping)

    def mapping_of(self, table: Any) -> Any:
        """The dict whose ranks are in `table`, if it is such a table."""
        return next((mapping for mapping, own in self._tables.values() if own is table), None)

    def table(self, mapping: Any) -> dict[Any, Any]:
        if id(mapping) not in self._tables:
            self._tables[id(mapping)] = mapping, (table := {_HIGHEST: 0})
            if not self._journal.is_outside(mapping):
                self._journal.born(table, like=mapping)
        return self._tables[id(mapping)][1]

    def before_setting(self, mapping: Any, key: Any, held: Any) -> None:
        """`key`, which has `held`, goes last on the paths where the dict lacks it."""
        if isinstance(held, Unbound):
            self._rank(mapping, key, held.present)
        elif held is UNSET:
            self.put_last(mapping, [key])

    def put_last(self, mapping: Any, keys: Iterable[Any]) -> None:
        if id(mapping) in self._tables or (self._journal.depth and self._journal.is_older(mapping)):
            for key in keys:
                self._rank(mapping, key)

    def _rank(self, mapping: Any, key: Any, unless: Value | None = None) -> None:
        table = self.table(mapping)
        rank = highest = table[_HIGHEST] + 1
        if unless is not None:
            rank = Number(bind(where, unless, self.ranks(mapping)[key], _as_value(highest, 0)))
        self._journal.write(DictEntry(table, _HIGHEST), highest)
        self._journal.write(DictEntry(table, key), rank)

    def ranks(self, mapping: Any) -> dict[Any, Value]:
        """Keys that were there before any was ranked come first, as they stand."""
        table, keys = self._tables.get(id(mapping), (None, {}))[1], Contents(mapping).get()
        numbered = enumerate(keys, -len(keys))
        return {key: _as_value(table.get(key, position), position) for position, key in numbered}

    def set_ranks(self, mapping: Any, ranks: dict[Any, Value]) -> None:
        """For a dict that has just been made."""
        highest = functools.reduce(
            lambda a, b: bind(maximum, a, b), ranks.values(), _as_value(0, 0)
        )
        self.table(mapping).update({key: Number(rank) for key, rank in ranks.items()})
        self.table(mapping)[_HIGHEST] = Number(highest)
        self.leave_to_run(mapping)


def _as_value(rank: Any, default: int) -> Value:
    if isinstance(rank, Unbound):
        return bind(where, rank.present, _as_value(rank.item, default), literal(default, INT64))
    value = number_value(rank)
    assert value is not None
    return value


def put_in_order(mapping: Any, keys: Sequence[Any], ranks: Sequence[Any]) -> Any:
    ranked = sorted(zip(map(int, ranks), range(len(keys)), strict=True))
    Contents(mapping).store([keys[position] for _, position in ranked])
    return mapping
