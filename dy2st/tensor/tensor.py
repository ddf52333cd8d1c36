"""The Tensor that users hold, and `apply`, through which every op on one goes."""

from __future__ import annotations

from typing import Any

from dy2st.tensor import gradients, sharded
from dy2st.tensor.handle import Handle
from dy2st.tensor.number import Number
from dy2st_core.ir import Array, DType, Primitive, StagingError, Value, bind
from dy2st_core.ops.shapes import sizes_of


class Tensor(Handle):
    """A mutable handle on an immutable value: computed, staged or sharded alike."""

    @property
    def shape(self) -> list[Any]:
        """Ints; while staging, a Number for each dimension that only the run knows."""
        value = self._peek()
        if None not in value.shape:
            return list(value.shape)
        return [Number(size) if isinstance(size, Value) else size for size in sizes_of(value)]

    @property
    def dtype(self) -> DType:
        return self._peek().dtype

    @property
    def stop_gradient(self) -> bool:
        return not self._peek().requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._set_requires_grad(not stop)

    @property
    def grad(self) -> Any:
        return gradients.read_grad(self, Tensor._wrap)

    def _array(self, purpose: str) -> Any:
        """The global value, for Python to look at. Not to be written to."""
        value = self._read()
        if not isinstance(value, Array):
            raise StagingError(
                f"{purpose} needs this tensor's values, which are not known while staging.",
                "Use tensor ops, or do this outside the compiled function.",
            )
        return sharded.global_array(value)


def apply(primitive: Primitive, /, *operands: Handle, **attrs: Any) -> Tensor:
    """Run or stage a primitive that has one output."""
    return Tensor._wrap(bind(primitive, *[operand._read() for operand in operands], **attrs))
