"""Folding, algebra, common subexpressions and hoisting, in one walk: each feeds the others.

Before:  while(...):  x = x * (w * 1) + exp(w) / 2 + exp(w)
After:   e = exp(w); h = e * 0.5; while(...):  x = x * w + h + e

Calls are inlined, so that all this and fusion reach across them. A body that has little to gain
from that, such as a parameter's update, stays a call if it recurs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Sequence
from typing import Any

from dy2st_core.ir import Block, Body, Op, Primitive, Program, Purity, Type, Variable, constant_of
from dy2st_core.ops.elementwise import bitwise_not
from dy2st_core.ops.markers import barrier, undefined
from dy2st_core.ops.shapes import constant
from dy2st_core.passes import algebra
from dy2st_core.passes.dce import remove_dead_code
from dy2st_core.passes.folding import MAX_FOLDED_ELEMENTS, fold
from dy2st_core.passes.rewrite import OpenBlock, Rewriter, made_by

FEWEST_SHARED_CALLS = 4


def simplify(program: Program) -> Program:
    """An equal Program that does less."""
    types = [param.type for param in program.block.params]
    uses = Counter(op.body for op in program.all_ops() if op.body and op.body.stays)
    shared = {body for body, count in uses.items() if count >= FEWEST_SHARED_CALLS}
    return remove_dead_code(Simplifier(shared).program(program, types))


class Simplifier(Rewriter):
    def __init__(self, shared: Container[Body]) -> None:
        super().__init__()
        self._shared = shared

    def call(self, op: Op, body: Body, inputs: Sequence[Variable]) -> Sequence[Variable]:
        if body not in self._shared:
            return self.block(body.block, inputs)
        simpler = body.derive(
            simplify, lambda: body.with_block(simplify(Program(body.block)).block)
        )
        types = [output.type for output in op.outputs]
        return self.emit(op.primitive, inputs, {"body": simpler}, types)

    def emit(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Variable]:
        if (folded := fold(self, primitive, inputs, attrs, types)) is not None:
            return folded
        if primitive.purity is Purity.EFFECT or primitive is barrier:
            return super().emit(primitive, inputs, attrs, types)
        key = key_of(primitive, inputs, attrs)
        if (known := self._lookup(key)) is not None:
            return known
        # On run-time shapes even a pure op may fail, so it stays as and where it is.
        is_static = all(t.is_static for t in types) and all(v.type.is_static for v in inputs)
        if is_static and len(types) == 1:
            if (simpler := algebra.rewrite(self, primitive, inputs, attrs, types[0])) is not None:
                return [simpler]
        home = self.scope
        if home.parent and primitive.purity is Purity.PURE and (is_static or not inputs):
            home = self.outermost(primitive, inputs, attrs, types)
        outputs = home.append(primitive, inputs, attrs, types, self.location).outputs
        if key is not None:
            home.known[key] = outputs
        return outputs

    def _lookup(self, key: Hashable) -> Sequence[Variable] | None:
        scope: OpenBlock | None = self.scope
        while scope is not None and key not in scope.known:
            scope = scope.parent
        if scope is None:
            return None
        return [self.scope.facts.get(variable, variable) for variable in scope.known[key]]

    def outermost(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> OpenBlock:
        """Where an op goes: out of every loop that does not change its inputs."""
        blocks, leave_arms = {variable.block for variable in inputs}, primitive.is_free
        scope = self.scope
        while scope.parent and scope.block not in blocks and (scope.is_loop or leave_arms):
            scope = scope.parent
        return scope

    def enter_arm(self, predicate: Variable, holds: bool) -> None:
        facts = self.scope.facts
        facts.update(self.scope.parent.facts if self.scope.parent else {})
        facts[predicate] = self.constant(holds)
        if negation := made_by(predicate, bitwise_not):
            facts[negation.inputs[0]] = self.constant(not holds)

    def without_branching(
        self, predicate: Variable, first: Variable, second: Variable
    ) -> Variable | None:
        for value, other in ((first, second), (second, first)):
            if (value is other or made_by(other, undefined)) and self._is_visible(value.block):
                return value
        bits = [constant_of(side) for side in (first, second)]
        if first.type == predicate.type and bits[0] is not None and bits[1] is not None:
            return predicate if bits[0] else self.make(bitwise_not, predicate)
        return None

    def _is_visible(self, block: Block | None) -> bool:
        scope: OpenBlock | None = self.scope
        while scope is not None and scope.block is not block:
            scope = scope.parent
        return scope is not None

    def redundant_carries(
        self, starts: Sequence[Variable], params: Sequence[Variable], ends: Sequence[Variable]
    ) -> dict[int, int | None]:
        found: dict[int, int | None] = {}
        histories: dict[Hashable, int] = {}
        for index, (start, param, end) in enumerate(zip(starts, params, ends, strict=True)):
            if param is start or param in params[:index]:
                continue  # found in an earlier round
            if end is param or end is start:
                found[index] = None
            elif (other := histories.setdefault((start, _step(param, end)), index)) != index:
                found[index] = other
        return found


def _step(param: Variable, end: Variable) -> Hashable:
    """How a carry's next value follows from its own: equal steps from one start stay equal."""
    op = end.producer
    if op is None or op.blocks or op.primitive.purity is Purity.EFFECT or param not in op.inputs:
        return end
    key = key_of(op.primitive, [None if v is param else v for v in op.inputs], op.attrs)
    return end if key is None else (key, end.index)


def key_of(primitive: Primitive, inputs: Sequence[Any], attrs: dict[str, Any]) -> Hashable:
    """Equal for ops that give equal results; None if that cannot be told."""
    if primitive is constant:
        data = attrs["value"]
        content = data.tobytes() if data.size <= MAX_FOLDED_ELEMENTS else id(data)
        return data.dtype, data.shape, content
    key = (primitive, *inputs, *attrs.items())
    try:
        hash(key)
    except TypeError:
        return None
    return key
