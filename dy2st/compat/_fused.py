"""Paddle's fused functions, written out. Compiled, they fuse as any other code does."""

from __future__ import annotations

from typing import Any

import dy2st.tensor as ops
from dy2st.nn import functional as F
from dy2st.nn._checks import refuse
from dy2st.tensor import Tensor
from dy2st_core.ir.dtypes import computed_in


def fused_matmul_bias(
    x: Tensor,
    y: Tensor,
    bias: Tensor | None = None,
    transpose_x: bool = False,
    transpose_y: bool = False,
    name: str | None = None,
) -> Tensor:
    product = ops.matmul(x, y, transpose_x, transpose_y)
    return product if bias is None else product + bias


def fused_linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    transpose_weight: bool = False,
    name: str | None = None,
) -> Tensor:
    return F.linear(x, weight.T if transpose_weight else weight, bias)


def fused_dropout_add(
    x: Tensor,
    y: Tensor,
    p: float = 0.5,
    training: bool = True,
    mode: str = "upscale_in_train",
    name: str | None = None,
) -> Tensor:
    return F.dropout(x, p, training=training, mode=mode) + y


def swiglu(x: Tensor, y: Tensor | None = None, name: str | None = None) -> Tensor:
    gate, value = x.chunk(2, -1) if y is None else (x, y)
    return F.silu(gate) * value


def softmax_mask_fuse(x: Tensor, mask: Tensor, name: str | None = None) -> Tensor:
    return F.softmax(x + mask)


def softmax_mask_fuse_upper_triangle(x: Tensor) -> Tensor:
    return F.softmax(ops.where(ops.ones(x.shape[-2:], "bool").tril(), x, float("-inf")))


def flash_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    return_softmax: bool = False,
    *,
    fixed_seed_offset: Tensor | None = None,
    rng_name: str = "",
    training: bool = True,
    name: str | None = None,
    softmax_scale: float | None = None,
) -> tuple[Tensor, None]:
    """With `causal`, the queries are the last of the keys' positions, as they are with a cache."""
    refuse(
        "flash_attention",
        return_softmax=return_softmax,
        fixed_seed_offset=fixed_seed_offset is not None,
    )
    mask, ahead = None, key.shape[1] - query.shape[1]
    if causal and not (isinstance(ahead, int) and ahead == 0):
        mask = ops.arange(key.shape[1]) <= ops.arange(query.shape[1]).unsqueeze(1) + ahead
    settings = mask, dropout, causal and mask is None, training
    return F.scaled_dot_product_attention(query, key, value, *settings, scale=softmax_scale), None


def _summed(x: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
    x = x if bias is None else x + bias
    return x if residual is None else x + residual


def fused_rms_norm(
    x: Tensor,
    norm_weight: Tensor,
    norm_bias: Tensor | None,
    epsilon: float,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The norm of `x + bias + residual`, that sum, and the reciprocal of each root."""
    total = _summed(x, bias, residual)
    rows = total.flatten(begin_norm_axis)
    out, inverse = F.rms_norm(rows, rows.shape[-1:], norm_weight.flatten(), epsilon)
    return _summed(out, norm_bias, None).reshape(x.shape), total, inverse


def fused_layer_norm(
    x: Tensor,
    norm_weight: Tensor | None,
    norm_bias: Tensor | None,
    epsilon: float,
    residual_alpha: float = 1.0,
    begin_norm_axis: int = 1,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The norm of `x + bias + residual_alpha * residual`, that sum, its means and its variances.

    With neither weight nor bias, Paddle only adds.
    """
    out = total = _summed(x, bias, None if residual is None else residual * residual_alpha)
    rows = total.flatten(begin_norm_axis)
    if norm_weight is not None or norm_bias is not None:
        out = F.layer_norm(rows, rows.shape[-1:], norm_weight, norm_bias, epsilon).reshape(x.shape)
    return out, total, rows.mean(-1).flatten(), rows.var(-1, unbiased=False).flatten()


def fused_rotary_position_embedding(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    sin: Tensor | None = None,
    cos: Tensor | None = None,
    position_ids: Tensor | None = None,
    use_neox_rotary_style: bool = True,
    time_major: bool = False,
    rotary_emb_base: float = 10000.0,
) -> tuple[Any, ...]:
    """Rotate pairs of features: neighbours in what Paddle calls NeoX's style, or else halves."""
    if (sin is None) != (cos is None):
        raise ValueError("fused_rotary_position_embedding takes both sin and cos, or neither.")
    length, width, wide = q.shape[0 if time_major else 1], q.shape[-1], computed_in(q.dtype)
    if sin is None or cos is None:
        refuse(
            "fused_rotary_position_embedding without sin and cos",
            position_ids=position_ids is not None,
            use_neox_rotary_style=not use_neox_rotary_style,
        )
        rates = rotary_emb_base ** (-(ops.arange(width) // 2 * 2).astype(wide) / width)
        angles = ops.arange(length).astype(wide).unsqueeze(1) * rates
        sin, cos = angles.sin(), angles.cos()

    def by_position(table: Tensor) -> Tensor:
        if table.ndim != 4 or position_ids is not None:
            table = table.reshape([-1, width])
            table = table[None] if position_ids is None else table[position_ids]
            table = table.unsqueeze(2)
        table = table[:, :length].astype(wide)
        return table.transpose([1, 0, 2, 3]) if time_major else table

    sines, cosines = by_position(sin), by_position(cos)

    def rotated(x: Tensor) -> Tensor:
        if use_neox_rotary_style:
            turned = ops.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
        else:
            turned = ops.concat([-x[..., width // 2 :], x[..., : width // 2]], -1)
        return (x * cosines + turned * sines).astype(x.dtype)

    return tuple(None if x is None else rotated(x) for x in (q, k, v))
