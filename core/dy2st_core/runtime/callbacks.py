"""Serves a callback: an op for which there is no generated code, on the CPU or on a GPU."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from dy2st_core.codegen.loops.steps import Callback, View
from dy2st_core.ir import ListType, Op, Purity, locate, show_shape
from dy2st_core.ir.extents import Atom, Extent, atoms_of
from dy2st_core.ir.types import VACANT
from dy2st_core.runtime.calls import AllocationError
from dy2st_core.runtime.interpreter import Kernels, run_op
from dy2st_core.runtime.straight_line import numpy_kernel


class _Prepared(NamedTuple):
    """What is the same each time that a callback comes."""

    copied: Sequence[int]  # the inputs that must outlast the memory which later steps write
    kernel: Callable[..., Any] | None  # of an op with one result, which needs no interpreter


class CallbackServer(ABC):
    """The part of a frame that runs ops in Python. A subclass knows where values lie."""

    def __init__(self, kernels: Kernels = None) -> None:
        self._kernels = kernels
        self._plans: dict[Callback, _Prepared] = {}

    @abstractmethod
    def _read(self, view: View) -> Any:
        """A tensor is not copied."""

    @abstractmethod
    def _write(self, view: View, value: Any) -> None:
        """A tensor is copied."""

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
            copied, kernel = self._plans[callback]
        except KeyError:
            copied, kernel = self._plans[callback] = self._plan(callback)
        op = callback.op
        if kernel is None and op is not None and _has_sizes(op):
            op = self._with_numbers(op)
        inputs = [*map(self._read, callback.inputs)]
        for index in copied:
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
        for target, value in zip(callback.outputs, outputs, strict=False):
            if isinstance(target.type, ListType):
                self._write(target, value)
            elif value.shape == (shape := self._evaluated(target.type.shape)):
                self._write(target, value)
            else:  # a size that was known only at run time is not the one that it had to match
                found, needed = show_shape(value.shape), show_shape(shape)
                problem = ValueError(f"the result has shape {found} where {needed} is needed")
                raise locate(problem, op.location if op else None)

    def _plan(self, callback: Callback) -> _Prepared:
        op, kernel = callback.op, None
        gives_list = any(isinstance(view.type, ListType) for view in callback.outputs)
        is_effect = op is not None and op.primitive.purity is Purity.EFFECT
        if op is not None and self._kernels is None:
            if not (
                op.blocks or op.primitive.multiple or is_effect or gives_list or _has_sizes(op)
            ):
                kernel = numpy_kernel(op.primitive, [x.type for x in op.inputs], op.attrs)
        # A list, a print or an error may hold on to its inputs; a collective does not.
        keeps_inputs = gives_list or (is_effect and callback.may_fail)
        tensors = [i for i, v in enumerate(callback.inputs) if not isinstance(v.type, ListType)]
        return _Prepared(tensors if keeps_inputs else (), kernel)


def no_memory(wanted: int) -> MemoryError:
    amount = f"{wanted} bytes" if wanted >= 0 else "more bytes than an int64 can count"
    return AllocationError(f"Unable to allocate {amount} for a tensor of a compiled function.")


def _has_sizes(op: Op) -> bool:
    return any(atoms_of(op.attrs.values()))
