"""What a workload is, and the layers that several of them share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Ops = Any  # a framework's functions, under the names that the adapters agree on
Tensor = Any
Weights = dict[str, Any]
Batch = tuple[np.ndarray, ...]
Step = Callable[[int], np.ndarray | float]  # runs one batch, and brings its result to the host


@dataclass
class Workload:
    """`model(ops, p, *batch)` gives a loss to train on or, with no optimizer, a result."""

    model: Callable[..., Tensor]
    optimizer: str | None = None  # "adamw", "momentum" or "sgd"
    rate: float = 1e-4
    split: str = ""  # between two ranks: "dp" splits the batch, and "tp" the weights
    bfloat16: bool = False  # whether forward runs in mixed precision
    batches: list[Batch] = field(default_factory=list)
    weights: dict[str, np.ndarray] = field(default_factory=dict)
    buffers: dict[str, np.ndarray] = field(default_factory=dict)
    lstms: dict[str, list[np.ndarray]] = field(default_factory=dict)  # four arrays a layer
    rng: np.random.RandomState = field(default_factory=lambda: np.random.RandomState(0))

    def shapes(self) -> list[list[int | None]]:
        """The shape of each input, with None where the batches differ."""
        return [
            [sizes[0] if len(set(sizes)) == 1 else None for sizes in np.array(shapes).T.tolist()]
            for shapes in zip(*([a.shape for a in batch] for batch in self.batches), strict=True)
        ]

    def normal(self, *shape: int) -> np.ndarray:
        return self.rng.standard_normal(shape).astype("float32")

    def uniform(self, *shape: int) -> np.ndarray:
        return self.rng.random_sample(shape).astype("float32")

    def add_dense(self, name: str, inputs: int, outputs: int) -> None:
        self.weights[name + ".w"] = self.normal(inputs, outputs) * inputs**-0.5
        self.weights[name + ".b"] = np.zeros(outputs, "float32")

    def add_norm(self, name: str, width: int) -> None:
        self.weights[name + ".w"] = np.ones(width, "float32")
        self.weights[name + ".b"] = np.zeros(width, "float32")

    def add_conv_norm(self, name: str, inputs: int, outputs: int, size: int) -> None:
        """`inputs` counts the channels of one group."""
        filters = self.normal(outputs, inputs, size, size)
        self.weights[name + ".filters"] = filters * filters[0].size ** -0.5
        self.add_norm(name, outputs)
        self.buffers[name + ".mean"] = self.normal(outputs) / 10
        self.buffers[name + ".variance"] = self.uniform(outputs) + 0.5

    def add_lstm(self, name: str, inputs: int, hidden: int, layers: int) -> None:
        self.lstms[name] = [
            self.normal(4 * hidden, *columns) * hidden**-0.5
            for width in [inputs] + [hidden] * (layers - 1)
            for columns in ([width], [hidden], [], [])
        ]


def dense(ops: Ops, p: Weights, name: str, x: Tensor) -> Tensor:
    return ops.linear(x, p[name + ".w"], p[name + ".b"])


def norm(ops: Ops, p: Weights, name: str, x: Tensor) -> Tensor:
    return ops.layer_norm(x, x.shape[-1:], p[name + ".w"], p[name + ".b"])


def conv_norm(
    ops: Ops, p: Weights, name: str, x: Tensor, training: bool, stride: int = 1, groups: int = 1
) -> Tensor:
    filters = p[name + ".filters"]
    x = ops.conv2d(x, filters, stride=stride, padding=filters.shape[-1] // 2, groups=groups)
    statistics = p[name + ".mean"], p[name + ".variance"]
    return ops.batch_norm(x, *statistics, p[name + ".w"], p[name + ".b"], training)
