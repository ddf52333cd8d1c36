"""Multi-head attention."""

from __future__ import annotations

from typing import Any, NamedTuple

from dy2st.nn._checks import check_positive
from dy2st.nn.functional.attention import attend
from dy2st.nn.layer.base import Layer
from dy2st.nn.layer.common import Linear
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor, concat, zeros
from dy2st.tensor.engine.autocast import autocasting
from dy2st.tensor.functions.arguments import shown

_attend = autocasting(attend, "attend", "attention")


class Cache(NamedTuple):
    """The keys and values of the positions so far, as `[batch, heads, time, width]`."""

    k: Tensor
    v: Tensor


class StaticCache(NamedTuple):
    """Keys and values that are computed once, such as those of an encoder's output."""

    k: Tensor
    v: Tensor


class MultiHeadAttention(Layer):
    """Attention over inputs of shape `[batch, time, embed_dim]`.

    `attn_mask` broadcasts to `[batch, heads, queries, keys]`. A float mask is added to the scores;
    in a boolean or integer one, true means that the query attends to the key. The result is the
    output, followed by the weights if `need_weights`, and by the new cache if one was given.
    """

    Cache = Cache
    StaticCache = StaticCache
    _nn_shown = ("embed_dim", "num_heads", "dropout")

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
    ) -> None:
        super().__init__()
        check_positive(embed_dim=embed_dim, num_heads=num_heads)
        if embed_dim % num_heads:
            raise ValueError(f"{num_heads} heads do not divide embed_dim {embed_dim}.")
        self.embed_dim, self.num_heads = embed_dim, num_heads
        self.head_dim = embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)
        self.k_proj = Linear(self.kdim, embed_dim, weight_attr, bias_attr)
        self.v_proj = Linear(self.vdim, embed_dim, weight_attr, bias_attr)
        self.out_proj = Linear(embed_dim, embed_dim, weight_attr, bias_attr)

    def _by_head(self, x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise ValueError(f"Attention needs [batch, time, features], not the shape {shown(x)}.")
        return x.reshape([0, 0, self.num_heads, self.head_dim]).transpose([0, 2, 1, 3])

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Project `key` and `value`, and split them into heads."""
        return self._by_head(self.k_proj(key)), self._by_head(self.v_proj(value))

    def gen_cache(self, key: Tensor, value: Tensor | None = None, type: Any = Cache) -> Any:
        """Make a `StaticCache` of `key` and `value`, or a `Cache`: empty, unless both are given."""
        if type is StaticCache:
            return StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return Cache(key, value)
        shape = [key.shape[0], self.num_heads, 0, self.head_dim]
        return Cache(zeros(shape, key.dtype), zeros(shape, key.dtype))

    def _prepare_qkv(self, query: Tensor, key: Tensor, value: Tensor, cache: Any = None) -> Any:
        """The three by head, and the new cache if there is one. Paddle's subclasses use it."""
        q = self._by_head(self.q_proj(query))
        if isinstance(cache, StaticCache):
            return q, cache.k, cache.v, cache
        k, v = self.compute_kv(key, value)
        if cache is None:
            return q, k, v
        k, v = concat([cache.k, k], 2), concat([cache.v, v], 2)
        return q, k, v, Cache(k, v)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        key, value = query if key is None else key, query if value is None else value
        if cache is None:
            q, k, v = self._prepare_qkv(query, key, value, cache)
        else:
            q, k, v, cache = self._prepare_qkv(query, key, value, cache)
        p = self.dropout if self.training else 0.0
        mixed, weights = _attend(q, k, v, attn_mask, p, self.need_weights)
        out = self.out_proj(mixed.flatten(2))
        if self.need_weights:
            return (out, weights) if cache is None else (out, weights, cache)
        return out if cache is None else (out, cache)
