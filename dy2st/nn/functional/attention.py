"""Attention. Batch and heads stay separate axes, so that either can be sharded."""

from __future__ import annotations

import dy2st.tensor as ops
from dy2st.nn._checks import refuse
from dy2st.nn.functional.common import draw_for_dropout, dropout_scale, drops_any
from dy2st.tensor import Tensor
from dy2st.tensor.engine.halves import widened
from dy2st.tensor.engine.named_calls import named_call
from dy2st.tensor.engine.promotion import as_tensor, promoted
from dy2st.tensor.functions.arguments import both, larger, require, same_sizes, shown, surely
from dy2st.tensor.functions.random import next_key
from dy2st.tensor.functions.shape_helpers import (
    broadcast_shapes,
    expanded,
    positions,
    reshaped,
    static_part,
    transposed,
    with_rank,
)
from dy2st_core.ir import bind_all, show_shape
from dy2st_core.ir.dtypes import BOOL, FLOAT32, is_float, is_half
from dy2st_core.ir.mesh import Shard
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops.attention import DRAWN_BITS, attention, spelt_out
from dy2st_core.ops.fused import may_fuse

__all__ = ["scaled_dot_product_attention"]

_SWAP_TIME_AND_HEADS = [0, 2, 1, 3]


def _fitted(mask: Tensor, shape: list[int]) -> Tensor:
    """With each size surely 1, or that of the scores."""
    pairs = zip(mask.shape[::-1], shape[::-1], strict=False)
    fits = [surely(size == 1) or (size == 1) | (size == full) for size, full in pairs]
    require(
        both(mask.ndim <= 4, *fits),
        ValueError,
        lambda: (
            f"An attention mask of shape {shown(mask)} does not broadcast to [batch, heads, "
            f"queries, keys], which is {show_shape(static_part(shape))}."
        ),
    )
    mask = with_rank(mask, 4)
    sizes = zip(mask.shape, shape, strict=True)
    return expanded(mask, [1 if surely(size == 1) else full for size, full in sizes])


def _sharded_axes(x: Tensor) -> list[int | None]:
    """For each dim of its mesh."""
    placements = x._layout.placements if x._layout else ()
    return [each.get_dim() if isinstance(each, Shard) else None for each in placements]


def _grouped(x: Tensor, heads: int, group: int) -> Tensor:
    return reshaped(
        x, [x.shape[0], *([1, 1] if surely(x.shape[1] == 1) else [heads, group]), *x.shape[2:]]
    )


def _attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    causal: bool,
    scale: float | None,
    p: float,
    key: Tensor | None,
    with_weights: bool = False,
) -> Tensor:
    """From `[batch, heads, time, width]` to `[batch, time, heads, width]`, or to the weights."""
    dtype = (operands := promoted(q, k, v, at_least_float=True))[0].dtype
    q, k, v = map(widened, operands)
    scale = larger(q.shape[-1], 1) ** -0.5 if scale is None else scale
    if isinstance(scale, Tensor):
        q, scale = q * scale, 1.0
    rows, keys, heads = q.shape[:3], k.shape[2], k.shape[1]
    by_head = [] if mask is None else [_fitted(mask, [*rows, keys])]
    by_head = [x if x.dtype == BOOL else as_tensor(x, q.dtype) for x in by_head]
    by_head += [] if key is None else [positions([*rows, 1], None) * keys]
    if not surely(rows[1] == heads):
        group = rows[1] // larger(heads, 1)
        if 1 in _sharded_axes(q) and _sharded_axes(k) != _sharded_axes(q):
            k, v = (x.repeat_interleave(group, 1) for x in (k, v))
        else:
            q, *by_head = (_grouped(x, heads, group) for x in (q, *by_head))
            k, v = k.unsqueeze(2), v.unsqueeze(2)
    if key is not None:
        least = (as_tensor(p, FLOAT32) * 2**DRAWN_BITS).ceil().astype("int64")
        by_head[-1:] = key, by_head[-1], least
    values = [x._read() for x in (q, k, v, as_tensor(scale, q.dtype), *by_head)]
    flags = {"causal": bool(causal), "masked": mask is not None, "drops": key is not None}
    flags |= {"halves": True} if is_half(dtype) else {}
    # The op would gather a sequence that is sharded.
    is_split = any(axis and axis > 1 for x in (q, k, v) for axis in _sharded_axes(x))
    if not may_fuse() or is_split or with_weights:
        out = Tensor._wrap(spelt_out(*values, **flags)[-1 if with_weights else 0])
    else:
        out = Tensor._wrap(bind_all(attention, *values, **flags)[0])
    out = out if out.ndim == 4 else reshaped(out, [*rows, out.shape[-1]])
    out = out if with_weights else transposed(out, _SWAP_TIME_AND_HEADS)
    return as_tensor(out if key is None else out * dropout_scale(p), dtype)


_shared_attention = named_call("attention")(_attention)


def _key_for(q: Tensor, p: float) -> Tensor | None:
    return draw_for_dropout(q, p, next_key) if drops_any(p) else None


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, with_weights: bool
) -> tuple[Tensor, Tensor | None]:
    """The output of `MultiHeadAttention`'s heads, and maybe their weights."""
    require_real("attention", *(x.dtype for x in (q, k, v, mask) if x is not None))
    if mask is not None and not is_float(mask.dtype):
        mask = ops.where(mask.astype("bool"), 0.0, -1e9)  # finite, as in Paddle
    if not surely(q.shape[0] == k.shape[0]):
        batch = broadcast_shapes(q.shape[:1], k.shape[:1])
        q, k, v = (expanded(x, [*batch, *x.shape[1:]]) for x in (q, k, v))
    out = _shared_attention(q, k, v, mask, False, None, p, _key_for(q, p), with_weights)
    if not with_weights:
        return out, None
    return transposed(ops.matmul(out, v), _SWAP_TIME_AND_HEADS), out


def _check_shapes(query: Tensor, key: Tensor, value: Tensor, enable_gqa: bool) -> None:
    fits = query.ndim == key.ndim == value.ndim == 4
    if fits:
        (*_, heads, width), (*shared, key_width) = query.shape, key.shape
        groups = heads // larger(shared[2], 1) if enable_gqa else 1
        fits = same_sizes(
            [*shared, key_width, shared[2] * groups], [*value.shape[:3], width, heads]
        )
    require(
        fits,
        ValueError,
        lambda: (
            f"Attention takes [batch, time, heads, width], and cannot combine query {shown(query)}"
            f", key {shown(key)} and value {shown(value)}."
        ),
    )


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, on `[batch, time, heads, width]`.

    In a boolean mask, true means that the query attends to the key. With `is_causal`, query `i`
    attends to keys 0 to `i`. A query with no key to attend to gives zeros. Keys and values may have
    fewer heads than queries, each of which then serves a group.
    """
    refuse("scaled_dot_product_attention", backend=backend is not None)
    if query.ndim == key.ndim == value.ndim == 3:
        batched = (query[None], key[None], value[None], attn_mask, dropout_p, is_causal, training)
        return scaled_dot_product_attention(*batched, None, scale, enable_gqa)[0]
    _check_shapes(query, key, value, enable_gqa)
    if attn_mask is not None and attn_mask.dtype != BOOL and not is_float(attn_mask.dtype):
        raise TypeError(
            f"An attention mask must be boolean or floating-point, not {attn_mask.dtype}."
        )
    q, k, v = (transposed(x, _SWAP_TIME_AND_HEADS) for x in (query, key, value))
    p = dropout_p if drops_any(dropout_p) and training else 0.0
    return _shared_attention(q, k, v, attn_mask, is_causal, scale, p, _key_for(q, p))
