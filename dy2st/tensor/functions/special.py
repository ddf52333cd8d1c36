"""The gamma function's relatives, and the inverse error function. They are computed in float64."""

from __future__ import annotations

import math

from dy2st.tensor.engine.halves import in_float32
from dy2st.tensor.engine.promotion import as_tensor, floating, with_gradient
from dy2st.tensor.functions.arguments import api
from dy2st.tensor.functions.logic import where
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir.dtypes import FLOAT64

FUNCTIONS_AND_METHODS = """
    digamma digamma_ erfinv gammaln=lgamma gammaln_=lgamma_ lgamma lgamma_ multigammaln
    multigammaln_ polygamma polygamma_
"""
METHODS = "erfinv_"
WITHOUT_ALIASES = ""

# The asymptotic series below reach float64's precision from about this argument on.
_SHIFT = 12
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _series(x: Tensor, coefficients: list[float]) -> Tensor:
    """Return the sum of `coefficients[k] / x ** (2 * k + 2)`."""
    step = 1 / (x * x)
    total = step * coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = (total + coefficient) * step
    return total


def _angle(x: Tensor) -> Tensor:
    """Return `pi * x` less a multiple of pi, which is exactly zero at the poles."""
    return (x - x.round()) * math.pi


def _lgamma(x: Tensor) -> Tensor:
    reflected = x < 0
    z = where(reflected, 1 - x, x)
    small, product = z < _SHIFT, z
    for k in range(1, _SHIFT):
        product = product * (z + k)
    w = where(small, z + _SHIFT, z)
    tail = w * _series(w, [b / (k * (k - 1)) for k, b in _BERNOULLI.items()])
    value = (w - 0.5) * w.log() - w + 0.5 * math.log(2 * math.pi) + tail
    value = where((z == 1) | (z == 2), 0.0, value - where(small, product, 1.0).log())
    value = where(reflected, (math.pi / abs(_angle(x).sin())).log() - value, value)
    # No constant, which the tensor checker would take for a mask, and so excuse the poles.
    return where(x.isinf(), abs(x.detach()), value)


def _polygamma(x: Tensor, n: int) -> Tensor:
    reflected = x < 0
    z = where(reflected, 1 - x, x)
    w, sign = z + _SHIFT + n, (-1) ** (n + 1)
    weights = [b * math.factorial(k + n - 1) / math.factorial(k) for k, b in _BERNOULLI.items()]
    tail = (float(math.factorial(n)) / (2 * w) + _series(w, weights)) / w**n
    value = sign * (tail + (float(math.factorial(n - 1)) / w**n if n else -w.log()))
    for k in range(_SHIFT + n):
        value = value + sign * float(math.factorial(n)) / (z + k) ** (n + 1)
    # The n-th derivative of cot is a polynomial in cot, since cot' = -(1 + cot**2).
    powers = [0.0, 1.0]
    for _ in range(n):
        slopes = [k * c for k, c in enumerate(powers)][1:]
        powers = [-a - b for a, b in zip([*slopes, 0, 0], [0, 0, *slopes], strict=True)]
    cot = 1 / _angle(x).tan()
    derivative = cot * powers[-1] + powers[-2]
    for coefficient in reversed(powers[:-2]):
        derivative = derivative * cot + coefficient
    mirrored = -sign * value - math.pi ** (n + 1) * derivative
    if n == 0:
        mirrored = where(x == x.floor(), x.detach().sqrt(), mirrored)  # NaN, and no constant
    return where(reflected, mirrored, value)


def lgamma(x: Tensor, name: str | None = None) -> Tensor:
    """Return the logarithm of the gamma function's absolute value."""
    return with_gradient(
        floating(x),
        lambda x: as_tensor(_lgamma(as_tensor(x, FLOAT64)), x.dtype),
        lambda grad, out, x: grad * polygamma(x, 0),
    )


def polygamma(x: Tensor, n: int, name: str | None = None) -> Tensor:
    """Return the `n`-th derivative of `digamma`."""
    if not isinstance(n, int) or n < 0:
        raise ValueError(f"polygamma takes an integer n >= 0, not {n!r}.")
    return with_gradient(
        floating(x),
        lambda x: as_tensor(_polygamma(as_tensor(x, FLOAT64), n), x.dtype),
        lambda grad, out, x: grad * polygamma(x, n + 1),
    )


def digamma(x: Tensor, name: str | None = None) -> Tensor:
    """Return the derivative of `lgamma`."""
    return polygamma(x, 0)


@api
@in_float32
def multigammaln(x: Tensor, p: int, name: str | None = None) -> Tensor:
    """Return the logarithm of the multivariate gamma function of dimension `p`."""
    if p < 1:
        raise ValueError(f"multigammaln takes p >= 1, not {p}.")
    first = lgamma(x) + p * (p - 1) / 4 * math.log(math.pi)
    return sum((lgamma(x - k / 2) for k in range(1, p)), first)


def _erfinv(x: Tensor) -> Tensor:
    # A closed form that is right to 0.2%, then Halley's method, which triples the digits.
    gap, shape = (-x * x).log1p(), 0.147
    middle = 2 / (math.pi * shape) + gap / 2
    root = x.sign() * (-gap / shape / ((middle * middle - gap / shape).sqrt() + middle)).sqrt()
    for _ in range(3):
        step = (root.erf() - x) * (root * root).exp() * (math.sqrt(math.pi) / 2)
        root = root - step / (1 + root * step)
    return where(abs(x) == 1, x * math.inf, root)


def erfinv(x: Tensor, name: str | None = None) -> Tensor:
    """Return the inverse error function."""
    return with_gradient(
        floating(x),
        lambda x: as_tensor(_erfinv(as_tensor(x, FLOAT64)), x.dtype),
        lambda grad, out, x: grad * (out * out).exp() * (math.sqrt(math.pi) / 2),
    )
