"""The first values of parameters. Give one in a `ParamAttr`, or call it on a parameter."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

import dy2st.tensor as ops
from dy2st.nn._checks import check_positive, refuse
from dy2st.nn._lazy import initialise
from dy2st.tensor import Tensor
from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.functions.arguments import check_choice
from dy2st.tensor.functions.random import drawn_for
from dy2st_core.ir.dtypes import DType, computed_in, is_complex
from dy2st_core.ir.refusals import require_real
from dy2st_core.ops.elementwise import check_cast

__all__ = [
    "Assign", "Bilinear", "Constant", "Dirac", "Initializer", "KaimingNormal", "KaimingUniform",
    "Normal", "Orthogonal", "TruncatedNormal", "Uniform", "XavierNormal", "XavierUniform",
    "calculate_gain", "set_global_initializer",
]  # fmt: skip


class Initializer:
    """Fills a parameter in place. A subclass defines `forward`."""

    def __call__(self, param: Tensor, block: None = None) -> None:
        """Fill `param`, which keeps its layout."""
        refuse("Initializer", block=block is not None)
        self.forward(param, block)

    def forward(self, var: Tensor, block: None = None) -> None:
        """Write the first value into `var`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward().")


class _Generated(Initializer):
    """Written in tensor ops, so that it can wait, and then make one rank's block alone."""

    def forward(self, var: Tensor, block: None = None) -> None:
        shape, dtype = var.shape, var.dtype
        initialise(var, lambda: as_tensor(self._make(shape, computed_in(dtype)), dtype))

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        raise NotImplementedError


class Constant(_Generated):
    """Every element is `value`."""

    def __init__(self, value: float = 0.0) -> None:
        self._value = value

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        return ops.full(shape, self._value, dtype)


def _normal(shape: list[int], dtype: DType, mean: float, std: float) -> Tensor:
    return ops.randn(shape, dtype) * std + mean


def _uniform(shape: list[int], dtype: DType, low: float, high: float) -> Tensor:
    return ops.rand(shape, dtype) * (high - low) + (complex(low, low) if is_complex(dtype) else low)


class Normal(_Generated):
    """Draws from a normal distribution."""

    def __init__(self, mean: float = 0.0, std: float = 1.0, name: str | None = None) -> None:
        if std < 0:
            raise ValueError(f"std cannot be negative, but is {std}.")
        self._mean, self._std = mean, std

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        return _normal(shape, dtype, self._mean, self._std)


class TruncatedNormal(_Generated):
    """Draws from the part of a normal distribution that lies between the values `a` and `b`."""

    def __init__(
        self,
        mean: float = 0.0,
        std: float = 1.0,
        a: float = -2.0,
        b: float = 2.0,
        name: str | None = None,
    ) -> None:
        check_positive(std=std)
        if a >= b:
            raise ValueError(f"a must be below b, but they are {a} and {b}.")
        self._mean, self._std, self._limits = mean, std, (float(a), float(b))

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        require_real("TruncatedNormal", dtype)
        scale = self._std * math.sqrt(2)
        low, high = (math.erf((limit - self._mean) / scale) for limit in self._limits)
        drawn = ops.erfinv(_uniform(shape, np.dtype("float64"), low, high)) * scale + self._mean
        return drawn.clip(*self._limits).astype(dtype)


class Uniform(_Generated):
    """Draws evenly from `[low, high)`."""

    def __init__(self, low: float = -1.0, high: float = 1.0, name: str | None = None) -> None:
        if low > high:
            raise ValueError(f"low cannot be above high, but they are {low} and {high}.")
        self._low, self._high = low, high

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        return _uniform(shape, dtype, self._low, self._high)


def _fans(shape: list[int]) -> tuple[int, int]:
    """A matrix is `[in, out]`, and a filter `[out, in, *kernel]`."""
    if len(shape) <= 2:
        return (shape[0], shape[-1]) if shape else (1, 1)
    window = math.prod(shape[2:])
    return shape[1] * window, shape[0] * window


class _Scaled(_Generated):
    """Zero mean, and a deviation that depends on the shape."""

    _is_uniform: bool

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        raise NotImplementedError

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        std = self._deviation(*_fans(shape)) if math.prod(shape) else 0.0
        if self._is_uniform:
            std /= math.sqrt(2) if is_complex(dtype) else 1  # The parts share the variance.
            return _uniform(shape, dtype, -math.sqrt(3) * std, math.sqrt(3) * std)
        return _normal(shape, dtype, 0.0, std)


class _Xavier(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        fan_out: float | None = None,
        gain: float = 1.0,
        name: str | None = None,
    ) -> None:
        self._fan_in, self._fan_out, self._gain = fan_in, fan_out, gain

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        return self._gain * math.sqrt(2 / ((self._fan_in or fan_in) + (self._fan_out or fan_out)))


class XavierNormal(_Xavier):
    """Normal, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

    _is_uniform = False


class XavierUniform(_Xavier):
    """Uniform, with the deviation `gain * sqrt(2 / (fan_in + fan_out))`."""

    _is_uniform = True


class _Kaiming(_Scaled):
    def __init__(
        self,
        fan_in: float | None = None,
        negative_slope: float = 0.0,
        nonlinearity: str = "relu",
        mode: str = "fan_in",
    ) -> None:
        self._mode = check_choice("mode", mode, ("fan_in", "fan_out"))
        if fan_in is not None and mode == "fan_out":
            raise ValueError("fan_in cannot be given in the mode 'fan_out'.")
        self._fan_in, self._gain = fan_in, calculate_gain(nonlinearity, negative_slope)

    def _deviation(self, fan_in: int, fan_out: int) -> float:
        fan = fan_in if self._mode == "fan_in" else fan_out
        return self._gain / math.sqrt(self._fan_in or fan)


class KaimingNormal(_Kaiming):
    """Normal, with the deviation `calculate_gain(nonlinearity) / sqrt(fan)`."""

    _is_uniform = False


class KaimingUniform(_Kaiming):
    """Uniform, with the deviation `calculate_gain(nonlinearity) / sqrt(fan)`."""

    _is_uniform = True


class Assign(Initializer):
    """The given array, list or tensor."""

    def __init__(self, value: Any, name: str | None = None) -> None:
        self._value = np.array(value.numpy() if isinstance(value, Tensor) else value)

    def forward(self, var: Tensor, block: None = None) -> None:
        given, wanted = list(self._value.shape), list(var.shape)
        if math.prod(given) != math.prod(wanted) or (len(given) == len(wanted) and given != wanted):
            raise ValueError(
                f"A value of shape {given} cannot initialise a parameter of shape {wanted}."
            )
        check_cast(self._value.dtype, var.dtype)
        var.set_value(self._value.astype(var.dtype).reshape(var.shape))


class Orthogonal(Initializer):
    """A random matrix with orthonormal rows or columns, times `gain`. Later axes are flattened."""

    def __init__(self, gain: float = 1.0, name: str | None = None) -> None:
        self._gain = gain

    def forward(self, var: Tensor, block: None = None) -> None:
        if var.ndim < 2:
            raise ValueError(f"Orthogonal needs two axes or more, not the shape {list(var.shape)}.")
        rows, columns = var.shape[0], math.prod(var.shape[1:])
        with drawn_for(var._layout):
            wide = "complex128" if is_complex(var.dtype) else "float64"
            drawn = ops.randn([max(rows, columns), min(rows, columns)], wide)
        q, r = np.linalg.qr(drawn.numpy())
        q *= self._gain * np.sign(np.diag(r))  # QR alone favours some signs
        var.set_value((q if rows >= columns else q.T).astype(var.dtype).reshape(var.shape))


class Dirac(_Generated):
    """A filter that passes each channel on unchanged, within each of `groups` groups."""

    def __init__(self, groups: int = 1, name: str | None = None) -> None:
        check_positive(groups=groups)
        self._groups = groups

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        if len(shape) not in (3, 4, 5) or shape[0] % self._groups:
            raise ValueError(f"The shape {shape} is not that of a filter in {self._groups} groups.")
        outputs, inputs, *space = ops.meshgrid([ops.arange(size) for size in shape])
        passes = outputs % (shape[0] // self._groups) == inputs
        for position, size in zip(space, shape[2:], strict=True):
            passes = passes & (position == size // 2)
        return passes.astype(dtype)


class Bilinear(_Generated):
    """Square filters with which a transposed convolution upsamples by linear interpolation."""

    def _make(self, shape: list[int], dtype: DType) -> Tensor:
        if len(shape) != 4 or shape[2] != shape[3]:
            raise ValueError(f"The shape {shape} is not that of a square filter for images.")
        size = shape[3]
        distance = (ops.arange(size, dtype=dtype) - (size - 1) / 2).abs()
        tent: Tensor = 1 - distance / ((size + 1) // 2)
        return ops.outer(tent, tent).expand(shape)


_GAINS = {
    **dict.fromkeys(("sigmoid", "linear", "conv1d", "conv2d", "conv3d"), 1.0),
    **dict.fromkeys(("conv1d_transpose", "conv2d_transpose", "conv3d_transpose"), 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for what an activation takes from the deviation."""
    if check_choice("nonlinearity", nonlinearity, [*_GAINS, "leaky_relu"]) == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    return _GAINS[nonlinearity]


_global: dict[bool, Initializer | None] = {False: None, True: None}  # by `is_bias`


def set_global_initializer(
    weight_init: Initializer | None, bias_init: Initializer | None = None
) -> None:
    """Override the defaults of all layers made from now on. A `ParamAttr` still wins."""
    for given in (weight_init, bias_init):
        if given is not None and not isinstance(given, Initializer):
            raise TypeError(f"Give an initializer or None, not {type(given).__name__}.")
    _global.update({False: weight_init, True: bias_init})
