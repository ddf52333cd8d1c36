"""`while`: run a block for as long as it says to go on.

    carried = while(predicate, *carried, *invariants)

The block's params are `(*carried, *invariants)`, and its results `(predicate, *carried)`.
`while_grad` means the same. It makes the forward op's trips backwards, and pops the values that
the forward op is made to push for it:

    Before:  x = while(...):  x = tanh(x)
    After:   x, saved, trips = while(...):  x = tanh(x); saved = push(saved, x); trips += 1
             g = while_grad(trips > 0, ...):  saved, x = pop(saved); g *= 1 - x * x; trips -= 1
"""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any

from dy2st_core.backward import Cotangent, Gradients, walk
from dy2st_core.backward.cotangent import add_gradients, no_marks
from dy2st_core.backward.residuals import GradBuilder, add_output
from dy2st_core.control.staging import current_builder, record
from dy2st_core.ir import (
    PREDICATE,
    SIZE,
    Attr,
    Block,
    Builder,
    ListType,
    Op,
    Primitive,
    Type,
    Value,
    Variable,
    append_op,
    bind,
    bind_all,
    context,
    fits,
    grad_mode,
    literal,
)
from dy2st_core.ir.dtypes import BOOL, INT64, is_differentiable
from dy2st_core.ops.lists import list_new, list_pop, list_push, zeros_like
from dy2st_core.ops.shapes import constant


def _loop_types(
    predicate: Type, *operands: Type, carried: int, blocks: Sequence[Block]
) -> list[Type]:
    (body,) = blocks
    declared = [param.type for param in body.params]
    given = [predicate, *operands, *(result.type for result in body.results)]
    wanted = [PREDICATE, *declared, PREDICATE, *declared[:carried]]
    if carried > len(declared) or len(given) != len(wanted) or not all(map(fits, given, wanted)):
        raise TypeError("a loop's operands, params and results do not match")
    return declared[:carried]


class LoopBuilder:
    """Collects what a loop carries while its body is staged in `body`."""

    def __init__(self, body: Builder) -> None:
        self.body = body
        self.starts: dict[Variable, Value] = {}  # by param
        self.ends: dict[Variable, Value] = {}

    def carry(self, start: Value, type: Type, requires_grad: bool) -> Variable:
        param = self.body.param(type, start.layout, requires_grad and is_differentiable(type.dtype))
        self.starts[param] = start
        return param

    def emit(
        self, enter: Value, repeat: Value, primitive: Primitive | None = None
    ) -> dict[Variable, Variable]:
        """Add the op to the current block. Returns each carried param's final value."""
        block = self.body.close([repeat, *(self.ends[param] for param in self.starts)])
        block.params = [*self.starts, *self.body.captures.values()]
        operands = [enter, *self.starts.values(), *self.body.captures]
        outputs = current_builder().emit(
            primitive or while_, operands, {"carried": len(self.starts)}, [block]
        )
        for output, param, result in zip(outputs, self.starts, block.results[1:], strict=True):
            output.layout = param.layout or result.layout
            record(output, param.requires_grad)
        return dict(zip(self.starts, outputs, strict=True))


def _saved(op: Op, variable: Variable | None) -> Variable:
    """An output with `variable`'s value on every trip, or for None with the number of trips."""
    op.residuals = op.residuals or {}
    if variable in op.residuals:
        return op.residuals[variable]
    body, outer, count = op.blocks[0], op.outputs[0].block, op.carried
    assert outer is not None
    if variable is None:
        first = append_op(outer, constant, (), {"value": literal(0, INT64).data})
    else:
        first = append_op(outer, list_new, (), {"element": variable.type})
    outer.ops.insert(0, outer.ops.pop())
    param = Variable(first.outputs[0].type)
    param.block = body
    if variable is not None:
        param.layout, param.requires_grad = variable.layout, variable.requires_grad
    builder = Builder(block=body)
    builder.location = op.location
    with builder, grad_mode(True):
        result = builder.lift(param + 1 if variable is None else bind(list_push, param, variable))
    result.layout = param.layout
    body.params.insert(count, param)
    body.results.append(result)
    op.inputs = [op.inputs[0], *op.starts, first.outputs[0], *op.invariants]
    op.attrs = {"carried": count + 1}
    op.residuals[variable] = add_output(op, param)
    return op.residuals[variable]


class _Presence(enum.Enum):
    NEVER = enum.auto()
    ALWAYS = enum.auto()
    SOMETIMES = enum.auto()
    MARKED = enum.auto()  # element by element

    @classmethod
    def of(cls, cotangent: Cotangent | None) -> _Presence:
        if cotangent is None:
            return cls.NEVER
        if cotangent.present is None:
            return cls.ALWAYS
        return cls.MARKED if cotangent.is_marked else cls.SOMETIMES

    def widened(self, other: _Presence) -> _Presence:
        if self is other:
            return self
        return _Presence.MARKED if _Presence.MARKED in (self, other) else _Presence.SOMETIMES

    def of_gradient(self, cotangent: Cotangent | None) -> Value:
        """The bit or the marks that a loop carries for a gradient."""
        if self is _Presence.MARKED:
            return no_marks() if cotangent is None else cotangent.marks()
        return literal(False, BOOL) if cotangent is None else cotangent.bit()


_PRESENCE_TYPES: dict[_Presence, Type] = {
    _Presence.SOMETIMES: PREDICATE,
    _Presence.MARKED: ListType(PREDICATE),
}


class _ReverseLoop:
    """One attempt to stage `while_grad`, on a guess at which carried gradients are present."""

    def __init__(self, op: Op, guess: dict[int, _Presence]) -> None:
        self.op, self.forward, self.guess = op, op.blocks[0], guess
        self.invariants = dict(zip(self.forward.params[op.carried :], op.invariants, strict=True))
        self.body = GradBuilder(self.forward, self._fetch, op)
        self.stacks: dict[Variable, tuple[Variable, Value]] = {}
        self.incoming: dict[int, Cotangent] = {}
        for index, presence in guess.items():
            if presence is not _Presence.NEVER:
                primal = self.forward.params[index]
                value = self.body.param(primal.type, primal.layout, context.grad_enabled)
                type = _PRESENCE_TYPES.get(presence)
                bit = None if type is None else self.body.param(type)
                self.incoming[index] = Cotangent(value, bit)
        with self.body:
            seeds: Gradients = [
                (self.forward.results[1 + i], given) for i, given in self.incoming.items()
            ]
            self.reached = dict(walk(seeds))

    def revised_guess(self) -> dict[int, _Presence]:
        found = {i: _Presence.of(self.reached.get(self.forward.params[i])) for i in self.guess}
        return {i: now.widened(found[i]) for i, now in self.guess.items()}

    def _fetch(self, variable: Variable) -> Value:
        if variable in self.invariants:
            return self.invariants[variable]
        tracked = variable.requires_grad and context.grad_enabled
        stack = self.body.param(ListType(variable.type), variable.layout, tracked)
        with self.body:
            rest, top = bind_all(list_pop, stack)
        self.stacks[variable] = stack, rest
        return top

    def emit(self, cotangents: Sequence[Cotangent | None]) -> Gradients:
        loop = LoopBuilder(self.body)
        carried: list[tuple[Value, Cotangent]] = []

        def carry(param: Value | None, start: Value, end: Value) -> None:
            if isinstance(param, Variable):
                loop.starts[param], loop.ends[param] = start, end

        for index, incoming in self.incoming.items():
            primal, given = self.forward.params[index], cotangents[index]
            presence, end = self.guess[index], self.reached.get(primal)
            with self.body:
                end_value = zeros_like(primal) if end is None else end.or_zeros()
                end_present = presence.of_gradient(end)
            start = zeros_like(self.op.outputs[index]) if given is None else given.or_zeros()
            carry(incoming.value, start, end_value)
            carry(incoming.present, presence.of_gradient(given), end_present)
            carried.append((self.op.starts[index], incoming))
        for primal, operand in self.invariants.items():
            if (term := self.reached.get(primal)) is not None:
                total = self.body.param(primal.type, term.value.layout, context.grad_enabled)
                absent = _Presence.of(term).of_gradient(None)
                any_present = self.body.param(absent.type)
                zeros = zeros_like(operand)
                with self.body:
                    carry(total, zeros, add_gradients(total, term.or_zeros()))
                    either = add_gradients if term.is_marked else operator.or_
                    carry(any_present, absent, either(any_present, term.bit()))
                carried.append((operand, Cotangent(total, any_present)))
        for variable, (stack, rest) in self.stacks.items():
            carry(stack, _saved(self.op, variable), rest)
        trips, remaining = _saved(self.op, None), self.body.param(SIZE)
        with self.body:
            carry(remaining, trips, remaining - 1)
            repeat = remaining > 1
        final: dict[Any, Variable] = loop.emit(trips > 0, repeat, while_grad)
        return [(value, Cotangent(final[c.value], final.get(c.present))) for value, c in carried]


def _pull_back(op: Op, cotangents: Sequence[Cotangent | None]) -> Gradients:
    params = op.blocks[0].params[: op.carried]
    guess = {i: _Presence.of(cotangents[i]) for i, p in enumerate(params) if p.requires_grad}
    # A loop around this one makes several attempts too, each of which would start from nothing.
    memo, key = current_builder().memo, (op, context.grad_enabled, *guess.items())
    guess = memo.get(key, guess)
    while True:  # a guess only ever widens, so this ends
        attempt = _ReverseLoop(op, guess)
        revised = attempt.revised_guess()
        if revised == guess:
            return attempt.emit(cotangents)
        guess = memo[key] = revised


LOOPS = while_, while_grad = tuple(
    Primitive(
        name,
        _loop_types,
        None,
        multiple=True,
        pullback=_pull_back,
        attributes={"carried": Attr.COUNT},
    )
    for name in ("while", "while_grad")
)
