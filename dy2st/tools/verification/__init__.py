"""`verify`: run a call eagerly and compiled, and compare all that it does."""

from __future__ import annotations

import copy
import functools
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dy2st.jit.cache.tracing import parameter_names
from dy2st.jit.function import StaticFunction, Switch, as_argument
from dy2st.jit.state.places import UNSET, Place
from dy2st.nn import Layer
from dy2st.tensor import to_tensor
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.gradients import gradients_of
from dy2st.tensor.engine.handle import Cell
from dy2st.tensor.functions.random import _state as random_state
from dy2st.tools.verification.comparison import Tolerance, compare
from dy2st.tools.verification.snapshots import Parts, Snapshot, frozen, held
from dy2st_core.backward.freed import not_freed
from dy2st_core.ir import Value, Zero
from dy2st_core.ir.dtypes import float_limits, is_differentiable
from dy2st_core.runtime import mpi

_MOST_SHOWN = 12

# By a name, a cell or a place: what to call it, and a frozen value.
_Observed = dict[Any, tuple[str, Any]]


class VerificationError(AssertionError):
    """A compiled call differs from the eager one. `differences` has a line for each thing."""

    def __init__(self, differences: Sequence[str]) -> None:
        super().__init__(differences)
        self.differences = list(differences)

    def __str__(self) -> str:
        hidden = len(self.differences) - _MOST_SHOWN
        lines = self.differences[:_MOST_SHOWN] + [f"and {hidden} more"] * (hidden > 0)
        return "\n  ".join(["The compiled call differs from the eager one:", *lines])


def verify(
    function: Callable[..., Any],
    /,
    *args: Any,
    rtol: float | None = None,
    atol: float | None = None,
    **kwargs: Any,
) -> None:
    """Call a function or a layer eagerly and compiled, from the same state, and put that back.

    Raises `VerificationError` if results, their gradients or changes of state differ. Floats may
    differ by `atol + rtol * (|eager| + the median |eager|)`; the defaults depend on the dtype,
    and also allow for what rounding alone does to the eager call.
    Under MPI, every rank must call it.
    """
    if not callable(function) or isinstance(function, type):
        raise TypeError(f"verify takes a function, a method or a layer, not {function!r}.")
    if not all(limit is None or limit >= 0 for limit in (rtol, atol)):
        raise ValueError(f"rtol and atol must be at least 0, not {rtol} and {atol}.")
    args = tuple(map(as_argument, args))
    kwargs = {name: as_argument(value) for name, value in kwargs.items()}
    target = function.forward if isinstance(function, Layer) else function
    compiled = function
    if not isinstance(target, StaticFunction):
        compiled = target = StaticFunction(function)
    before = _reachable_state(target, function, args, kwargs)

    eager = functools.partial(function, *args, **kwargs)
    expected = _observe(eager, before, compiling=False)
    actual = _observe(lambda: compiled(*args, **kwargs), before, compiling=True)
    differences = _differences(expected, actual, {}, before, (rtol, atol))
    if differences and rtol is None and atol is None:
        nudged = _observe_nudged(eager, before)
        differences = _differences(expected, actual, nudged, before, (rtol, atol))
    if differences:
        raise VerificationError(differences)


def _reachable_state(
    compiled: StaticFunction, function: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Snapshot:
    """Staging finds the globals and the tensors that a call uses, however it gets to them."""
    call = compiled._inspect(args, kwargs)
    inner = compiled._function
    names = parameter_names(inner.forward if isinstance(inner, Layer) else inner)
    names += [f"argument {index}" for index in range(len(names), len(args))]
    roots = [*zip(names, args, strict=False), *kwargs.items(), ("self", function)]
    roots.append(("the random generator", random_state))
    roots += [("", each.__globals__) for each in call.functions]
    named = ((path, thing) for path, thing in call.reached if path)
    roots += [(p, t) for p, t in named if not isinstance(t, (types.ModuleType, types.FunctionType))]
    roots += [("a function", each) for each in call.functions]
    return Snapshot([*roots, *(("a tensor", cell) for cell in call.cells)])


def _observe(call: Callable[[], Any], before: Snapshot, compiling: bool) -> _Observed:
    """The result, its gradients, and the state afterwards, which is then put back."""
    enabled, Switch.enabled = Switch.enabled, compiling
    try:
        result = frozen(call(), before.names)
        own = {"the result": result} | _gradients(result, before)
        found: _Observed = {name: (name, value) for name, value in own.items()}
        found |= {cell: (before.names[id(cell)], held(cell)) for cell in before.cells}
        changes = before.changes().items()
        return found | {place: (name, _content(place, before)) for place, name in changes}
    finally:
        Switch.enabled = enabled
        before.restore()


def _observe_nudged(eager: Callable[[], Any], before: Snapshot) -> _Observed:
    """The eager call on tensors that are off by one rounding, which shows what that can do.

    Adam, for one, turns the noise in a gradient that should be zero into a whole step.
    """
    for cell, value in before.cells.items():
        is_view = getattr(cell, "_view", None) is not None
        if (
            is_differentiable(value.dtype)
            and value.shape
            and not (is_view or isinstance(value, Zero))
        ):
            nudged = copy.copy(materialize(value))
            nudged.data = nudged.data * value.dtype.type(1 + float(float_limits(value.dtype).eps))
            Cell._write(cell, nudged)
    try:
        return _observe(eager, before, compiling=False)
    except Exception:  # the function insists on exact values
        return {}


def _content(place: Place, before: Snapshot) -> Any:
    return frozen(set(place.get()) if isinstance(place.owner, set) else place.get(), before.names)


def _differences(
    expected: _Observed, actual: _Observed, nudged: _Observed, before: Snapshot, given: Tolerance
) -> list[str]:
    """Those that any rank finds, so that all of them raise or none does."""
    found: list[str] = []
    for key, (name, _) in (expected | actual).items():
        untouched = name, _content(key, before) if isinstance(key, Place) else UNSET
        runs = (run.get(key, untouched)[1] for run in (expected, actual, nudged or expected))
        found += compare(name, *runs, tolerance=given)
    return list(dict.fromkeys(line for lines in mpi.share("verify", found) for line in lines))


def _gradients(result: Any, before: Snapshot) -> dict[str, Any]:
    """Of a fixed random weighting of the results. No `.grad` changes, and no history is freed."""
    outputs = [value for value in _values(result) if value.requires_grad]
    alive = not_freed(set(outputs))
    outputs = [value for value in outputs if value in alive]
    inputs = {before.names[id(cell)]: v for cell, v in before.cells.items() if v.requires_grad}
    if not (outputs and inputs):
        return {}
    random = np.random.default_rng(0)
    weights = (random.uniform(0.5, 1.5, [size or 0 for size in v.shape]) for v in outputs)
    seeds = [to_tensor(w, v.dtype)._read() for w, v in zip(weights, outputs, strict=True)]
    found = gradients_of(outputs, seeds, list(inputs.values()), True, False)
    named = zip(inputs, found, strict=True)
    return {f"the gradient of {name}": pair and pair[0] for name, pair in named}


def _values(tree: Any) -> Iterator[Value]:
    if isinstance(tree, Value):
        yield tree
    for part in tree.items.values() if isinstance(tree, Parts) else ():
        yield from _values(part)
