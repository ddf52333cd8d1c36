"""The error function on arrays, which NumPy lacks."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import NDArray

_SATURATION = 4.0  # from here on, erf rounds to 1 in float32
_DEGREE = 6


@functools.cache
def _coefficients() -> list[NDArray[np.float32]]:
    """A polynomial P, highest power first, such that erf(x) = tanh(x * P(x * x)).

    atanh(erf(x)) is nearly cubic, and tanh flattens the fit's error where x is large. Beyond
    the fit P only grows, so x needs no bound.
    """
    x = np.linspace(1e-3, _SATURATION, 400)
    tail = np.array([math.erfc(point) for point in x])
    exact = 0.5 * np.log((2 - tail) / tail)
    weight = x * tail * (2 - tail) / (1 - tail)
    fit = Chebyshev.fit(x * x, exact / x, _DEGREE, w=np.maximum(weight, 1e-6))
    return [np.asarray(c, np.float32) for c in fit.convert(kind=Polynomial).coef[::-1]]


def erf_kernel(xp: Any, x: Any) -> Any:
    if x.dtype == np.float64:
        return np.fromiter(map(math.erf, x.ravel().tolist()), x.dtype, x.size).reshape(x.shape)
    square = x * x
    highest, *rest, lowest = _coefficients()
    total = square * highest
    for coefficient in rest:
        total += coefficient
        total *= square
    total += lowest
    total *= x
    return xp.tanh(total)
