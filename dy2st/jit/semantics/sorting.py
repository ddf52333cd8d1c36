"""`sorted` and `list.sort`, by keys that only the run knows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from dy2st.jit.blocks import sequences
from dy2st.jit.semantics.items import get_item
from dy2st.tensor import argsort, stack
from dy2st.tensor.number import Number, number_value, require
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import FLOAT64, INT64, StagingError

if TYPE_CHECKING:
    from dy2st.jit.semantics.stager import Stager


def sorted_(
    stager: Stager, _: Any, iterable: Any, /, *, key: Any = None, reverse: Any = False
) -> Any:
    if sequences.has_staged_length(iterable):
        sequences.refuse_list_use("Sorting")
    items = list(stager.iterate(iterable))
    keys = [stager.whole(item if key is None else stager.call(key)(item)) for item in items]
    if len(items) < 2 or not any(isinstance(each, (Number, Tensor)) for each in keys):
        order = sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)
        return stager.new([items[index] for index in order])
    places = _order(keys, bool(reverse))
    staged = sequences.joined(stager.session, items)
    if staged is None:
        return stager.new([get_item(stager, items, place) for place in places])
    return stager.new([sequences.list_item(stager.session, staged, place) for place in places])


def _order(keys: list[Any], reverse: bool) -> list[Number]:
    """Where each item of the result comes from. Equal keys keep their order, as in Python."""
    scalars = []
    for key in keys:
        value = sequences.scalar_of(key, "a key") if isinstance(key, Tensor) else number_value(key)
        if value is None:
            raise StagingError(
                f"A tensor is compared with a {type(key).__name__} to sort these items.",
                "Give `key=` a function that returns one number or tensor for each item.",
            )
        scalars.append(value)
    dtype = FLOAT64 if any(value.dtype.kind == "f" for value in scalars) else INT64
    stacked = stack([Tensor._wrap(value.astype(dtype)) for value in scalars])
    # Python's order then depends on which pairs it happens to compare.
    require(~stacked.isnan().any()._read(), ValueError, "a key to sort by is NaN")
    order = argsort(-stacked if reverse else stacked, stable=True)
    return [Number(order[index]._read()) for index in range(len(keys))]
