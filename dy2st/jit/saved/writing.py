"""A staged block as JSON, with all that backward needs to be built again."""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from typing import Any

from dy2st.jit.saved.attributes import write_attribute, write_type
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.functions.backward import Retain
from dy2st_core.ir import Block, Builder, Op, Segment, StagingError, Variable, grad_mode, needed_ops
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.effects import check, print_
from dy2st_core.ops.layout import align_gradient, first_copy, reshard
from dy2st_core.ops.lists import zeros_like
from dy2st_core.ops.markers import custom
from dy2st_core.ops.shapes import constant

# A VJP may use custom ops itself, without end. Theirs are stored to this depth.
_DEEPEST_VJP = 2


class BlockWriter:
    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}  # for the weights file
        self._names: dict[tuple[Any, ...], str] = {}
        self._vjp_depth = 0
        self.whole_paths = False

    def write(self, block: Block, params: Sequence[Variable], results: Sequence[Variable]) -> Any:
        """Variables are numbered in order of definition, from 0 in each block.

        A call is written as the ops of its body.
        """
        ops: list[Any] = []
        segments: dict[Segment, int] = {}
        unused = itertools.count(len(params))

        def number(op: Op, inputs: list[int], caller: Op | None = None) -> list[int]:
            hooks = [hook for each in (op.hooks or {}).values() for hook in each]
            if all(isinstance(hook, Retain) for hook in hooks):
                if op.primitive in (reshard, align_gradient, first_copy):
                    return inputs[:1]  # A layout never changes a value.
            if op.body and not hooks:
                return op.body.block.evaluate(inputs, functools.partial(number, caller=op))
            ops.append(self._op(op, inputs))
            if around := (caller or op).segments:
                ops[-1]["segments"] = [segments.setdefault(s, len(segments)) for s in around]
            return [next(unused) for _ in op.outputs]

        needed = Block(params, needed_ops(block.ops, results), results)
        numbers = needed.evaluate(range(len(params)), number)
        return {"params": [write_type(p.type) for p in params], "ops": ops, "results": numbers}

    def _op(self, op: Op, inputs: list[int]) -> Any:
        attrs = {}
        blocks = [self.write(block, block.params, block.results) for block in op.blocks]
        for name, value in op.attrs.items():
            if op.primitive is constant:
                key = value.dtype, value.shape, value.tobytes()
                attrs[name] = self._names.setdefault(key, f"constant#{len(self._names)}")
                self.constants[attrs[name]] = value
            elif op.primitive is custom and name == "vjp":
                blocks = self._vjp(op)
            elif name in op.primitive.attributes and not op.hooks:
                attrs[name] = write_attribute(op.primitive.attributes[name], value)
            else:
                raise _unsaveable(op)
        if op.hooks:
            raise _unsaveable(op)
        shortened = str if self.whole_paths else os.path.basename
        where = op.location and [shortened(op.location.file), *op.location[1:]]
        return {
            "op": op.type,
            "inputs": inputs[:1] if op.primitive is check else inputs,
            "attrs": attrs,
            "blocks": blocks,
            "grad": any(output.op is not None for output in op.outputs),
            "at": where,
        }

    def _vjp(self, op: Op) -> list[Any]:
        """A block from (grads, results, other operands) to the gradients of the other operands."""
        if self._vjp_depth >= _DEEPEST_VJP or all(output.op is None for output in op.outputs):
            return []
        others = op.inputs[op.attrs["count"] :]
        with Builder() as builder, grad_mode(True):
            builder.location = op.location
            grads, results, operands = (
                [builder.param(v.type, None, is_differentiable(v.dtype)) for v in group]
                for group in (op.outputs, op.outputs, others)
            )
            wanted = [value.requires_grad for value in others]
            found = [*op.attrs["vjp"](grads, results, operands, wanted), *[None] * len(others)]
            pairs = zip(found, operands, strict=False)
            block = builder.close([zeros_like(v) if grad is None else grad for grad, v in pairs])
        with replaced((self, "_vjp_depth", self._vjp_depth + 1)):
            return [self.write(block, block.params, block.results)]


def _unsaveable(op: Op) -> StagingError:
    what = "Printing" if op.primitive is print_ else "What differs from rank to rank"
    return StagingError(
        f"{'A hook' if op.hooks else what} cannot be stored in a saved Program.",
        "Take it out of the code that is saved.",
        op.location,
    )
