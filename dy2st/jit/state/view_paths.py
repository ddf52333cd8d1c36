"""How a view was taken while staging, in a form that can be followed again after each run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from dy2st.tensor.engine.handle import Handle, ViewOrigin
from dy2st.tensor.engine.views import Chain, Link
from dy2st_core.ir import SIZE, Block, Builder, Value, Variable, bind_all, context
from dy2st_core.ir.dtypes import INT64


def root_of(tensor: Handle) -> Handle:
    """The tensor that owns the memory; or the view from outside, which stands for itself."""
    while tensor._view is not None and tensor._follows_base():
        tensor = tensor._view.base
    return tensor


@dataclass
class _Replayed:
    """A step that reads staged values: its ops, and where among the indices those are."""

    block: Block
    positions: list[int]

    def __call__(self, indices: Sequence[Value], *operands: Value) -> Value:
        given = (*operands, *(indices[position] for position in self.positions))
        return self.block.evaluate(given, lambda op, xs: bind_all(op.primitive, *xs, **op.attrs))[0]


class _FromScalars(Builder):
    """Computes an array of positions again, so that only the bounds that gave it are captured."""

    reads_staged = False

    def _bring_in(self, value: Value) -> Variable:
        self.reads_staged |= isinstance(value, Variable)
        return super()._bring_in(value)

    def capture(self, variable: Variable) -> Variable:
        op = variable.producer
        if variable.type == SIZE or op is None or op.blocks or variable.dtype != INT64:
            return super().capture(variable)
        return self.emit(op.primitive, op.inputs, op.attrs)[variable.index]


class ViewPath:
    """From `base` to `view`. `indices` are the staged values that it reads on the way."""

    def __init__(self, view: Handle, base: Handle) -> None:
        self._read: dict[Variable, int] = {}
        self._links: list[tuple[Any, Any, bool]] = []
        self.detached = self.is_watched = False
        self.needs_leaf = False  # it is that of `detach`, which copies any other base
        self.base_type = base._type
        while view is not base:
            assert view._view is not None
            value = view._peek()
            self._links.insert(0, self._link(view._view, value))
            self.detached |= getattr(view, "_detached", False)
            # Taking it again would leave out its hooks.
            self.is_watched |= bool(value.op and value.op.hooks)
            view = view._view.base
        self.indices: tuple[Value, ...] = tuple(self._read)

    def _link(self, view: ViewOrigin, part: Value) -> tuple[Any, Any, bool]:
        take = self._replayed(view.take, view.seen)
        if take is None:
            return view.take, view.put, view.grad_enabled
        return take, self._replayed(view.put, view.seen, part) or view.put, view.grad_enabled

    def _replayed(self, step: Callable[..., Value], *likes: Value) -> _Replayed | None:
        with _FromScalars(context.builder) as builder:
            result = step(*(builder.param(like.type, like.layout) for like in likes))
            block = builder.close([result])
        positions = [self._read.setdefault(index, len(self._read)) for index in builder.captures]
        return _Replayed(block, positions) if builder.reads_staged else None

    def chain(self, indices: Sequence[Value]) -> Chain:
        """The path, given what its `indices` were on one run."""

        def bound(step: Callable[..., Value]) -> Callable[..., Value]:
            return functools.partial(step, indices) if isinstance(step, _Replayed) else step

        return Chain(Link(bound(take), bound(put), enabled) for take, put, enabled in self._links)
