"""Attention. Batch and heads stay separate axes, so that either can be sharded."""

from __future__ import annotations

import math

import dy2st.tensor as ops
from dy2st.nn._checks import refuse
from dy2st.nn.functional.activation import softmax
from dy2st.nn.functional.common import dropout
from dy2st.tensor import Tensor
from dy2st.tensor.engine.named_calls import named_call
from dy2st.tensor.functions.arguments import both, larger, require, same_sizes, shown, surely
from dy2st_core.ir.dtypes import BOOL, is_float

__all__ = ["scaled_dot_product_attention"]

_SWAP_TIME_AND_HEADS = [0, 2, 1, 3]


def _scores(q: Tensor, k: Tensor, mask: Tensor | None, scale: float | None) -> Tensor:
    scores = ops.matmul(q, k, transpose_y=True) * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        pairs = zip(mask.shape[::-1], scores.shape[::-1], strict=False)
        fits = [surely(size == 1) or (size == 1) | (size == full) for size, full in pairs]
        require(
            both(mask.ndim <= 4, *fits),
            ValueError,
            lambda: (
                f"An attention mask of shape {shown(mask)} does not broadcast to "
                f"[batch, heads, queries, keys], which is {shown(scores)}."
            ),
        )
    return scores


def attend(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, training: bool
) -> tuple[Tensor, Tensor]:
    """The output and weights of `MultiHeadAttention`, on `[batch, heads, time, width]`."""
    scores = _scores(q, k, mask, None)
    if mask is not None:
        # Finite, as in Paddle, so that a query with no key to attend to gives no NaN.
        bias = mask if is_float(mask.dtype) else ops.where(mask.astype("bool"), 0.0, -1e9)
        scores = scores + bias.astype(scores.dtype)
    weights = dropout(softmax(scores), p, training=training)
    return ops.matmul(weights, v), weights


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
    # A draw reads the generator, which a shared body cannot.
    draws = not isinstance(dropout_p, (int, float)) or (training and dropout_p != 0)
    run = _attention if draws else _shared_attention
    return run(query, key, value, attn_mask, dropout_p, is_causal, training, scale)


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    training: bool,
    scale: float | None,
) -> Tensor:
    q, k, v = (x.transpose(_SWAP_TIME_AND_HEADS) for x in (query, key, value))
    if not surely(q.shape[1] == k.shape[1]):
        k, v = (x.repeat_interleave(q.shape[1] // larger(x.shape[1], 1), 1) for x in (k, v))
    scores = _scores(q, k, attn_mask, scale)
    allowed = ops.arange(k.shape[2]) <= ops.arange(q.shape[2]).unsqueeze(1) if is_causal else None
    if attn_mask is None:
        weights = softmax(scores if allowed is None else ops.where(allowed, scores, -math.inf))
    else:
        weights = _masked_softmax(scores, attn_mask, allowed)
    return ops.matmul(dropout(weights, dropout_p, training=training), v).transpose(
        _SWAP_TIME_AND_HEADS
    )


_shared_attention = named_call("attention")(_attention)


def _masked_softmax(scores: Tensor, mask: Tensor, causal: Tensor | None) -> Tensor:
    if is_float(mask.dtype):
        scores, allowed = scores + mask.astype(scores.dtype), mask != -math.inf
    elif mask.dtype == BOOL:
        allowed = mask
    else:
        raise TypeError(f"An attention mask must be boolean or floating-point, not {mask.dtype}.")
    if causal is not None:
        allowed = allowed & causal
    # A row that is wholly masked is given finite scores, which keeps NaN out of the gradient.
    has_key = allowed.any(-1, keepdim=True)
    hidden = ops.where(has_key, -math.inf, 0.0).astype(scores.dtype)
    return ops.where(has_key, softmax(ops.where(allowed, scores, hidden)), 0.0)
