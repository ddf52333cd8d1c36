"""The transformer blocks of `paddle.incubate.nn`, with Paddle's keys and layouts of weights."""

from __future__ import annotations

from typing import Any

from dy2st.compat._internals import _convert_attention_mask, _convert_param_attr_to_list
from dy2st.nn import Layer
from dy2st.nn import functional as F
from dy2st.nn._checks import refuse
from dy2st.nn.initializer import Constant
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor

__all__ = [
    "FusedBiasDropoutResidualLayerNorm",
    "FusedFeedForward",
    "FusedMultiHeadAttention",
    "FusedTransformerEncoderLayer",
]


def _norm_weights(layer: Layer, width: int, scale: Attr, bias: Attr, is_used: bool = True) -> Any:
    if not is_used:
        return None, None
    return (
        layer.create_parameter([width], scale, default_initializer=Constant(1.0)),
        layer.create_parameter([width], bias, is_bias=True),
    )


def _normed(x: Tensor, scale: Tensor | None, bias: Tensor | None, epsilon: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], scale, bias, epsilon)


class FusedBiasDropoutResidualLayerNorm(Layer):
    def __init__(
        self,
        embed_dim: int,
        dropout_rate: float = 0.5,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        epsilon: float = 1e-5,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.embed_dim, self.dropout_rate, self._epsilon = embed_dim, dropout_rate, epsilon
        self.linear_bias = self.create_parameter([embed_dim], bias_attr, is_bias=True)
        self.ln_scale, self.ln_bias = _norm_weights(self, embed_dim, weight_attr, bias_attr)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        x = x if self.linear_bias is None else x + self.linear_bias
        total = residual + F.dropout(x, self.dropout_rate, training=self.training)
        return _normed(total, self.ln_scale, self.ln_bias, self._epsilon)


class FusedMultiHeadAttention(Layer):
    """Self-attention with its residual and its norm. As in Paddle, only `query` is read."""

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout_rate: float = 0.5,
        attn_dropout_rate: float = 0.5,
        kdim: int | None = None,
        vdim: int | None = None,
        normalize_before: bool = False,
        need_weights: bool = False,
        qkv_weight_attr: Attr = None,
        qkv_bias_attr: Attr = None,
        linear_weight_attr: Attr = None,
        linear_bias_attr: Attr = None,
        pre_ln_scale_attr: Attr = None,
        pre_ln_bias_attr: Attr = None,
        ln_scale_attr: Attr = None,
        ln_bias_attr: Attr = None,
        epsilon: float = 1e-5,
        nranks: int = 1,
        ring_id: int = -1,
        transpose_qkv_wb: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse("FusedMultiHeadAttention", need_weights=need_weights, nranks=nranks != 1)
        if min(embed_dim, num_heads) <= 0 or embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} does not split into {num_heads} heads.")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.dropout_rate, self.attn_dropout_rate = dropout_rate, attn_dropout_rate
        self.normalize_before, self.transpose_qkv_wb = normalize_before, transpose_qkv_wb
        self._epsilon = epsilon
        outputs = [3 * embed_dim] if transpose_qkv_wb else [3, num_heads, self.head_dim]
        shape = [embed_dim, *outputs] if transpose_qkv_wb else [*outputs, embed_dim]
        self.qkv_weight = self.create_parameter(shape, qkv_weight_attr)
        self.qkv_bias = self.create_parameter(outputs, qkv_bias_attr, is_bias=True)
        self.linear_weight = self.create_parameter([embed_dim, embed_dim], linear_weight_attr)
        self.linear_bias = self.create_parameter([embed_dim], linear_bias_attr, is_bias=True)
        self.pre_ln_scale, self.pre_ln_bias = _norm_weights(
            self, embed_dim, pre_ln_scale_attr, pre_ln_bias_attr, normalize_before
        )
        self.ln_scale, self.ln_bias = _norm_weights(
            self, embed_dim, ln_scale_attr, ln_bias_attr, not normalize_before
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Tensor:
        refuse("FusedMultiHeadAttention", cache=cache is not None)
        x = query
        if self.normalize_before:
            x = _normed(x, self.pre_ln_scale, self.pre_ln_bias, self._epsilon)
        weight = self.qkv_weight if self.transpose_qkv_wb else self.qkv_weight.flatten(0, 2).T
        x = F.linear(x, weight, None if self.qkv_bias is None else self.qkv_bias.flatten())
        q, k, v = x.reshape([0, 0, 3, self.num_heads, self.head_dim]).unbind(2)
        mask = _convert_attention_mask(attn_mask, q.dtype)
        x = F.scaled_dot_product_attention(
            q, k, v, mask, self.attn_dropout_rate, training=self.training
        )
        x = F.linear(x.flatten(2), self.linear_weight, self.linear_bias)
        x = query + F.dropout(x, self.dropout_rate, training=self.training)
        if self.normalize_before:
            return x
        return _normed(x, self.ln_scale, self.ln_bias, self._epsilon)


class FusedFeedForward(Layer):
    """Two linear maps, with their residual and their norm."""

    def __init__(
        self,
        d_model: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        epsilon: float = 1e-5,
        activation: str = "relu",
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        linear1_weight_attr: Attr = None,
        linear1_bias_attr: Attr = None,
        linear2_weight_attr: Attr = None,
        linear2_bias_attr: Attr = None,
        ln1_scale_attr: Attr = None,
        ln1_bias_attr: Attr = None,
        ln2_scale_attr: Attr = None,
        ln2_bias_attr: Attr = None,
        nranks: int = 1,
        ring_id: int = -1,
        name: str | None = None,
    ) -> None:
        super().__init__()
        refuse("FusedFeedForward", nranks=nranks != 1)
        if activation not in ("relu", "gelu"):
            raise ValueError(f"activation must be 'relu' or 'gelu', not {activation!r}.")
        self._act_method, self._normalize_before = activation, normalize_before
        self._dropout_rate, self._epsilon = dropout_rate, epsilon
        self._act_dropout_rate = dropout_rate if act_dropout_rate is None else act_dropout_rate
        make = self.create_parameter
        self._linear1_weight = make([d_model, dim_feedforward], linear1_weight_attr)
        self._linear1_bias = make([dim_feedforward], linear1_bias_attr, is_bias=True)
        self._linear2_weight = make([dim_feedforward, d_model], linear2_weight_attr)
        self._linear2_bias = make([d_model], linear2_bias_attr, is_bias=True)
        self._ln1_scale, self._ln1_bias = _norm_weights(
            self, d_model, ln1_scale_attr, ln1_bias_attr, normalize_before
        )
        self._ln2_scale, self._ln2_bias = _norm_weights(
            self, d_model, ln2_scale_attr, ln2_bias_attr, not normalize_before
        )

    def forward(self, src: Tensor, cache: Tensor | None = None) -> Tensor:
        x = src
        if self._normalize_before:
            x = _normed(x, self._ln1_scale, self._ln1_bias, self._epsilon)
        x = getattr(F, self._act_method)(F.linear(x, self._linear1_weight, self._linear1_bias))
        x = F.dropout(x, self._act_dropout_rate, training=self.training)
        x = F.linear(x, self._linear2_weight, self._linear2_bias)
        x = src + F.dropout(x, self._dropout_rate, training=self.training)
        if self._normalize_before:
            return x
        return _normed(x, self._ln2_scale, self._ln2_bias, self._epsilon)


class FusedTransformerEncoderLayer(Layer):
    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout_rate: float = 0.1,
        activation: str = "relu",
        attn_dropout_rate: float | None = None,
        act_dropout_rate: float | None = None,
        normalize_before: bool = False,
        weight_attr: Any = None,
        bias_attr: Any = None,
    ) -> None:
        super().__init__()
        self.normalize_before = normalize_before
        weights, biases = (_convert_param_attr_to_list(x, 2) for x in (weight_attr, bias_attr))
        first, second = zip(weights, biases, strict=True)
        on_scores = dropout_rate if attn_dropout_rate is None else attn_dropout_rate
        attention: tuple[Any, ...] = on_scores, None, None, normalize_before, False, *first * 4
        forward: tuple[Any, ...] = activation, act_dropout_rate, normalize_before, *second * 2
        self.fused_attn = FusedMultiHeadAttention(d_model, nhead, dropout_rate, *attention)
        self.ffn = FusedFeedForward(d_model, dim_feedforward, dropout_rate, 1e-5, *forward)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Tensor:
        out: Tensor = self.ffn(self.fused_attn(src, attn_mask=src_mask, cache=cache))
        return out
