"""Fleet's layers that divide a weight between ranks. On one rank, each is the plain layer."""

from __future__ import annotations

from dy2st import nn
from dy2st.compat._fleet import require_one_rank
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor

__all__ = [
    "ColumnParallelLinear", "ParallelCrossEntropy", "RowParallelLinear", "VocabParallelEmbedding",
]  # fmt: skip


class _Whole(nn.Layer):
    is_mp, world_size, rank, model_parallel_group = False, 1, 0, None


class VocabParallelEmbedding(_Whole):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        weight_attr: Attr = None,
        mp_group: object = None,
        name: str | None = None,
    ) -> None:
        require_one_rank(type(self).__name__)
        super().__init__()
        self.num_embeddings = num_embeddings
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.embedding(x, self.weight)


class _Linear(_Whole):
    def __init__(self, inputs: int, outputs: int, attr: Attr, has_bias: bool | None) -> None:
        require_one_rank(type(self).__name__)
        super().__init__()
        self.weight = self.create_parameter([inputs, outputs], attr)
        self.bias = self.create_parameter([outputs], bool(has_bias), is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.weight, self.bias)


class ColumnParallelLinear(_Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        has_bias: bool | None = None,
        gather_output: bool = True,
        fuse_matmul_bias: bool = False,
        mp_group: object = None,
        name: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, weight_attr, has_bias)
        self.gather_output = gather_output


class RowParallelLinear(_Linear):
    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: Attr = None,
        has_bias: bool = True,
        input_is_parallel: bool = False,
        fuse_matmul_bias: bool = False,
        mp_group: object = None,
        name: str | None = None,
    ) -> None:
        super().__init__(in_features, out_features, weight_attr, has_bias)
        self.input_is_parallel = input_is_parallel


class ParallelCrossEntropy(_Whole):
    def __init__(
        self, mp_group: object = None, name: str | None = None, ignore_index: int = -100
    ) -> None:
        require_one_rank(type(self).__name__)
        super().__init__()
        self.ignore_index = ignore_index

    def forward(self, input: Tensor, label: Tensor) -> Tensor:
        label = label if label.ndim == input.ndim else label.unsqueeze(-1)
        return nn.functional.cross_entropy(
            input, label, ignore_index=self.ignore_index, reduction="none"
        )
