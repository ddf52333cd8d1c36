"""Rebuilds a Program op by op, with types inferred afresh. Other passes supply the rules.

While a Program is rebuilt its blocks are open: an op may use a variable of any enclosing scope.
So a rule sees through the params of a block to what was passed in. Blocks are closed again as ops
are added, by capturing each outer variable, or by repeating the op that gave it if that is free.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import (
    Block,
    Body,
    ListType,
    Location,
    Op,
    Primitive,
    Program,
    Type,
    Variable,
    append_op,
    append_param,
    constant_of,
    join,
    result_types,
)
from dy2st_core.ops.effects import Failure, check
from dy2st_core.ops.lists import list_new, list_push
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import constant

_Pair = tuple[Variable, Variable]


def made_by(variable: Variable, primitive: Primitive) -> Op | None:
    """The op that gave `variable`, if it is of this primitive."""
    op = variable.producer
    return op if op is not None and op.primitive is primitive else None


class OpenBlock:
    """A block under construction, which may still use variables of those around it."""

    def __init__(self, parent: OpenBlock | None = None, is_loop: bool = False) -> None:
        self.parent, self.is_loop = parent, is_loop
        self.depth: int = parent.depth + 1 if parent else 0
        self.is_repeated: bool = is_loop or (parent is not None and parent.is_repeated)
        self.block = Block()
        self.captures: dict[Variable, Variable] = {}
        self.known: dict[Any, Sequence[Variable]] = {}  # the outputs of ops, by what they compute
        self.facts: dict[Variable, Variable] = {}  # constants that variables equal in here
        self._repeated: dict[Variable, Variable] = {}

    def param(self, type: Type, like: Variable) -> Variable:
        return append_param(self.block, type, like.layout, like.label)

    def lift(self, variable: Variable) -> Variable:
        """The variable of this block that holds `variable`."""
        if variable.block is self.block:
            return variable
        op = variable.producer
        if op is not None and op.primitive.is_free and _is_plain(op):
            if variable not in self._repeated:
                copy = self.append(op.primitive, op.inputs, op.attrs, [variable.type], op.location)
                self._repeated[variable] = copy.outputs[0]
            return self._repeated[variable]
        if variable not in self.captures:
            self.captures[variable] = self.param(variable.type, variable)
        return self.captures[variable]

    def append(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
        location: Location | None,
        blocks: Sequence[Block] = (),
    ) -> Op:
        inputs = [*map(self.lift, inputs)]
        return append_op(self.block, primitive, inputs, attrs, blocks, location, types)


def _is_plain(op: Op) -> bool:
    output = op.outputs[0]
    return output.layout is None and (output.type.is_static or not op.inputs)


class Rewriter:
    """With no rules of its own, it narrows types and drops the arms that constants rule out."""

    def __init__(self) -> None:
        self.scope = self.root = OpenBlock()
        self.location: Location | None = None
        self._loops: dict[Any, tuple[list[Type], list[Type], dict[int, int | None]]] = {}

    def program(self, program: Program, types: Sequence[Type]) -> Program:
        params = zip(types, program.block.params, strict=True)
        results = self.block(program.block, [self.root.param(*pair) for pair in params])
        self.root.block.results = results
        return Program(self.root.block, dict(program.updates))

    def block(self, block: Block, operands: Sequence[Variable]) -> list[Variable]:
        """Add the ops of `block` to the current scope, and return its results."""
        facts = self.scope.facts
        new = {p: facts.get(v, v) for p, v in zip(block.params, operands, strict=True)}
        for op in block.ops:
            self.location = op.location
            inputs = [new[variable] for variable in op.inputs]
            if op.primitive in CONDITIONALS:
                outputs = self._conditional(op, *inputs)
            elif op.blocks:
                outputs = self.loop(op, *inputs)
            elif op.body:
                outputs = self.call(op, op.body, inputs)
            elif op.primitive.is_identity:
                outputs = inputs
            else:
                outputs = self.plain(op, inputs)
            new.update(zip(op.outputs, outputs, strict=False))
        return [new[variable] for variable in block.results]

    # ---- What a pass overrides ----

    def emit(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> Sequence[Variable]:
        """Add an op without blocks, or return what can stand for its outputs."""
        return self.scope.append(primitive, inputs, attrs, types, self.location).outputs

    def call(self, op: Op, body: Body, inputs: Sequence[Variable]) -> Sequence[Variable]:
        return self.plain(op, inputs)

    def enter_arm(self, predicate: Variable, holds: bool) -> None:
        """Called when the current scope is a new arm."""

    def without_branching(
        self, predicate: Variable, first: Variable, second: Variable
    ) -> Variable | None:
        """What equals a conditional's output, given the results of its arms."""
        return None

    def redundant_carries(
        self, starts: Sequence[Variable], params: Sequence[Variable], ends: Sequence[Variable]
    ) -> dict[int, int | None]:
        """The carries that equal an earlier one, or (None) their own start."""
        return {}

    # ---- For rules ----

    def make(self, primitive: Primitive, *inputs: Variable, **attrs: Any) -> Variable:
        types = result_types(primitive, [variable.type for variable in inputs], attrs)
        return self.emit(primitive, inputs, attrs, types)[0]

    def constant(self, value: Any, dtype: Any = None) -> Variable:
        return self.make(constant, value=np.asarray(value, dtype))

    # ---- Ops ----

    def plain(self, op: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
        attrs, types = op.attrs, [output.type for output in op.outputs]
        if None in attrs.get("shape", ()) and op.primitive.is_free:
            inputs, attrs = _with_known_sizes(inputs, attrs)
        given = [variable.type for variable in inputs]
        if given != [variable.type for variable in op.inputs]:
            try:
                types = list(result_types(op.primitive, given, attrs))
            except ValueError as error:
                return self.failing(error, types)
        outputs = self.emit(op.primitive, inputs, attrs, types)
        self.annotate(outputs, op.outputs)
        return outputs

    def failing(self, error: ValueError, types: Sequence[Type]) -> Sequence[Variable]:
        """The shapes that are now known do not agree. That matters only if the op is run."""
        self.emit(check, [self.constant(False)], {"error": Failure(ValueError, str(error))}, ())
        return [self.make(undefined, type=type) for type in types]

    def annotate(self, new: Sequence[Variable], old: Sequence[Variable]) -> None:
        """Called with the outputs of each op that was rebuilt."""

    def _conditional(self, op: Op, predicate: Variable, *operands: Variable) -> Sequence[Variable]:
        if (known := constant_of(predicate)) is not None:
            return self.block(op.blocks[0 if known else 1], operands)
        outer, arms, results = self.scope, [], []
        for block, holds in zip(op.blocks, (True, False), strict=True):
            self.scope = OpenBlock(outer)
            self.enter_arm(predicate, holds)
            arms.append(self.scope)
            results.append(self.block(block, operands))
        self.scope, self.location = outer, op.location
        pairs = [self.alike(arms, *pair) for pair in zip(*results, strict=True)]
        found = {pair: self.without_branching(predicate, *pair) for pair in pairs}
        kept = _distinct([pair for pair, value in found.items() if value is None])
        columns = list(dict.fromkeys(kept.values()))
        for side, arm in enumerate(arms):
            arm.block.results = [arm.lift(pair[side]) for pair in columns]
        captured = list(dict.fromkeys(variable for arm in arms for variable in arm.captures))
        for arm in arms:
            arm.block.params = [arm.captures.get(v) or arm.param(v.type, v) for v in captured]
        types = self.merged_types(arms, columns)
        blocks = [arm.block for arm in arms]
        made = outer.append(op.primitive, [predicate, *captured], {}, types, op.location, blocks)
        by_column = dict(zip(columns, made.outputs, strict=True))
        outputs = [found[pair] or by_column[kept[pair]] for pair in pairs]
        self.annotate(outputs, op.outputs)
        return outputs

    def merged_types(self, arms: Sequence[OpenBlock], results: Sequence[_Pair]) -> list[Type]:
        return [_joined(first.type, second.type) for first, second in results]

    def alike(self, arms: Sequence[OpenBlock], first: Variable, second: Variable) -> _Pair:
        """An undefined result takes the other arm's type, which may have narrowed."""
        if first.type != second.type and made_by(first, undefined):
            return self.make(undefined, type=second.type), second
        if first.type != second.type and made_by(second, undefined):
            return first, self.make(undefined, type=first.type)
        return first, second

    def loop(self, op: Op, enter: Variable, *operands: Variable) -> Sequence[Variable]:
        count, [old], outer = op.carried, op.blocks, self.scope
        starts = list(operands[:count])
        if (known := constant_of(enter)) is not None and not known:
            return starts
        # A loop around this one is rebuilt several times too, so begin from the last outcome.
        key = op, *((v.type, not made_by(v, list_new), not made_by(v, undefined)) for v in operands)
        types = [start.type for start in starts]
        narrowed, types, guess = self._loops.get(key, (types, types, {}))
        redundant = guess
        starts = [self._as_type(start, type) for start, type in zip(starts, narrowed, strict=True)]
        # This ends: types only widen, `redundant` only grows, and a start that holds nothing (it is
        # undefined, or an empty list) is retyped once.
        while True:
            self.scope = body = OpenBlock(outer, is_loop=True)
            params = _carries(body, old.params, starts, types, redundant)
            repeat, *ends = self.block(old, [*params, *operands[count:]])
            self.scope, self.location = outer, op.location
            retyped = [
                self._retyped(start, param, end) if start is given else start
                for start, given, param, end in zip(starts, operands, params, ends, strict=False)
            ]
            widened = [_joined(type, end.type) for type, end in zip(types, ends, strict=True)]
            if widened != types or (redundant is guess and not _borne_out(guess, starts, ends)):
                types, redundant = widened, {}
            elif retyped != starts:
                changes = zip(types, starts, retyped, strict=True)
                types = [type if was is now else now.type for type, was, now in changes]
                starts, redundant = retyped, {}
            elif more := self.redundant_carries(starts, params, ends):
                redundant = redundant | more
            else:
                break
        self._loops[key] = [start.type for start in starts], types, redundant
        kept = [index for index in range(count) if index not in redundant]
        body.block.results = [body.lift(v) for v in (repeat, *(ends[index] for index in kept))]
        inputs = [enter, *(starts[index] for index in kept), *body.captures]
        attrs, kept_types = {"carried": len(kept)}, [types[index] for index in kept]
        made = outer.append(op.primitive, inputs, attrs, kept_types, op.location, [body.block])
        final = dict(zip((params[index] for index in kept), made.outputs, strict=True))
        outputs = [final.get(param, param) for param in params]
        self.annotate(outputs, op.outputs)
        return outputs

    def _retyped(self, start: Variable, param: Variable, end: Variable) -> Variable:
        """A start that holds nothing need not have a wider type than what the loop puts there."""
        push = made_by(end, list_push)
        if made_by(start, list_new) and push and push.inputs[0] is param:
            return self._as_type(start, ListType(push.inputs[1].type))
        return self._as_type(start, end.type) if made_by(start, undefined) else start

    def _as_type(self, start: Variable, type: Type) -> Variable:
        if start.type == type:
            return start
        if made_by(start, list_new) and isinstance(type, ListType):
            return self.make(list_new, element=type.element)
        return self.make(undefined, type=type)


def _borne_out(
    redundant: dict[int, int | None], starts: Sequence[Variable], ends: Sequence[Variable]
) -> bool:
    """Whether a trip bears out what was assumed of the carries."""
    return all(
        ends[index] is starts[index]
        if other is None
        else (starts[index], ends[index]) == (starts[other], ends[other])
        for index, other in redundant.items()
    )


def _carries(
    body: OpenBlock,
    old: Sequence[Variable],
    starts: Sequence[Variable],
    types: Sequence[Type],
    redundant: dict[int, int | None],
) -> list[Variable]:
    params: list[Variable] = []
    for index, start in enumerate(starts):
        other = redundant.get(index, index)
        if other == index:
            params.append(body.param(types[index], old[index]))
        else:
            params.append(start if other is None else params[other])
    return params


def _joined(first: Type, second: Type) -> Type:
    joined = first if first == second else join(first, second)
    assert joined is not None  # they joined before they were narrowed
    return joined


def _distinct(pairs: Sequence[_Pair]) -> dict[_Pair, _Pair]:
    """For each pair of results, one that can serve for it: an undefined side matches anything."""
    full = [pair for pair in pairs if not any(made_by(side, undefined) for side in pair)]
    firsts, seconds = ({pair[side]: pair for pair in full} for side in (0, 1))
    serving = {}
    for pair in pairs:
        other = firsts.get(pair[0]) if made_by(pair[1], undefined) else None
        other = seconds.get(pair[1]) if made_by(pair[0], undefined) else other
        is_alike = other is not None and other[0].type == other[1].type
        serving[pair] = other if other is not None and is_alike else pair
    return serving


def _with_known_sizes(
    inputs: Sequence[Variable], attrs: dict[str, Any]
) -> tuple[list[Variable], dict[str, Any]]:
    """Move the sizes that are constants from the trailing operands into the shape."""
    unknown = attrs["shape"].count(None)
    remaining, sizes = list(inputs[:-unknown]), iter(inputs[-unknown:])
    shape = []
    for size in attrs["shape"]:
        if size is None:
            operand = next(sizes)
            known = constant_of(operand)
            if known is None or known < 0:
                remaining.append(operand)
            else:
                size = int(known)
        shape.append(size)
    return remaining, {**attrs, "shape": tuple(shape)}
