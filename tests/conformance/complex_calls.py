"""The calls of `api_samples.py`, with complex numbers in place of floats."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from api_samples import SAMPLES
from calls import expressions

import dy2st
from dy2st._nested import leaves


def floats_of(name: str) -> list[int]:
    """The positions of a sample's operands that are floats."""
    return [i for i, x in enumerate(SAMPLES[name].arrays) if x is not None and x.dtype.kind == "f"]


def operands(name: str, dtype: str, chosen: Sequence[int] | None = None, size: float = 0.3) -> list:
    """The `chosen` floats, by default all, gain imaginary parts of up to this `size`."""
    arrays, random = [*SAMPLES[name].arrays], np.random.default_rng(0)
    for at in floats_of(name):
        array = arrays[at].astype(np.finfo(dtype).dtype)
        if chosen is None or at in chosen:
            array = array.astype(dtype)
            array.imag = size * random.uniform(-1, 1, array.shape)
        arrays[at] = array
    return arrays


@functools.cache
def function_of(name: str) -> Any:
    # `T` stands for the adjoint where it is there to make a matrix Hermitian.
    if "spd + spd.T" in name:
        return expressions.function_of(name.replace("spd.T", "spd.mH"))
    return SAMPLES[name].make()


def leaf(array: Any) -> Any:
    return None if array is None else dy2st.to_tensor(array, stop_gradient=False)


def results(function: Any, tensors: Sequence[Any]) -> list[Any]:
    dy2st.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        return [x for x in leaves(function(*tensors)) if isinstance(x, dy2st.Tensor)]


def loss_of(outputs: Sequence[Any]) -> Any:
    """A real number that depends on both parts of every element that has a history."""
    terms = [dy2st.zeros([], "float64")]
    for x in outputs:
        if not x.stop_gradient:
            turns = np.exp(1j * np.arange(1, x.size + 1)).reshape(x.shape)
            terms.append((x * turns).real().sum())
    return sum(terms)


def observed(function: Any, tensors: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """The results, and the gradient of `loss_of` them for each operand."""
    outputs = results(function, tensors)
    if not (loss := loss_of(outputs)).stop_gradient:
        loss.backward()
    grads = [None if x is None or x.grad is None else x.grad.numpy() for x in tensors]
    return [x.numpy() for x in outputs], grads


@functools.cache
def supported() -> list[str]:
    """The samples that take complex numbers."""

    def runs(name: str) -> bool:
        try:
            results(function_of(name), [*map(leaf, operands(name, "complex128"))])
        except (TypeError, ValueError, np.exceptions.ComplexWarning):
            return False
        return True

    return [name for name in SAMPLES if floats_of(name) and runs(name)]


def one_for_each_op() -> list[str]:
    return first_of_each_op(supported())


def first_of_each_op(names: Sequence[str]) -> list[str]:
    """A form that works in place runs the same ops as its function."""
    first = {op: name for name in reversed(names) for op in SAMPLES[name].ops}
    chosen = {name for op, name in first.items() if not getattr(op, "__name__", "_").endswith("_")}
    return [name for name in names if name in chosen]


def together(names: Sequence[str], dtype: str) -> tuple[Any, list[Any]]:
    """One function for several samples, which so share a build, and its operands."""
    arrays = [operands(name, dtype) for name in names]
    ends = itertools.pairwise(itertools.accumulate(map(len, arrays), initial=0))
    calls = [*zip(map(function_of, names), ends, strict=True)]
    return (lambda *x: [call(*x[a:b]) for call, (a, b) in calls]), [*itertools.chain(*arrays)]


def assert_close(found: Any, expected: Any, tolerance: float, note: str = "") -> None:
    for at, (x, y) in enumerate(zip(leaves(found), leaves(expected), strict=True)):
        if x is None or y is None:
            assert not any(each is not None and each.any() for each in (x, y)), f"{note} {at}"
        else:
            least = 2e-5 if y.dtype == np.float32 else 0
            scale = (
                max(tolerance, least)
                / tolerance
                * max(1, np.abs(y[np.isfinite(y)] * 1).max(initial=0))
            )
            np.testing.assert_allclose(
                x, y, 0, tolerance * scale, True, f"{note} {at}", strict=True
            )
