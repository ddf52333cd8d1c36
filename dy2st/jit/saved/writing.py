"""A staged block as JSON, with all that backward needs to be built again."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Sequence
from typing import Any

from dy2st.jit.saved.attributes import write_attribute, write_printing, write_type
from dy2st.jit.state.messages import Printing
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st.tensor.functions.backward import Retain
from dy2st_core.ir import (
    Block,
    Body,
    Builder,
    Op,
    Segment,
    StagingError,
    Variable,
    grad_mode,
    needed_ops,
)
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.effects import host_call
from dy2st_core.ops.layout import align_gradient, first_copy, reshard
from dy2st_core.ops.lists import zeros_like
from dy2st_core.ops.markers import custom
from dy2st_core.ops.shapes import constant

# A VJP may use custom ops itself, without end. Theirs are stored to this depth.
_DEEPEST_VJP = 2


class BlockWriter:
    """`whole_paths` is for a Program that stays in this process, where its source is."""

    def __init__(self, whole_paths: bool) -> None:
        self.bodies: list[Any] = []
        self.constants: dict[str, Any] = {}  # for the weights file
        self._names: dict[tuple[Any, ...], str] = {}
        self._vjp_depth = 0
        self._shortened = str if whole_paths else os.path.basename
        self._bodies: dict[Body | str, int] = {}  # also by their text, since each mode has its own
        self.with_gradients = True

    def write(self, block: Block, params: Sequence[Variable], results: Sequence[Variable]) -> Any:
        """Variables are numbered in order of definition, from 0 in each block."""
        ops: list[Any] = []
        segments: dict[Segment, int] = {}
        unused = itertools.count(len(params))

        def number(op: Op, inputs: list[int]) -> list[int]:
            hooks = [hook for each in (op.hooks or {}).values() for hook in each]
            if self.with_gradients and not all(isinstance(hook, Retain) for hook in hooks):
                raise _unsaveable("A hook on this tensor", op)
            if op.primitive in (reshard, align_gradient, first_copy):
                return inputs[:1]  # A layout never changes a value.
            ops.append(self._op(op, inputs))
            if op.segments and self.with_gradients:
                ops[-1]["segments"] = [segments.setdefault(s, len(segments)) for s in op.segments]
            return [next(unused) for _ in op.outputs]

        needed = Block(params, needed_ops(block.ops, results), results)
        numbers = needed.evaluate(range(len(params)), number)
        return {"params": [write_type(p.type) for p in params], "ops": ops, "results": numbers}

    def _op(self, op: Op, inputs: list[int]) -> Any:
        attrs: dict[str, Any] = {}
        blocks = [self.write(block, block.params, block.results) for block in op.blocks]
        for name, value in op.attrs.items():
            if op.primitive is constant:
                key = value.dtype, value.shape, value.tobytes()
                attrs[name] = self._names.setdefault(key, f"constant#{len(self._names)}")
                self.constants[attrs[name]] = value
            elif op.primitive is custom and name == "vjp":
                blocks = self._vjp(op)
            elif op.primitive is host_call:
                raise _unsaveable(f"`{op.attrs['function'].__name__}`, a call of Python,", op)
            elif isinstance(value, Body):
                attrs[name] = self._body(value)
            elif isinstance(value, Printing):
                attrs[name] = write_printing(value)
            elif name in op.primitive.attributes:
                attrs[name] = write_attribute(op.primitive.attributes[name], value)
            else:
                raise _unsaveable("What differs from rank to rank", op)
        where = op.location and [self._shortened(op.location.file), *op.location[1:]]
        return {
            "op": op.type,
            "inputs": inputs,
            "attrs": attrs,
            "blocks": blocks,
            "grad": self.with_gradients and any(output.op is not None for output in op.outputs),
            "at": where,
        }

    def _body(self, body: Body) -> int:
        if body not in self._bodies:
            block = self.write(body.block, body.block.params, body.block.results)
            stored = {"name": body.name, "in_place": body.in_place, "block": block}
            self._bodies[body] = self._bodies.setdefault(json.dumps(stored), len(self.bodies))
            self.bodies += [stored] * (self._bodies[body] == len(self.bodies))
        return self._bodies[body]

    def _vjp(self, op: Op) -> list[Any]:
        """A block from (grads, results, other operands) to the gradients of the other operands."""
        is_tracked = self.with_gradients and any(output.op for output in op.outputs)
        if self._vjp_depth >= _DEEPEST_VJP or not is_tracked:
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


def _unsaveable(what: str, op: Op) -> StagingError:
    return StagingError(
        f"{what} cannot be stored in a saved Program.",
        "Take it out of the code that is saved.",
        op.location,
    )
