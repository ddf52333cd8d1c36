"""Initialisers that wait until their parameter is read."""

from __future__ import annotations

import threading
from collections.abc import Callable

from dy2st.autograd import no_grad
from dy2st.tensor import Tensor
from dy2st.tensor.engine.custom import deferred
from dy2st.tensor.functions.random import drawn_for
from dy2st_core.ir import Deferred


class _Guards(threading.local):
    depth = 0


_guards = _Guards()


class LazyGuard:
    """Parameters made within `with LazyGuard():` take no memory until something reads them.

    They then get the values that they would have had without it. Shard them before that, and each
    rank makes only its own blocks.
    """

    def __enter__(self) -> None:
        _guards.depth += 1

    def __exit__(self, *exception: object) -> None:
        _guards.depth -= 1


def initialise(parameter: Tensor, make: Callable[[], Tensor]) -> None:
    """Give `parameter` the value `make()`: now, or under a `LazyGuard` when it is first read."""
    layout = parameter._layout
    with no_grad(), drawn_for(layout):
        if _guards.depth or layout is not None:
            parameter._assign(deferred(make, layout))
        else:
            parameter._assign(make()._read())


def transform(parameter: Tensor, change: Callable[[Tensor], Tensor]) -> None:
    """Replace the value of `parameter` by `change` of it, without running a waiting initialiser."""
    value = parameter._peek()
    with no_grad():
        if isinstance(value, Deferred):
            waiting = Tensor._wrap(Deferred(value.program))
            parameter._assign(deferred(lambda: change(waiting), value.layout))
        else:
            parameter._assign(change(parameter)._read())
