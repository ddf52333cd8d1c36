"""Weights that a hook computes from other parameters before each call."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeVar

import dy2st.tensor as ops
from dy2st.autograd import no_grad
from dy2st.nn import functional as F
from dy2st.nn._checks import check_positive, sizes_differ
from dy2st.nn.initializer import Normal
from dy2st.nn.layer.base import Layer
from dy2st.nn.layer.common import Linear
from dy2st.nn.layer.conv import Conv1DTranspose, Conv2DTranspose, Conv3DTranspose
from dy2st.nn.parameters import ParamAttr, unique_name
from dy2st.tensor import Parameter, Tensor
from dy2st.tensor.engine.dtypes import DTypeLike
from dy2st.tensor.functions.arguments import shown

_Layer = TypeVar("_Layer", bound=Layer)
_OUTPUTS_SECOND = (Linear, Conv1DTranspose, Conv2DTranspose, Conv3DTranspose)


def _weight_of(layer: Layer, name: str) -> Parameter:
    if name not in layer._parameters:
        raise ValueError(
            f"{type(layer).__name__} has no parameter {name!r}, or it is normalised already."
        )
    return layer._parameters[name]


def _axis(rank: int, dim: int) -> int:
    if not -rank <= dim < rank:
        raise ValueError(f"A weight with {rank} axes has no axis {dim}.")
    return dim % rank


def _like(original: Parameter, value: Tensor) -> Parameter:
    """A new parameter, which optimizers treat as they did `original`."""
    made = Parameter(value.detach(), original.trainable, name=unique_name(original.name))
    made.optimize_attr = dict(original.optimize_attr)
    made.regularizer, made.need_clip = original.regularizer, original.need_clip
    return made


@dataclass(frozen=True)
class _WeightNorm:
    name: str
    axis: int | None

    def lengths(self, direction: Tensor) -> Tensor:
        others = [axis for axis in range(direction.ndim) if axis != self.axis]
        squares = direction.square().sum(others, keepdim=True) if others else direction.square()
        return (squares + 1e-12).sqrt()  # a row of zeros must not give NaN

    def weight(self, layer: Layer) -> Tensor:
        direction: Tensor = getattr(layer, f"{self.name}_v")
        gain: Tensor = getattr(layer, f"{self.name}_g")
        lengths = self.lengths(direction)
        return direction * (gain.reshape(lengths.shape) / lengths)

    def __call__(self, layer: Layer, inputs: object) -> None:
        setattr(layer, self.name, self.weight(layer))


def weight_norm(layer: _Layer, name: str = "weight", dim: int | None = 0) -> _Layer:
    """Train the parameter `name` as a direction, `name_v`, and a length, `name_g`.

    Each position on the axis `dim` has its own length. With None or -1, there is one for all.
    """
    weight = _weight_of(layer, name)
    hook = _WeightNorm(name, None if dim is None or dim == -1 else _axis(weight.ndim, dim))
    gain = hook.lengths(weight).reshape([] if hook.axis is None else [-1])
    delattr(layer, name)
    layer.add_parameter(f"{name}_v", weight)
    layer.add_parameter(f"{name}_g", _like(weight, gain))
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return layer


def remove_weight_norm(layer: _Layer, name: str = "weight") -> _Layer:
    """Undo `weight_norm`: `name` is a parameter again, with the value that it has reached."""
    for handle in layer._nn_hooks:
        if isinstance(handle.hook, _WeightNorm) and handle.hook.name == name:
            weight = _like(_weight_of(layer, f"{name}_v"), handle.hook.weight(layer))
            handle.remove()
            for suffix in ("", "_v", "_g"):
                delattr(layer, name + suffix)
            layer.add_parameter(name, weight)
            return layer
    raise ValueError(f"weight_norm was not applied to {type(layer).__name__}.{name}.")


def _over_spectral_norm(
    weight: Tensor, u: Tensor, v: Tensor, axis: int, steps: int, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`weight` over its largest singular value; and `u` and `v` after `steps` power iterations."""
    matrix = weight.moveaxis(axis, 0).reshape([weight.shape[axis], -1])
    with no_grad():
        for _ in range(steps):
            v = F.normalize(u @ matrix, axis=0, epsilon=eps)
            u = F.normalize(matrix @ v, axis=0, epsilon=eps)
    return weight / (u @ matrix @ v), u, v


@dataclass(frozen=True)
class _SpectralNorm:
    name: str
    axis: int
    steps: int
    eps: float

    def __call__(self, layer: Layer, inputs: object) -> None:
        weight, u, v = [getattr(layer, f"{self.name}_{part}") for part in ("orig", "u", "v")]
        steps = self.steps if layer.training else 0
        scaled, next_u, next_v = _over_spectral_norm(weight, u, v, self.axis, steps, self.eps)
        if steps:
            u.set_value(next_u)
            v.set_value(next_v)
        setattr(layer, self.name, scaled)


def spectral_norm(
    layer: _Layer,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Layer:
    """Divide the parameter `name`, which trains as `name_orig`, by its largest singular value.

    Each call in training refines the estimate, which is kept in the buffers `name_u` and `name_v`.
    The matrix has a row for each position on the axis `dim`: by default, for each output.
    """
    check_positive(n_power_iterations=n_power_iterations)
    weight = _weight_of(layer, name)
    axis = _axis(weight.ndim, int(isinstance(layer, _OUTPUTS_SECOND)) if dim is None else dim)
    delattr(layer, name)
    layer.add_parameter(f"{name}_orig", weight)
    for part, size in (("u", weight.shape[axis]), ("v", weight.size // weight.shape[axis])):
        start = F.normalize(ops.randn([size], weight.dtype), axis=0, epsilon=eps)
        layer.register_buffer(f"{name}_{part}", start)
    setattr(layer, name, weight.detach())
    layer.register_forward_pre_hook(_SpectralNorm(name, axis, n_power_iterations, eps))
    return layer


class SpectralNorm(Layer):
    """Divide a given weight by its largest singular value, as `power_iters` steps estimate it.

    Every call starts from the same vectors. `nn.utils.spectral_norm` keeps refining them.
    """

    _nn_shown = ("_weight_shape", "_dim", "_power_iters")

    def __init__(
        self,
        weight_shape: list[int],
        dim: int = 0,
        power_iters: int = 1,
        eps: float = 1e-12,
        dtype: DTypeLike = "float32",
    ) -> None:
        super().__init__(dtype=dtype)
        self._weight_shape, self._dim = tuple(weight_shape), _axis(len(weight_shape), dim)
        self._power_iters, self._eps = power_iters, eps
        frozen, rows = ParamAttr(initializer=Normal(), trainable=False), weight_shape[dim]
        self.weight_u = self.create_parameter([rows], frozen)
        self.weight_v = self.create_parameter([math.prod(weight_shape) // rows], frozen)

    def forward(self, x: Tensor) -> Tensor:
        if sizes_differ(x.shape, self._weight_shape):
            raise ValueError(
                f"SpectralNorm needs the shape {list(self._weight_shape)}, not {shown(x)}."
            )
        u, v = self.weight_u, self.weight_v
        return _over_spectral_norm(x, u, v, self._dim, self._power_iters, self._eps)[0]
