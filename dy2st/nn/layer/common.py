"""Dense layers, embeddings, dropout and distances."""

from __future__ import annotations

from dy2st.nn import functional as F
from dy2st.nn._checks import Sizes, check_device, check_positive, refuse
from dy2st.nn.initializer import Assign
from dy2st.nn.layer._forwarding import Forwarding, OfInput, forwards_to
from dy2st.nn.layer.base import Layer
from dy2st.nn.parameters import Attr, zero_row
from dy2st.tensor import Tensor
from dy2st.tensor.engine.dtypes import DTypeLike

__all__ = [
    "AlphaDropout", "Bilinear", "CosineSimilarity", "Dropout", "Dropout2D", "Dropout3D",
    "Embedding", "FeatureAlphaDropout", "Linear", "PairwiseDistance",
]  # fmt: skip


class Linear(Layer):
    """`x @ weight + bias`, with `weight` of shape `[in_features, out_features]`."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self._weight_attr, self._bias_attr, self.name = weight_attr, bias_attr, name
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        return f"in_features={rows}, out_features={columns}, dtype={self.weight.dtype}"


class Bilinear(Layer):
    """`x1 @ weight[k] @ x2 + bias[k]`, for each output feature `k`."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: Attr = None,
        bias_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    """A table with a row for each id. The id `padding_idx` gives zeros, and gets no gradient.

    The gradient is dense, whatever `sparse` says.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: object = None,
        dtype: DTypeLike | None = None,
        weight_attr: Attr = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        check_device(device)
        check_positive(num_embeddings=num_embeddings, embedding_dim=embedding_dim)
        refuse(
            "Embedding",
            max_norm=max_norm is not None,
            norm_type=norm_type != 2,
            scale_grad_by_freq=scale_grad_by_freq,
        )
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ValueError(f"padding_idx {padding_idx} is not one of {num_embeddings} ids.")
        self._num_embeddings, self._embedding_dim = num_embeddings, embedding_dim
        self._padding_idx, self._sparse, self._name = padding_idx, sparse, name
        self._size, self._weight_attr = [num_embeddings, embedding_dim], weight_attr
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if _weight is not None:
            Assign(_weight)(self.weight)
        if _freeze:
            self.weight.stop_gradient = True
        if padding_idx is not None:
            zero_row(self.weight, padding_idx % num_embeddings)

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(x, self.weight, self._padding_idx)

    def extra_repr(self) -> str:
        rows, columns = self.weight.shape
        padding = "" if self._padding_idx is None else f", padding_idx={self._padding_idx}"
        return f"{rows}, {columns}{padding}"


@forwards_to(F.dropout)
class Dropout(OfInput):
    """`functional.dropout` as a layer: it drops only in training mode."""

    p: float = 0.5
    inplace: bool = False
    axis: Sizes | None = None
    mode: str = "upscale_in_train"
    name: str | None = None


@forwards_to(F.dropout2d)
class Dropout2D(OfInput):
    p: float = 0.5
    data_format: str = "NCHW"
    name: str | None = None


@forwards_to(F.dropout3d)
class Dropout3D(OfInput):
    p: float = 0.5
    data_format: str = "NCDHW"
    name: str | None = None


@forwards_to(F.cosine_similarity, prefix="_")
class CosineSimilarity(Forwarding):
    axis: int = 1
    eps: float = 1e-08

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor: ...


@forwards_to(F.pairwise_distance)
class PairwiseDistance(Forwarding):
    p: float = 2.0
    epsilon: float = 1e-06
    keepdim: bool = False
    name: str | None = None

    def forward(self, x: Tensor, y: Tensor) -> Tensor: ...


@forwards_to(F.alpha_dropout)
class AlphaDropout(OfInput):
    p: float = 0.5
    name: str | None = None


@forwards_to(F.feature_alpha_dropout)
class FeatureAlphaDropout(OfInput):
    p: float = 0.5
    name: str | None = None
