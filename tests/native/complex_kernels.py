"""Programs on complex numbers, which the tests of the C and of the CUDA C share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from native_helpers import matmul, op, stage, total

from dy2st_core.ir import Program
from dy2st_core.runtime.interpreter import interpret

FUNCTIONS = "abs exp expm1 log log1p sqrt sin cos tan sinh cosh tanh asin acos atan".split()


def points(dtype: str) -> np.ndarray:
    """Both sides of every branch cut, the poles, and sizes whose squares overflow or vanish."""
    limits = np.finfo(dtype)
    sizes = np.array(
        [0, limits.tiny * 8, 1e-9, 0.01, 0.4, 0.9, 1, 1.1, 2, 9, 30, 1e12, limits.max / 8]
    )
    parts = np.concatenate([sizes, -sizes])
    z = np.empty((len(parts),) * 2, dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def formulas(dtype: str) -> tuple[Program, list[np.ndarray]]:
    z = points(dtype)
    mild = z[(abs(z) < 3) & ((abs(z) > 1e-3) | (z == 0))]
    exponents = np.array([0, 1, 2, 5, -3, 0.5, 1j, -1.5 + 0.5j], dtype)[:, None]

    def function(z, mild, exponents):
        others = [op("pow", mild, exponents), mild / exponents, z / op("conj", z), mild * exponents]
        return [*(op(name, z) for name in FUNCTIONS), *others]

    return stage(function, z, mild, exponents), [z, mild, exponents]


def check_formulas(dtype: str, run: Callable[..., Sequence[np.ndarray]]) -> None:
    """Within a few roundings of NumPy's result; and not finite just where that is not."""
    program, arrays = formulas(dtype)
    names, limits = [*FUNCTIONS, "pow", "divide", "divide", "multiply"], np.finfo(dtype)
    for name, found, expected in zip(
        names, run(program, arrays), interpret(program, arrays), strict=True
    ):
        finite = np.isfinite(expected)
        assert found.dtype == expected.dtype and (np.isfinite(found) == finite).all(), name
        errors = abs(found[finite].astype("complex128") - expected[finite])
        assert (errors <= 32 * limits.eps * abs(expected[finite]) + limits.tiny).all(), name


def accumulations(dtype: str, size: int) -> tuple[Program, list[Any]]:
    """On Gaussian integers and the units among them, so that every order gives the same result."""
    random = np.random.default_rng(size)
    whole = (random.integers(-3, 4, (size, 5, 2)) @ [1, 1j]).astype(dtype)
    units = np.array([1, 1j, -1, -1j], dtype)[random.integers(0, 4, (size, 5))]
    index = random.integers(0, size, size)

    def function(whole, units, index):
        flipped = op("transpose", whole, perm=(1, 0))
        results = [
            total(whole * units),
            matmul(flipped, op("conj", units)),
            whole.astype(np.dtype(bool)),
        ]
        results += [matmul(whole, op("slice", units, bounds=((0, 1, 1), None)), False, True)]
        for axis in (0, 1):
            results += [total(whole, axis), total(units, axis, name="reduce_prod")]
            results += [op("cumsum", whole, axis=axis), op("cumprod", units, axis=axis)]
        modes = ("set", "add", "mul")
        return results + [
            op("scatter", whole, index, units, axis=0, batch=0, mode=m) for m in modes
        ]

    return stage(function, whole, units, index), [whole, units, index]
