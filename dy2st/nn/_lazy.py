"""Initialisers that wait until their parameter is read."""

from __future__ import annotations

import threading
from collections.abc import Callable

from dy2st.autograd import no_grad
from dy2st.tensor import Tensor
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.custom import deferred
from dy2st.tensor.engine.eager import WaitingCast
from dy2st.tensor.functions.memory import is_borrowed
from dy2st.tensor.functions.random import drawn_for
from dy2st_core.ir import Array, Deferred, context
from dy2st_core.ir.dtypes import is_float
from dy2st_core.runtime.cuda import devices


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
    with no_grad(), uncast(), drawn_for(layout):
        if _guards.depth or layout is not None:
            parameter._assign(deferred(make, layout))
        else:
            parameter._assign(make()._read())


def install(parameter: Tensor, stored: Tensor) -> None:
    """Give `parameter` the values of `stored`, in its own dtype.

    One that is still waiting goes on doing so, unless the cast narrows. By the time that it is
    read, the state dict is gone as a rule, so each value is freed as its cast comes.
    """
    old, new = parameter._peek(), stored._peek()
    waits = isinstance(old, Deferred) and context.builder is None and not devices.in_use
    is_plain = old.layout is None and new.layout is None and is_float(new.dtype)
    widens = (
        is_float(old.dtype) and new.dtype != old.dtype and stored.itemsize <= parameter.itemsize
    )
    if waits and is_plain and widens and isinstance(new, Array) and not is_borrowed(stored):
        parameter._assign(WaitingCast(new.untracked(), old.dtype))
    else:
        parameter.set_value(stored.astype(old.dtype))


def transform(parameter: Tensor, change: Callable[[Tensor], Tensor]) -> None:
    """Replace the value of `parameter` by `change` of it, without running a waiting initialiser."""
    value = parameter._peek()
    with no_grad(), uncast():
        if isinstance(value, Deferred):
            waiting = Tensor._wrap(Deferred(value.program))
            parameter._assign(deferred(lambda: change(waiting), value.layout))
        else:
            parameter._assign(change(parameter)._read())
