"""`sorted` and `list.sort`, by keys that only the run knows.

Before:  sorted([a, b], key=score)
After:   [[a, b][i] for i in argsort(stack([score(a), score(b)]), stable=True)]
"""

from __future__ import annotations

import itertools
from typing import Any

from dy2st.jit.merging import sequences
from dy2st.jit.semantics.arguments import whole
from dy2st.jit.semantics.items import get_item
from dy2st.jit.semantics.iteration import iterate
from dy2st.jit.state.session import Session
from dy2st.tensor import arange, argsort, stack
from dy2st.tensor.engine.number import Number, number_value, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.converted.operators import call
from dy2st_core.ir import StagingError
from dy2st_core.ir.dtypes import FLOAT64, INT64, is_float


def sorted_(
    session: Session, _: Any, iterable: Any, /, *, key: Any = None, reverse: Any = False
) -> Any:
    if sequences.has_staged_length(iterable):
        sequences.refuse_list_use("Sorting")
    items = list(iterate(session, iterable))
    keys = [whole(session, item if key is None else call(key)(item)) for item in items]
    fields = [each if isinstance(each, tuple) else (each,) for each in keys]
    is_staged = any(isinstance(part, (Number, Tensor)) for own in fields for part in own[:1])
    if len(items) < 2 or not is_staged:
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
        return session.heap.new([items[index] for index in order])
    places = _order(fields, bool(reverse))
    has_numbers = any(number_value(item) is not None for item in items)
    staged = None if has_numbers else sequences.joined(session, items)
    if staged is None:
        return session.heap.new([get_item(session, items, place) for place in places])
    return session.heap.new([sequences.list_item(session, staged, place) for place in places])


def _column(keys: tuple[Any, ...]) -> Tensor | None:
    """One field of all the keys, if it is numeric."""
    scalars = []
    for key in keys:
        is_scalar = isinstance(key, Tensor) and set(key._type.shape) <= {1}
        value = sequences.scalar_of(key, "a key") if is_scalar else number_value(key)
        if value is None:
            return None
        scalars.append(value)
    dtype = FLOAT64 if any(is_float(value.dtype) for value in scalars) else INT64
    return stack([Tensor._wrap(value.astype(dtype)) for value in scalars])


def _order(fields: list[tuple[Any, ...]], reverse: bool) -> list[Number]:
    """Where each item of the result comes from. Equal keys keep their order, as in Python."""
    found = map(_column, zip(*fields, strict=False))
    columns: list[Any] = list(itertools.takewhile(lambda column: column is not None, found))
    if not columns:
        raise StagingError(
            "Not all the keys of this sort are numbers or tensors of one element.",
            "Give `key=` a function that returns one number for each item.",
        )
    order = arange(len(fields))
    for column in reversed(columns):
        # Python's order would depend on which pairs it happens to compare.
        require(~column.isnan().any()._read(), ValueError, "a key to sort by is NaN")
        order = order[argsort((-column if reverse else column)[order], stable=True)]
    if len(columns) < max(map(len, fields)):
        ranked = stack([column.astype(FLOAT64) for column in columns], 1)[order]
        tied = (ranked[1:] == ranked[:-1]).all(1).any()
        require(~tied._read(), ValueError, "keys are tied up to a field that is not a number")
    return [Number(order[index]._read()) for index in range(len(fields))]
