"""Gradients that compute the values of a `Segment` again, rather than keep them since forward.

    Before:  h = tanh(x); y = h * w;  ...;  dw = dy * h
    After:   h = tanh(x); y = h * w;  ...;  h2 = tanh(barrier(x)); dw = dy * h2

The reverse walk still visits the ops that forward staged, with their hooks and their users outside
the segment. It only applies each VJP to a *twin* of the op. The user's code does not run again, so
random draws, casts and writes to state are those of forward. Twins that no VJP reads are dead code.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from dy2st_core.ir import (
    PREDICATE,
    SIZE,
    Block,
    Builder,
    ListType,
    Op,
    Purity,
    Segment,
    Variable,
    append_op,
    append_param,
    constant_of,
)
from dy2st_core.ops.elementwise import random_bits
from dy2st_core.ops.markers import barrier
from dy2st_core.ops.search import nonzero


def ops_since(block: Block, serial: int) -> list[Op]:
    """The ops at the end of a block that were made after the one with this serial."""
    start = len(block.ops)
    while start and block.ops[start - 1].serial > serial:
        start -= 1
    return block.ops[start:]


def enclose(ops: Sequence[Op], segment: Segment) -> None:
    """Add ops to a segment, which lies around those that they are in already."""
    segment.ops += ops
    for op in ops:
        op.segments = (segment, *op.segments)


class Twins:
    """The twins of one reverse walk. A segment's are staged when the walk first needs one."""

    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._twins: dict[Op, Op] = {}

    def of(self, op: Op) -> Op:
        """What to differentiate in place of `op`. A segment within another is repeated twice."""
        while op.segments:
            if op not in self._twins:
                self._twins.update(_Repeat(self._builder).segment(op.segments[0]))
            op = self._twins[op]
        return op


class _Repeat:
    def __init__(self, builder: Builder) -> None:
        self._builder = builder
        self._values: dict[Variable, Variable] = {}
        self._segments: defaultdict[Segment, Segment] = defaultdict(Segment)

    def segment(self, segment: Segment) -> dict[Op, Op]:
        twins = {}
        for op in filter(_is_repeated, segment.ops):
            inputs = [*map(self._operand, op.inputs)]
            if op.primitive is random_bits and op.outputs[0].shape:
                inputs[0] = self._behind_barrier(inputs[0])  # A key is no size.
            twins[op] = twin = self._op(self._builder.block, op, inputs, op.segments[1:])
            pairs = zip(op.outputs, twin.outputs, strict=True)
            self._values.update(pair for pair in pairs if not _is_decision(pair[0]))
        return twins

    def _operand(self, variable: Variable) -> Variable:
        if variable not in self._values:
            value = self._builder.lift(variable)
            # Passes reason about what these hold, and they are too small to matter.
            is_plain = value.type in (SIZE, PREDICATE) or constant_of(value) is not None
            if not is_plain and not isinstance(value.type, ListType):
                value = self._behind_barrier(value)
            self._values[variable] = value
        return self._values[variable]

    def _behind_barrier(self, value: Variable) -> Variable:
        block, location = self._builder.block, self._builder.location
        (output,) = append_op(block, barrier, [value], {}, location=location).outputs
        output.layout = value.layout
        return output

    def _op(self, block: Block, op: Op, inputs: list[Variable], segments: Sequence[Segment]) -> Op:
        blocks, types = [*map(self._block, op.blocks)], [output.type for output in op.outputs]
        twin = append_op(block, op.primitive, inputs, op.attrs, blocks, op.location, types)
        for output, original in zip(twin.outputs, op.outputs, strict=True):
            output.layout = original.layout
        for inner in reversed(segments):
            enclose([twin], self._segments[inner])
        return twin

    def _block(self, block: Block) -> Block:
        """A copy with the same history, since its gradient will add residuals to it."""
        copy = Block()
        values = {p: append_param(copy, p.type, p.layout, p.label) for p in block.params}
        for op in filter(_is_repeated, block.ops):
            twin = self._op(copy, op, [values[value] for value in op.inputs], op.segments)
            twin.hooks, twin.released, twin.call = op.hooks, op.released, op.call
            values.update(zip(op.outputs, twin.outputs, strict=True))
        for original, value in values.items():
            value.requires_grad, value.sink = original.requires_grad, original.sink
            value.op = original.op and value.producer
        copy.results = [values[result] for result in block.results]
        # For a GradBuilder: a hook or a PyLayer may hold on to variables of the first block.
        earlier = self._builder.memo.get(block, {})
        self._builder.memo[copy] = values | {v: values[twin] for v, twin in earlier.items()}
        return copy


def _is_repeated(op: Op) -> bool:
    return op.primitive.purity is not Purity.EFFECT


def _is_decision(variable: Variable) -> bool:
    """Whether it chooses an arm or a size. Other rounding must not make a twin choose otherwise."""
    op = variable.producer
    return variable.type == PREDICATE or (op is not None and op.primitive is nonzero)
