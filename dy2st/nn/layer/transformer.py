"""The encoder and decoder of "Attention Is All You Need", with norms before or after each block."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from dy2st.nn._checks import check_positive
from dy2st.nn.functional.activation import activation_named
from dy2st.nn.layer.attention import MultiHeadAttention, StaticCache
from dy2st.nn.layer.base import Layer
from dy2st.nn.layer.common import Dropout, Linear
from dy2st.nn.layer.containers import LayerList
from dy2st.nn.layer.norm import LayerNorm
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor, full, triu

__all__ = [
    "Transformer", "TransformerDecoder", "TransformerDecoderLayer", "TransformerEncoder",
    "TransformerEncoderLayer",
]  # fmt: skip

# One attribute for all the blocks of a layer, or one for each.
Attrs = Attr | Sequence[Attr]


def _for_each_block(attrs: Attrs, count: int) -> list[Attr]:
    if not isinstance(attrs, (list, tuple)):
        return [attrs] * count  # type: ignore[list-item]
    if len(attrs) != count:
        raise ValueError(f"Give one attribute for all blocks or {count}, not {len(attrs)}.")
    return list(attrs)


class _TransformerLayer(Layer):
    """Residual blocks: one for each name in `_attentions`, and then a feed-forward one."""

    _attentions: tuple[str, ...]
    self_attn: MultiHeadAttention
    cross_attn: MultiHeadAttention
    norm1: LayerNorm
    norm2: LayerNorm
    norm3: LayerNorm
    dropout1: Dropout
    dropout2: Dropout
    dropout3: Dropout

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-05,
    ) -> None:
        # A stack builds its other layers from these, so that each starts from its own weights.
        config = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        super().__init__()
        check_positive(dim_feedforward=dim_feedforward)
        self._config = config
        blocks = len(self._attentions) + 1
        weights, biases = _for_each_block(weight_attr, blocks), _for_each_block(bias_attr, blocks)
        attn_dropout = dropout if attn_dropout is None else attn_dropout
        for name, weight, bias in zip(self._attentions, weights, biases, strict=False):
            heads = MultiHeadAttention(
                d_model, nhead, attn_dropout, weight_attr=weight, bias_attr=bias
            )
            self.add_sublayer(name, heads)
        self.linear1 = Linear(d_model, dim_feedforward, weights[-1], biases[-1])
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, weights[-1], biases[-1])
        for block in range(1, blocks + 1):
            self.add_sublayer(f"norm{block}", LayerNorm(d_model, layer_norm_eps))
            self.add_sublayer(f"dropout{block}", Dropout(dropout))
        self.activation = activation_named(activation)
        self.normalize_before = normalize_before

    def _attention_block(
        self,
        attention: Layer,
        norm: Layer,
        dropout: Layer,
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        cache: Any,
    ) -> tuple[Tensor, Any]:
        out = attention(norm(x) if self.normalize_before else x, memory, memory, mask, cache)
        if cache is not None:
            out, cache = out
        x = x + dropout(out)
        return x if self.normalize_before else norm(x), cache

    def _feed_forward_block(self, norm: Layer, dropout: Layer, x: Tensor) -> Any:
        hidden = self.activation(self.linear1(norm(x) if self.normalize_before else x))
        x = x + dropout(self.linear2(self.dropout(hidden)))
        return x if self.normalize_before else norm(x)


class TransformerEncoderLayer(_TransformerLayer):
    """Self-attention and a feed-forward block. With a `cache`, it also returns the new one."""

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        x, cache = self._attention_block(
            self.self_attn, self.norm1, self.dropout1, src, None, src_mask, cache
        )
        x = self._feed_forward_block(self.norm2, self.dropout2, x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Any:
        """Make an empty cache."""
        return self.self_attn.gen_cache(src)


class TransformerDecoderLayer(_TransformerLayer):
    """Self-attention, attention to `memory` and a feed-forward block."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        growing, static = (None, None) if cache is None else cache
        x, growing = self._attention_block(
            self.self_attn, self.norm1, self.dropout1, tgt, None, tgt_mask, growing
        )
        x, static = self._attention_block(
            self.cross_attn, self.norm2, self.dropout2, x, memory, memory_mask, static
        )
        x = self._feed_forward_block(self.norm3, self.dropout3, x)
        return x if cache is None else (x, (growing, static))

    def gen_cache(self, memory: Tensor) -> tuple[Any, Any]:
        """Make an empty cache for self-attention, and a static one of `memory`."""
        growing = self.self_attn.gen_cache(memory)
        return growing, self.cross_attn.gen_cache(memory, memory, StaticCache)


class _Stack(Layer):
    def __init__(self, first: _TransformerLayer, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        check_positive(num_layers=num_layers)
        others = [type(first)(**first._config) for _ in range(num_layers - 1)]
        self.layers: Any = LayerList([first, *others])
        self.num_layers = num_layers
        self.norm = norm

    def _through(self, x: Tensor, arguments: tuple[Any, ...], cache: Any) -> Any:
        caches = []
        for index, layer in enumerate(self.layers):
            if cache is None:
                x = layer(x, *arguments)
            else:
                x, updated = layer(x, *arguments, cache[index])
                caches.append(updated)
        if self.norm is not None:
            x = self.norm(x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Stack):
    """`num_layers` layers configured like `encoder_layer`, and then `norm`."""

    def __init__(
        self, encoder_layer: TransformerEncoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        return self._through(src, (src_mask,), cache)

    def gen_cache(self, src: Tensor) -> list[Any]:
        """Make an empty cache for each layer."""
        return [layer.gen_cache(src) for layer in self.layers]


class TransformerDecoder(_Stack):
    """`num_layers` layers configured like `decoder_layer`, and then `norm`."""

    def __init__(
        self, decoder_layer: TransformerDecoderLayer, num_layers: int, norm: Layer | None = None
    ) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        return self._through(tgt, (memory, tgt_mask, memory_mask), cache)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """Make the pair of caches of each layer; with `do_zip`, a pair of lists."""
        caches = [layer.gen_cache(memory) for layer in self.layers]
        return list(zip(*caches, strict=True)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, on inputs of shape `[batch, time, d_model]`."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        sizes = d_model, nhead, dim_feedforward
        settings = *sizes, dropout, activation, attn_dropout, act_dropout, normalize_before
        weights, biases = _for_decoder(weight_attr), _for_decoder(bias_attr)
        if custom_encoder is None:
            encoding = TransformerEncoderLayer(*settings, weights[::2], biases[::2])
            custom_encoder = TransformerEncoder(encoding, num_encoder_layers, LayerNorm(d_model))
        if custom_decoder is None:
            decoding = TransformerDecoderLayer(*settings, weights, biases)
            custom_decoder = TransformerDecoder(decoding, num_decoder_layers, LayerNorm(d_model))
        self.encoder, self.decoder = custom_encoder, custom_decoder

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Any:
        memory = self.encoder(src, src_mask=src_mask)
        return self.decoder(tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """An additive mask that hides later positions."""
        return triu(full([length, length], -math.inf), 1)


def _for_decoder(attrs: Attrs) -> list[Attr]:
    """The attributes of self-attention, cross-attention and the feed-forward block."""
    if isinstance(attrs, (list, tuple)) and len(attrs) in (1, 2):
        return [attrs[0], attrs[0], attrs[-1]]
    return _for_each_block(attrs, 3)
