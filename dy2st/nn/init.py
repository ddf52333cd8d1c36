"""The initializers as functions, each of which fills a tensor in place and returns it."""

from __future__ import annotations

from dy2st.nn import initializer
from dy2st.nn.initializer import calculate_gain
from dy2st.tensor import Tensor, eye

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_",
    "normal_", "ones_", "orthogonal_", "trunc_normal_", "uniform_", "xavier_normal_",
    "xavier_uniform_", "zeros_",
]  # fmt: skip


def _filled(tensor: Tensor, fill: initializer.Initializer) -> Tensor:
    fill(tensor)
    return tensor


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill as `initializer.Constant` does."""
    return _filled(tensor, initializer.Constant(val))


def zeros_(tensor: Tensor) -> Tensor:
    """Fill as `initializer.Constant(0)` does."""
    return _filled(tensor, initializer.Constant(0.0))


def ones_(tensor: Tensor) -> Tensor:
    """Fill as `initializer.Constant(1)` does."""
    return _filled(tensor, initializer.Constant(1.0))


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0) -> Tensor:
    """Fill as `initializer.Normal` does."""
    return _filled(tensor, initializer.Normal(mean, std))


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0
) -> Tensor:
    """Fill as `initializer.TruncatedNormal` does."""
    return _filled(tensor, initializer.TruncatedNormal(mean, std, a, b))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0) -> Tensor:
    """Fill as `initializer.Uniform` does."""
    return _filled(tensor, initializer.Uniform(a, b))


def xavier_normal_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `initializer.XavierNormal` does."""
    return _filled(tensor, initializer.XavierNormal(fan_in, fan_out, gain))


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, fan_in: float | None = None, fan_out: float | None = None
) -> Tensor:
    """Fill as `initializer.XavierUniform` does."""
    return _filled(tensor, initializer.XavierUniform(fan_in, fan_out, gain))


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill as `initializer.KaimingNormal` does."""
    return _filled(tensor, initializer.KaimingNormal(None, a, nonlinearity, mode))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> Tensor:
    """Fill as `initializer.KaimingUniform` does."""
    return _filled(tensor, initializer.KaimingUniform(None, a, nonlinearity, mode))


def orthogonal_(tensor: Tensor, gain: float = 1) -> Tensor:
    """Fill as `initializer.Orthogonal` does."""
    return _filled(tensor, initializer.Orthogonal(gain))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill as `initializer.Dirac` does."""
    return _filled(tensor, initializer.Dirac(groups))


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on its diagonal, and zeros elsewhere."""
    if tensor.ndim != 2:
        raise ValueError(f"eye_ fills a matrix, not the shape {tensor.shape}.")
    tensor.set_value(eye(tensor.shape[0], tensor.shape[1], tensor.dtype))
    return tensor
