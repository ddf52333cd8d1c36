"""Appends ops to a block, and keeps the block closed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dy2st_core.ir.context import Watcher, context
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ir.location import Location, StagingError, user_location
from dy2st_core.ir.primitive import REGISTRY, Primitive
from dy2st_core.ir.program import Block, Op
from dy2st_core.ir.types import Type
from dy2st_core.ir.values import Array, Deferred, Value, Variable, literal

if TYPE_CHECKING:
    from dy2st_core.ir.layout import Layout


def result_types(
    primitive: Primitive, types: Sequence[Type], attrs: dict[str, Any], blocks: Sequence[Block] = ()
) -> Sequence[Type]:
    if blocks:
        attrs = {**attrs, "blocks": blocks}
    inferred: Any = primitive.infer(*types, **attrs)
    return inferred if primitive.multiple else (inferred,)


def append_op(
    block: Block,
    primitive: Primitive,
    inputs: Sequence[Variable],
    attrs: dict[str, Any],
    blocks: Sequence[Block] = (),
    location: Location | None = None,
    types: Sequence[Type] | None = None,
) -> Op:
    """Add an op whose inputs are already variables of `block`. Its `types` may be known."""
    if types is None:
        types = result_types(primitive, [value.type for value in inputs], attrs, blocks)
    op: Op = Op(primitive, list(inputs), [*map(Variable, types)], attrs, blocks, location)
    for index, output in enumerate(op.outputs):
        output.block, output.producer, output.index = block, op, index
    block.ops.append(op)
    return op


def append_param(
    block: Block, type: Type, layout: Layout | None = None, label: str | None = None
) -> Variable:
    param = Variable(type, layout, label)
    param.block = block
    block.params.append(param)
    return param


def constant_of(value: Value) -> np.ndarray[Any, Any] | None:
    """The data of a value that is known while staging."""
    if isinstance(value, Array) and value.layout is None:
        on_gpu = hasattr(value.data, "get")
        return value.data.get() if on_gpu else value.data  # type: ignore[no-any-return]
    if (
        isinstance(value, Variable)
        and value.producer
        and value.producer.primitive is REGISTRY["constant"]
    ):
        return value.producer.attrs["value"]  # type: ignore[no-any-return]
    return None


class Builder:
    """Within `with builder:`, `bind` stages into `builder.block`.

    A variable of an enclosing block is captured: it becomes a param, listed in `captures`.
    """

    runs_on_numpy = False  # its block is only for eager mode

    def __init__(
        self,
        parent: Builder | None = None,
        propagate: Callable[[Op], None] | None = None,
        block: Block | None = None,
    ) -> None:
        self.block = block or Block()
        self.propagate: Callable[[Op], None] | None = parent.propagate if parent else propagate
        self.watcher: Watcher | None = parent.watcher if parent else None
        self.visible: set[Block | None] = {self.block, *(parent.visible if parent else ())}
        self.captures: dict[Variable, Variable] = {}
        # Set while ops are staged on behalf of an earlier one, as in backward.
        self.location: Location | None = parent.location if parent else None
        # How many ops this builder and its relatives have staged; a list, so that they share it.
        self.emitted: list[int] = parent.emitted if parent else [0]
        # What they have worked out and may need again, such as the body for a call's signature.
        self.memo: dict[Any, Any] = parent.memo if parent else {}
        self._lifted: dict[Any, Variable] = {}
        self._outer: list[Builder | None] = []

    def __enter__(self) -> Self:
        self._outer.append(context.builder)
        context.builder = self
        return self

    def __exit__(self, *exception: object) -> None:
        context.builder = self._outer.pop()

    def param(
        self,
        type: Type,
        layout: Layout | None = None,
        requires_grad: bool = False,
        label: str | None = None,
    ) -> Variable:
        param = append_param(self.block, type, layout, label)
        param.requires_grad = requires_grad
        return param

    def lift(self, value: Value) -> Variable:
        """The variable of this block that holds `value`."""
        if isinstance(value, Variable) and value.block is self.block:
            return value
        key: Any = value
        if isinstance(value, Array) and not value.type.shape:
            key = (value.type.dtype, value.data.tobytes())
        if key not in self._lifted:
            self._lifted[key] = self._bring_in(value)
        return self._lifted[key]

    def emit(
        self,
        primitive: Primitive,
        operands: Sequence[Value],
        attrs: dict[str, Any],
        blocks: Sequence[Block] = (),
    ) -> Sequence[Variable]:
        inputs = [self.lift(operand) for operand in operands]
        location = self.location or user_location()
        op = append_op(self.block, primitive, inputs, attrs, blocks, location)
        self.emitted[0] += 1
        if not blocks and self.propagate:
            if "layout" in attrs or any(value.layout for value in inputs):
                self.propagate(op)
        if context.grad_enabled and primitive.vjp and any(v.requires_grad for v in inputs):
            for output in op.outputs:
                if is_differentiable(output.dtype):
                    output.requires_grad, output.op = True, op
        if self.watcher is not None:
            self.watcher.saw(op)
        return op.outputs

    def inline(self, block: Block, operands: Sequence[Value]) -> list[Variable]:
        """Add the ops of a closed block, and return its results. Blocks within it are shared."""

        def repeat(op: Op, inputs: list[Variable]) -> Sequence[Variable]:
            outer, self.location = self.location, self.location or op.location
            outputs = self.emit(op.primitive, inputs, op.attrs, op.blocks)
            self.location = outer
            for output, original in zip(outputs, op.outputs, strict=True):
                output.layout = output.layout or original.layout
            return outputs

        return block.evaluate(map(self.lift, operands), repeat)

    def close(self, results: Sequence[Value]) -> Block:
        """Set the block's results. From here on, its params stand for themselves."""
        self.block.results = [self.lift(result) for result in results]
        for param in self.block.params:
            param.source = None
        return self.block

    def capture(self, variable: Variable) -> Variable:
        param = self.param(variable.type, variable.layout, variable.requires_grad, variable.label)
        param.source = variable
        self.captures[variable] = param
        return param

    def _bring_in(self, value: Value) -> Variable:
        if isinstance(value, Variable) and value.block not in self.visible:
            raise escaped(value)
        data = None if value.requires_grad else constant_of(value)
        if data is not None:
            return self.emit(REGISTRY["constant"], (), {"value": data})[0]
        if isinstance(value, Variable):
            return self.capture(value)
        if isinstance(value, Array):
            raise StagingError(
                "A tensor from outside the compiled function was used behind its back.",
                "Pass it as an argument.",
            )
        if isinstance(value, Deferred):
            (made,) = self.inline(value.program.block, ())
        else:
            zero = literal(0, value.dtype)
            made = self.emit(REGISTRY["expand"], (zero,), {"shape": value.shape})[0]
        if value.layout is None:
            return made
        return self.emit(REGISTRY["reshard"], (made,), {"layout": value.layout})[0]


def escaped(variable: Variable) -> StagingError:
    made = variable.producer.location if variable.producer else None
    origin = f" at {made}" if made else ""
    return StagingError(
        f"A value staged{origin} is used outside the branch, loop or compiled call that made it.",
        "It left through an object that the compiler cannot follow. "
        "Return it, or keep it in a variable, an attribute, a list or a dict.",
    )
