"""Says how what a compiled call gave differs from what the eager one did."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.jit.state.kinds import is_constant
from dy2st.jit.state.places import UNSET
from dy2st.tensor import Tensor
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.size import Size
from dy2st.tools.verification.snapshots import Known, Parts, part_name
from dy2st_core.ir import Value
from dy2st_core.ir.dtypes import float_limits, is_differentiable
from dy2st_core.runtime import mpi

Tolerance = tuple[float | None, float | None]  # relative and absolute; None for the default

# By the bits in a float's fraction. They allow for sums that are taken in another order.
_DEFAULTS = {7: (4e-2, 4e-3), 10: (1e-2, 1e-3), 23: (1e-4, 1e-5), 52: (1e-9, 1e-11)}
_NOISE_MARGIN = 8
_LARGEST_NOISE = 0.03  # a larger effect of rounding is a tie that fell the other way


def compare(
    name: str, eager: Any, compiled: Any, nudged: Any, *, tolerance: Tolerance
) -> Iterator[str]:
    """A line for each difference between frozen values.

    `nudged` is what eager mode gave for inputs that were off by one rounding.
    """
    problem: str | None = None
    if isinstance(eager, Value) and isinstance(compiled, Value):
        problem = _tensors_differ(eager, compiled, nudged, tolerance)
    elif isinstance(eager, Parts) and isinstance(compiled, Parts) and _same_class(eager, compiled):
        runs = (eager, compiled, nudged if isinstance(nudged, Parts) else eager)
        for key in eager.items | compiled.items:
            parts = (run.items.get(key, UNSET) for run in runs)
            yield from compare(part_name(name, key), *parts, tolerance=tolerance)
    elif type(eager) is type(compiled) and isinstance(
        eager, (np.ndarray, np.inexact, float, complex)
    ):
        problem = _arrays_differ(np.asarray(eager), np.asarray(compiled), 0, tolerance)
    elif type(eager) is not type(compiled) or (_has_equality(eager) and eager != compiled):
        problem = _contrast(_shown(eager), _shown(compiled))
    if problem is not None:
        yield f"{name}: {problem}"


def _contrast(eager: object, compiled: object) -> str:
    return f"{eager!s} in eager mode, but {compiled!s} compiled"


def _has_equality(value: Any) -> bool:
    """Other objects, such as functions, are made anew by each call, and only their types count."""
    return is_constant(value) or isinstance(value, (Known, set, bytearray))


def _shown(value: Any) -> str:
    if isinstance(value, Value):
        return f"a {value.type} tensor"
    return "absent" if value is UNSET else repr(value)


def _same_class(eager: Parts, compiled: Parts) -> bool:
    """A shape that a branch merged with a plain list is a plain list."""
    return eager.kind is compiled.kind or (eager.kind, compiled.kind) == (Size, list)


@np.errstate(all="ignore")
def _tensors_differ(eager: Value, compiled: Value, nudged: Any, given: Tolerance) -> str | None:
    if eager.type != compiled.type:
        return _contrast(eager.type, compiled.type)
    if eager.requires_grad != compiled.requires_grad:
        return "stop_gradient is " + _contrast(compiled.requires_grad, eager.requires_grad)
    is_comparable = isinstance(nudged, Value) and nudged.type == eager.type and nudged is not eager
    # Gathering is collective, so nothing that may vary among ranks decides whether it happens.
    first, second = _whole(eager), _whole(compiled)
    third = _whole(nudged) if is_comparable else None
    if first is None or second is None:
        return None
    noise = 0.0
    if third is not None and is_differentiable(first.dtype):
        noise = float(np.nan_to_num(np.abs(third - first)).max(initial=0))
    return _arrays_differ(first, second, noise if noise < _LARGEST_NOISE else 0, given)


def _whole(value: Value) -> NDArray[Any] | None:
    if value.layout is not None and not value.layout.mesh.contains(mpi.rank()):
        return None
    return Tensor._wrap(materialize(value).untracked()).numpy()


@np.errstate(all="ignore")
def _arrays_differ(
    eager: NDArray[Any], compiled: NDArray[Any], noise: float, given: Tolerance
) -> str | None:
    if (eager.dtype, eager.shape) != (compiled.dtype, compiled.shape):
        return _contrast(f"{eager.dtype}{eager.shape}", f"{compiled.dtype}{compiled.shape}")
    wrong = distance = np.asarray(eager != compiled)
    if is_differentiable(eager.dtype) and wrong.any():
        limits = zip(given, _DEFAULTS[min(float_limits(eager.dtype).nmant, 52)], strict=True)
        rtol, atol = (default if limit is None else limit for limit, default in limits)
        # A sum that cancels is as inexact as its terms, for whose size the median stands.
        finite = np.abs(eager[np.isfinite(eager)])
        atol += rtol * (float(np.median(finite)) if finite.size else 0) + _NOISE_MARGIN * noise
        wrong = np.asarray(~np.isclose(compiled, eager, rtol, atol, equal_nan=True))
        distance = np.where(wrong, np.nan_to_num(np.abs(compiled - eager), nan=math.inf), -1)
    if not wrong.any():
        return None
    worst = np.unravel_index(np.argmax(distance), eager.shape)
    values = _contrast(eager[worst], compiled[worst])
    if eager.ndim == 0:
        return values
    return f"{wrong.sum()} of {wrong.size} elements differ; {list(map(int, worst))} is {values}"
