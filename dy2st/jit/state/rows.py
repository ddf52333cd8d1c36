"""A run-time list of tuples or records, which is staged as one run-time list for each field."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dy2st.jit.state.kinds import assemble
from dy2st.tensor.engine.staged_containers import StagedList


class StagedRows(StagedList):
    """`blank` and the keys of `columns` are what `assemble` needs to make a row.

    `value` is that of the first column, and good only for its length.
    """

    __slots__ = ("blank", "columns")

    def __init__(self, blank: Any, columns: dict[Any, StagedList]) -> None:
        super().__init__(next(iter(columns.values())).value)
        self.blank, self.columns = blank, columns


def rows_of(blank: Any, keys: list[Any], columns: Sequence[list[Any]]) -> list[Any]:
    return [assemble(blank, keys, list(fields)) for fields in zip(*columns, strict=True)]
