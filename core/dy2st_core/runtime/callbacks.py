"""Serves a callback: an op for which there is no generated code, on the CPU or on a GPU."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.codegen.loops.nests import Home
from dy2st_core.codegen.loops.steps import Callback, View
from dy2st_core.ir import ListType, Op, Purity, locate, show_shape
from dy2st_core.ir.extents import Atom, Extent, atoms_of
from dy2st_core.ir.types import VACANT
from dy2st_core.runtime.calls import AllocationError
from dy2st_core.runtime.interpreter import Kernels, run_op
from dy2st_core.runtime.straight_line import numpy_kernel


class _Prepared(NamedTuple):
    """What is the same each time that a callback comes. A growing loop makes many a trip."""

    inputs: Sequence[View | int]  # in planned memory, or the slot of an object
    outputs: Sequence[View | int]
    borrowed: Sequence[int]  # the inputs that are tensors in memory which later steps may write
    keeps_inputs: bool
    kernel: Callable[..., Any] | None  # of an op with one result, which needs no interpreter


class CallbackServer(ABC):
    """The part of a frame that runs ops in Python. A subclass knows the planned memory.

    `objects` are the values that have no place in it, such as tensors of a run-time shape.
    """

    def __init__(self, object_slots: int, xp: Any = np, kernels: Kernels = None) -> None:
        self.objects: list[Any] = [None] * object_slots
        self._xp, self._kernels = xp, kernels
        self._plans: dict[Callback, _Prepared] = {}

    @abstractmethod
    def _read(self, view: View) -> Any:
        """A value in planned memory. A tensor is not copied."""

    @abstractmethod
    def _write(self, view: View, value: Any) -> None:
        """Copy a value into planned memory."""

    @abstractmethod
    def _value(self, atom: Atom) -> int:
        """What a symbol, or a formula of sizes, now stands for."""

    @abstractmethod
    def set_size(self, symbol: Atom, value: int) -> None: ...

    def _evaluated(self, item: Any) -> Any:
        """With numbers for the symbolic sizes, also within tuples."""
        if isinstance(item, Extent):
            return (
                0 if item is VACANT else item.coefficient * math.prod(map(self._value, item.atoms))
            )
        if not isinstance(item, tuple):
            return item
        return getattr(item, "_make", tuple)(map(self._evaluated, item))

    def _with_numbers(self, op: Op) -> Op:
        op = copy.copy(op)
        op.attrs = {name: self._evaluated(value) for name, value in op.attrs.items()}
        return op

    def _call_back(self, callback: Callback) -> None:
        try:
            sources, targets, borrowed, keeps_inputs, kernel = self._plans[callback]
        except KeyError:
            self._plans[callback] = plan = self._plan(callback)
            sources, targets, borrowed, keeps_inputs, kernel = plan
        op, objects = callback.op, self.objects
        if kernel is None and op is not None and _has_sizes(op):
            op = self._with_numbers(op)
        inputs = [objects[x] if isinstance(x, int) else self._read(x) for x in sources]
        if keeps_inputs:
            for index in borrowed:
                inputs[index] = inputs[index].copy()
        outputs: Sequence[Any] = ()
        if op is None:
            outputs = inputs
        elif kernel is not None:
            try:
                outputs = (np.asarray(kernel(*inputs)),)
            except Exception as error:
                raise locate(error, op.location)  # noqa: B904 - it is the same error
        elif callback.takes_outputs and self._kernels is None:
            assert op.primitive.kernel is not None
            op.primitive.kernel(np, *inputs, **op.attrs, out=[*map(self._read, callback.outputs)])
        else:
            outputs = run_op(op, inputs, self._kernels)
        for view, value in zip(callback.outputs, outputs, strict=True) if callback.defines else ():
            shape = () if isinstance(view.type, ListType) else value.shape
            for size, found in zip(view.type.shape, shape, strict=False):
                if isinstance(size, Extent) and size.atoms[0] in callback.defines:
                    self.set_size(size.atoms[0], found)
        for target, value in zip(targets, outputs, strict=False):
            if isinstance(target, int):
                for index in () if keeps_inputs else borrowed:
                    if self._xp.may_share_memory(inputs[index], value):
                        value = value.copy()
                objects[target] = value
            elif isinstance(target.type, ListType):
                self._write(target, value)
            elif value.shape == (shape := self._evaluated(target.type.shape)):
                self._write(target, value)
            else:  # a size that was known only at run time is not the one that it had to match
                found, needed = show_shape(value.shape), show_shape(shape)
                problem = ValueError(f"the result has shape {found} where {needed} is needed")
                raise locate(problem, op.location if op else None)
        for slot in callback.released:
            objects[slot] = None

    def _plan(self, callback: Callback) -> _Prepared:
        op, kernel = callback.op, None
        gives_list = any(isinstance(view.type, ListType) for view in callback.outputs)
        is_effect = op is not None and op.primitive.purity is Purity.EFFECT
        if op is not None and self._kernels is None:
            if not (
                op.blocks or op.primitive.multiple or is_effect or gives_list or _has_sizes(op)
            ):
                kernel = numpy_kernel(op.primitive, op.attrs)
        return _Prepared(
            [*map(_place, callback.inputs)],
            [*map(_place, callback.outputs)],
            [index for index, view in enumerate(callback.inputs) if _is_borrowed(view)],
            # A list, a print or an error may hold on to them; a collective does not.
            gives_list or (is_effect and callback.may_fail),
            kernel,
        )


def no_memory(wanted: int) -> MemoryError:
    amount = f"{wanted} bytes" if wanted >= 0 else "more bytes than an int64 can count"
    return AllocationError(f"Unable to allocate {amount} for a tensor of a compiled function.")


def _has_sizes(op: Op) -> bool:
    return any(atoms_of(op.attrs.values()))


def _place(view: View) -> View | int:
    return view.buffer.place if view.buffer.home is Home.OBJECT else view


def _is_borrowed(view: View) -> bool:
    return view.buffer.home is not Home.OBJECT and not isinstance(view.type, ListType)
