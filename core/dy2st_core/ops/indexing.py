"""Reading and writing at positions that a tensor gives.

`index` is int64 and selects along `axis`. Its first `batch` dimensions pair with those of `x`;
the rest replace `axis`. Only `check_index` can fail: `gather` and `scatter` clamp, so they are
pure, and never leave their buffers whatever they are given.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

from dy2st_core.ir import SIZE, Attr, Op, Primitive, Purity, TensorType, Value, bind, each, literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.ir.mesh import ReduceType
from dy2st_core.ir.refusals import require_real
from dy2st_core.ir.rule import Rule, Site, axes_of
from dy2st_core.ir.types import agree
from dy2st_core.ops.elementwise import masked, maximum, minimum, where
from dy2st_core.ops.reductions import MAX, MIN, PROD, SUM
from dy2st_core.ops.shapes import concat, full, reshape_to, size_value, sizes_of, window

# The modes in which a scatter combines each update with what is there.
COMBINING_MODES = {"add": SUM, "mul": PROD, "max": MAX, "min": MIN}
_MODES = ("set", *COMBINING_MODES)
_UFUNCS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}
_EXTREMES = {"max": ReduceType.kRedMax, "min": ReduceType.kRedMin}


def _check_index_type(index: TensorType, size: TensorType, wrap: bool) -> TensorType:
    if index.dtype != INT64 or size != SIZE:
        raise TypeError(f"check_index does not take {index} and {size}")
    return index


def _check_index(xp: Any, index: Any, size: Any, wrap: bool) -> Any:
    if not index.size:
        return index
    least, most = (index.min(), index.max()) if index.ndim else (index, index)
    if most >= size or least < (-size if wrap else 0):
        bad = most if most >= size else least
        raise IndexError(f"index {bad} is out of range for a dimension of size {size}")
    return xp.where(index < 0, index + size, index) if least < 0 else index


# With `wrap`, a negative index counts from the end; without, it is out of range.
check_index = Primitive(
    "check_index",
    infer=_check_index_type,
    kernel=_check_index,
    sharding=lambda index, size, wrap: Rule([axes_of(index), ()], [axes_of(index)]),
    purity=Purity.MAY_FAIL,
    attributes={"wrap": Attr.FLAG},
)


def _gather_type(x: TensorType, index: TensorType, axis: int, batch: int) -> TensorType:
    paired = 0 <= batch <= axis < len(x.shape) and agree(x.shape[:batch], index.shape[:batch])
    if index.dtype != INT64 or not paired:
        raise ValueError(f"cannot index axis {axis} of {x} with {index}")
    return TensorType(x.dtype, x.shape[:axis] + index.shape[batch:] + x.shape[axis + 1 :])


def _key(xp: Any, x: Any, index: Any, axis: int, batch: int) -> tuple[Any, ...]:
    index = xp.minimum(xp.maximum(index, 0), x.shape[axis] - 1)
    if batch == 0:
        return (*[slice(None)] * axis, index)
    own = index.shape[batch:]
    index = index.reshape(index.shape[:batch] + (1,) * (axis - batch) + own)
    leading = (
        xp.arange(size).reshape(size, *[1] * (axis - 1 - i + len(own)))
        for i, size in enumerate(x.shape[:axis])
    )
    return (*leading, index)


def _gather(xp: Any, x: Any, index: Any, axis: int, batch: int) -> Any:
    if x.shape[axis] == 0:
        return xp.zeros(x.shape[:axis] + index.shape[batch:] + x.shape[axis + 1 :], x.dtype)
    if batch == 0:
        return x.take(index, axis, mode="clip")
    return x[_key(xp, x, index, axis, batch)]


def _zeros(like: Value) -> Value:
    return full(sizes_of(like), 0, like.dtype)


def _factors(
    x: TensorType, index: TensorType, axis: int, batch: int, whole_index: bool = False
) -> list[list[Hashable | None]]:
    """The names of the dims of `x`, of `index`, and of the selection."""
    own = [
        None if whole_index or size == 0 else ("index", dim)
        for dim, size in enumerate(index.shape[batch:])
    ]
    table = axes_of(x)
    return [table, [*table[:batch], *own], [*table[:axis], *own, *table[axis + 1 :]]]


def _within_block(site: Site, index: Value, axis: int) -> tuple[Value, Value] | None:
    """Global positions as positions in this rank's block of `axis`, and which of them lie in it.

    None if the rank holds all of the axis.
    """
    (start, stop), size = site.operands[0][axis], site.operand_shapes[0][axis]
    if stop - start == size:
        return None
    clamped = bind(minimum, bind(maximum, index, literal(0, INT64)), size_value(size - 1))
    first, end = size_value(start), size_value(stop)
    return clamped - first, (clamped >= first) & (clamped < end)


def _over_selection(mask: Value, x: Value, axis: int, batch: int) -> Value:
    """A mask of the index, shaped to broadcast against the selection."""
    sizes = sizes_of(mask)
    between, after = [1] * (axis - batch), [1] * (x.ndim - axis - 1)
    return reshape_to(mask, [*sizes[:batch], *between, *sizes[batch:], *after])


def _local_gather(site: Site, x: Value, index: Value, axis: int, batch: int) -> Value:
    """Each rank reads the rows that it holds and gives zeros for the rest, so the terms add up."""
    if (found := _within_block(site, index, axis)) is None:
        return bind(gather, x, index, axis=axis, batch=batch)
    rows = bind(gather, x, found[0], axis=axis, batch=batch)
    return masked(_over_selection(found[1], x, axis, batch), rows)


def _gather_sharding(x: TensorType, index: TensorType, axis: int, batch: int) -> Rule:
    *operands, selection = _factors(x, index, axis, batch)
    return Rule(operands, [selection], linear=[[0]], local=_local_gather)


gather = Primitive(
    "gather",
    infer=_gather_type,
    kernel=_gather,
    vjp=each(
        lambda grad, out, x, index, **at: bind(scatter, _zeros(x), index, grad, **at, mode="add")
    ),
    sharding=_gather_sharding,
    attributes={"axis": Attr.AXIS, "batch": Attr.COUNT},
)


def _scatter_type(
    x: TensorType, index: TensorType, updates: TensorType, axis: int, batch: int, mode: str
) -> TensorType:
    selected = _gather_type(x, index, axis, batch)
    if mode not in _MODES:
        raise ValueError(f"scatter has no mode {mode!r}")
    if mode in _EXTREMES:
        require_real("scatter", x.dtype)
    if updates.dtype != x.dtype or not agree(updates.shape, selected.shape):
        raise ValueError(f"cannot write {updates} to a selection of type {selected}")
    return x


def _scatter(xp: Any, x: Any, index: Any, updates: Any, axis: int, batch: int, mode: str) -> Any:
    result = x.copy()
    if x.shape[axis] == 0:
        return result
    key = _key(xp, x, index, axis, batch)
    if mode == "set":
        result[key] = updates
    elif index.ndim == batch:  # no position repeats
        result[key] = getattr(xp, _UFUNCS[mode])(result[key], updates)
    else:
        # ufunc.at is quick only with a flat target and flat positions.
        positions = xp.arange(x.size).reshape(x.shape)[key]
        getattr(xp, _UFUNCS[mode]).at(result.reshape(-1), positions.ravel(), updates.ravel())
    return result


def _local_scatter(
    site: Site, x: Value, index: Value, updates: Value, axis: int, batch: int, mode: str
) -> Value:
    """Each rank writes the rows that it holds. If the updates are split, the results combine."""
    at = {"axis": axis, "batch": batch, "mode": mode}
    if (found := _within_block(site, index, axis)) is None:
        return bind(scatter, x, index, updates, **at)
    local, held = found
    if mode == "add":
        updates = masked(_over_selection(held, x, axis, batch), updates)
        return bind(scatter, x, local, updates, **at)
    # What belongs to other ranks goes to a spare row.
    sizes = sizes_of(x)
    spare = full([*sizes[:axis], 1, *sizes[axis + 1 :]], 0, x.dtype)
    local = bind(where, held, local, size_value(sizes[axis]))
    written = bind(scatter, bind(concat, x, spare, axis=axis), local, updates, **at)
    return window(written, axis, 0, sizes[axis])


def _scatter_sharding(
    x: TensorType, index: TensorType, updates: TensorType, axis: int, batch: int, mode: str
) -> Rule:
    operands = _factors(x, index, axis, batch, whole_index=mode in ("set", "mul"))
    if mode in ("set", "add"):
        return Rule(operands, operands[:1], linear=[[0, 2]], local=_local_scatter, addends=[0])
    # An extreme is the same however many ranks count `x` in.
    across_ranks = _EXTREMES.get(mode, ReduceType.kRedSum)
    return Rule(operands, operands[:1], reduce=across_ranks, local=_local_scatter)


def _shared_among_ties(
    grad: Value, out: Value, x: Value, index: Value, updates: Value, mode: str, **at: int
) -> tuple[Value, Value]:
    wins = updates.equals(bind(gather, out, index, **at))
    winners = bind(
        scatter, full(sizes_of(x), 0, INT64), index, wins.astype(INT64), **at, mode="add"
    )
    # The identity only marks a place as empty, and takes no share from an update.
    is_vacated = x.equals(COMBINING_MODES[mode].identity(x.dtype)) & (winners > 0)
    stays = x.equals(out) & ~is_vacated
    ties = bind(maximum, winners + stays.astype(INT64), literal(1, INT64))
    share = grad / ties.astype(x.dtype)
    return masked(stays, share), masked(wins, bind(gather, share, index, **at))


def _products_of_others(
    grad: Value, x: Value, index: Value, updates: Value, **at: int
) -> tuple[Value, Value]:
    # Dividing the product by an update would give NaN at a zero, so zeros are set apart.
    is_zero, ones = updates.equals(0), full(sizes_of(x), 1, x.dtype)
    own_zeros, nonzero = is_zero.astype(x.dtype), bind(where, is_zero, literal(1, x.dtype), updates)
    zeros = bind(gather, bind(scatter, _zeros(x), index, own_zeros, **at, mode="add"), index, **at)
    whole = bind(gather, grad * bind(scatter, x, index, nonzero, **at, mode="mul"), index, **at)
    others = masked(zeros.equals(own_zeros), whole / nonzero)
    return grad * bind(scatter, ones, index, updates, **at, mode="mul"), others


def _scatter_vjp(
    op: Op[Value], grads: Sequence[Value], wanted: Sequence[bool]
) -> list[Value | None]:
    (grad,), (x, index, updates), at = grads, op.inputs, dict(op.attrs)
    mode = at.pop("mode")
    if mode in _EXTREMES:
        kept, written = _shared_among_ties(grad, op.outputs[0], x, index, updates, mode, **at)
    elif mode == "mul":
        kept, written = _products_of_others(grad, x.conj(), index, updates.conj(), **at)
    else:
        is_cleared = mode == "set" and wanted[0]
        kept = bind(scatter, grad, index, _zeros(updates), **op.attrs) if is_cleared else grad
        written = bind(gather, grad, index, **at) if wanted[2] else grad
    return [kept if wanted[0] else None, None, written if wanted[2] else None]


# `updates` has the shape that `gather` would give. With mode "set", the last of a repeat wins.
scatter: Primitive = Primitive(
    "scatter",
    infer=_scatter_type,
    kernel=_scatter,
    computes=lambda mode, **_: mode != "set",
    vjp=_scatter_vjp,
    sharding=_scatter_sharding,
    attributes={"axis": Attr.AXIS, "batch": Attr.COUNT, "mode": _MODES},
)
