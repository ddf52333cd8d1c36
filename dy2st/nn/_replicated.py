"""Paddle's layers for jobs in which each rank has a model and a batch of its own.

dy2st trains in parallel by sharding one global batch instead, which needs no special layer. So
these work in one process and on a sharded batch, and refuse what would let the ranks drift apart.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from dy2st.nn._checks import refuse
from dy2st.nn._fields import declared
from dy2st.nn.layer.base import Layer
from dy2st.nn.layer.norm import BatchNorm, _BatchNorm
from dy2st.nn.parameters import Attr
from dy2st.tensor import Tensor
from dy2st_core.runtime import mpi

_ADVICE = "Shard the batch with distributed.shard_dataloader or distributed.shard_tensor"


@declared()
class SyncBatchNorm(_BatchNorm):
    """Batch normalisation with the statistics of a whole sharded batch, as every other kind has."""

    _ranks, _formats = (2, 3, 4, 5), ("NCHW", "NHWC", "NC", "NCL", "NLC", "NCDHW", "NDHWC")

    num_features: int
    momentum: float = 0.9
    epsilon: float = 1e-05
    weight_attr: Attr = None
    bias_attr: Attr = None
    data_format: str = "NCHW"
    name: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.training and mpi.world_size() > 1 and not x.is_dist():
            raise NotImplementedError(
                f"SyncBatchNorm cannot join batches that each rank holds apart. {_ADVICE}."
            )
        return super().forward(x)

    @classmethod
    def convert_sync_batchnorm(cls, layer: Layer) -> Layer:
        """Put a `SyncBatchNorm` with the same tensors in place of each `BatchNorm1D` to `3D`."""
        if isinstance(layer, _BatchNorm) and not isinstance(layer, BatchNorm):
            synced = cls(layer._num_features)
            vars(synced).update(vars(layer))
            return synced
        for name, child in layer._sub_layers.items():
            setattr(layer, name, cls.convert_sync_batchnorm(child))
        return layer


class DataParallel(Layer):
    """`layers` as it is, with the same state dict. It raises in a job of several ranks.

    The other arguments only tune communication, of which one process has none.
    """

    def __init__(
        self,
        layers: Layer,
        strategy: None = None,
        comm_buffer_size: int = 25,
        last_comm_buffer_size: float = 1,
        find_unused_parameters: bool = False,
        group: None = None,
    ) -> None:
        super().__init__()
        refuse("DataParallel", strategy=strategy is not None, group=group is not None)
        if mpi.world_size() > 1:
            raise NotImplementedError(
                f"DataParallel does not average gradients over ranks. {_ADVICE}, "
                "and use the model as it is."
            )
        self.add_sublayer("_layers", layers)

    _layers: Layer

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self._layers(*inputs, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Leave gradients on their own rank, as they are anyway."""
        yield

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return self._layers.state_dict(*args, **kwargs)

    def set_state_dict(
        self, state_dict: Mapping[str, Any], use_structured_name: bool = True
    ) -> tuple[list[str], list[str]]:
        return self._layers.set_state_dict(state_dict, use_structured_name)

    set_dict = load_dict = set_state_dict
