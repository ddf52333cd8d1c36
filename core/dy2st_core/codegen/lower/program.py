"""Turns a Program into steps on buffers.

Nested blocks are lowered in line, so strides and constants reach into them. Every value gets a
buffer of its own, and is copied wherever control flow or the caller needs it. Memory planning then
removes the copies whose two sides can share memory.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Buffer, Home, Step, is_many
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Declare,
    Loop,
    Lowered,
    Prologue,
    Require,
    SetSizes,
    Subroutine,
    View,
    walk,
)
from dy2st_core.codegen.lower import growth, halves, lists, routines, tensors
from dy2st_core.codegen.lower.complexes import lower_any_matmul
from dy2st_core.codegen.lower.demand import worth_storing, worth_turning
from dy2st_core.codegen.lower.nodes import Node, Scope, compute, store, view
from dy2st_core.codegen.lower.patches import Patches, lower_chain
from dy2st_core.control import CONDITIONALS, LOOPS
from dy2st_core.ir import Block, Body, ListType, Op, Primitive, Program, TensorType, Type, Variable
from dy2st_core.ir.dtypes import INT64, UINT8, has_c_type
from dy2st_core.ir.extents import Atom, symbols_of
from dy2st_core.ir.program import every_op
from dy2st_core.ops.effects import check
from dy2st_core.ops.extents import require
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.products import matmul
from dy2st_core.ops.shapes import concat, constant, reshape
from dy2st_core.passes.rewrite import made_by


def needs_code(program: Program) -> bool:
    """Whether generated code would do more than copy and call back."""
    if not program.has_static_updates:
        return False
    return any(not op.primitive.only_copies and _has_kernel(op) for op in every_op(program))


def _rule_for(primitive: Primitive) -> Callable[..., Node] | None:
    return lower_any_matmul if primitive is matmul else tensors.rule_for(primitive)


def _has_kernel(op: Op) -> bool:
    known = _rule_for(op.primitive) is not None or op.primitive in routines.RULES
    types = {value.type for value in (*op.inputs, *op.outputs)}
    return known and all(map(_is_computable, types))


@functools.lru_cache(1024)
def _is_computable(type: Type) -> bool:
    return type.is_static and has_c_type(type.dtype)


def lower(
    program: Program,
    arguments: int,
    lowering: Lowering | None = None,
    threads: int = 1,
    prepares: bool = False,
) -> Lowered:
    """The first `arguments` params are passed in each call; the others are resident.

    If it `prepares`, what is stored or packed of resident tensors alone goes to a Prologue.
    """
    lowering, scope, block = lowering or Lowering(program), Scope(threads=threads), program.block
    params = [
        lowering.place(param.type, Home.ARGUMENT if index < arguments else Home.RESIDENT)
        for index, param in enumerate(block.params)
    ]
    lowering.fresh_symbols(block.params)
    for param in program.updates.values():
        params[param].buffer.updated = True
    fresh = [index for index in range(len(block.results)) if index not in program.updates]
    results = [lowering.place(block.results[index].type, Home.RESULT) for index in fresh]
    # A call passes its arguments and results in one table, and residents in another.
    for table in ([*params[:arguments], *results], params[arguments:]):
        for slot, given in enumerate(table):
            given.buffer.place = slot
    prologue = Scope(threads=threads, is_prologue=True)
    operands = [
        Node(p.type, prologue if prepares and _is_weight(p) else scope, p.buffer) for p in params
    ]
    nodes = lowering.block(block, scope, operands)
    targets = [*results, *(params[param] for param in program.updates.values())]
    _assign(scope, targets, [nodes[index] for index in (*fresh, *program.updates)])
    if prologue.steps:
        made = set().union(*(step.writes for step in prologue.steps))
        kept = made & set().union(*(step.reads for step in walk(scope.steps)))
        scope.steps.insert(0, Prologue(_read_from_outside(prologue.steps), kept, prologue.steps))
    return Lowered(scope.steps, params, results)


def _is_weight(param: View) -> bool:
    type = param.type
    is_plain = type.is_static and not type.is_symbolic and has_c_type(type.dtype)
    return param.buffer.home is Home.RESIDENT and is_plain and bool(type.shape)


class Lowering:
    """The rules for the CPU. Another target overrides those that do not suit it."""

    routines: Mapping[Primitive, Callable[..., Node | Sequence[Node]]] = routines.RULES

    def __init__(self, program: Program) -> None:
        self._defined: set[Atom] = set()
        self._growing = growth.growing(program)
        self._subroutines: dict[Body, Lowered | None] = {}

    def is_native(self, type: Type) -> bool:
        """Whether the target holds such a value itself. Every target holds tensors."""
        return True

    def fresh_symbols(self, variables: Sequence[Variable]) -> frozenset[Atom]:
        """Those that `variables` are the first to mention, and so define."""
        shapes = (v.shape for v in variables if not isinstance(v.type, ListType))
        fresh = symbols_of(*shapes) - self._defined
        self._defined |= fresh
        return fresh

    def place(self, type: Type, home: Home = Home.ARENA) -> View:
        """A new buffer for a value of `type`."""
        if not self.is_native(type):
            return View(type, Buffer(INT64, 0, Home.OBJECT))
        return View(type, lists.element_buffer(type, home))

    def block(self, block: Block, scope: Scope, operands: Sequence[Node]) -> list[Node]:
        nodes = dict(zip(block.params, operands, strict=True))
        patches = Patches(block)
        stored = worth_storing(block) - patches.unstored
        always_stored = patches.stored | worth_turning(block)
        for op in patches.ops:
            scope.op = op
            if chain := patches.chains.get(op):
                nodes[op.outputs[0]] = lower_chain(
                    scope, chain, lambda v: _operand(nodes[v], scope)
                )
                continue
            inputs = [_operand(nodes[v], scope) for v in op.inputs]
            if op.body and op.body.in_place and _gains_in_line(op, inputs, stored):
                outputs: Sequence[Node] = self.block(op.body.block, scope, inputs)
            elif halves.accumulates(op) and _has_kernel(op):
                outputs = halves.in_float32(self._op, op, scope, inputs)
            else:
                outputs = self._op(op, scope, inputs)
            for variable, node in zip(op.outputs, outputs, strict=True):
                nodes[variable] = node
                if variable in always_stored:
                    store(node)
                if node.buffer is None and (variable in stored or node.length > tuning.MAX_INLINED):
                    if node.base.inputs or node.length > tuning.MAX_INLINED:
                        store(node)
        scope.op = None
        return [nodes[variable] for variable in block.results]

    def _op(self, op: Op, scope: Scope, inputs: list[Node]) -> Sequence[Node]:
        primitive = op.primitive
        self._defined |= symbols_of(op.attrs.get("symbol"))
        fresh = frozenset() if op.blocks else self.fresh_symbols(op.outputs)
        if primitive is concat and op.outputs[0] in self._growing:
            return [growth.append(scope, op, *inputs)]
        rule = self.routines.get(primitive) or _rule_for(primitive)
        if rule and _has_kernel(op) and (not fresh or primitive in routines.DEFINE_SIZES):
            made = rule(scope, op, *inputs)
            return [made] if isinstance(made, Node) else made
        if op.body:
            return self._call(op, op.body, scope, inputs)
        if op.primitive in CONDITIONALS:
            return self._conditional(op, scope, *inputs)
        if op.primitive in LOOPS:
            return self._loop(op, scope, *inputs)
        if primitive is check:
            tensors.guard(scope, op, inputs[0], *inputs)
            return []
        if primitive is require:
            failure = Callback(set(), set(), op, (), ())
            scope.steps.append(Require(set(), set(), op.attrs["sizes"], op.attrs["equal"], failure))
            return []
        if all(self.is_native(v.type) for v in (*op.inputs, *op.outputs)):
            if lists.has_rule(op):
                return lists.lower_list_op(scope, op, inputs, fresh)
            if primitive is constant:
                return [scope.constant(op.attrs["value"])]
            if primitive is undefined and isinstance(type := op.outputs[0].type, ListType):
                return [lists.empty_list(scope, type)]
            if primitive is undefined and has_c_type(type.dtype):
                return [scope.lazy(undefined, type)]
        views = [view(node) for node in inputs]
        outputs = [self.place(output.type) for output in op.outputs]
        reads, writes = _buffers(views), _buffers(outputs)
        scope.steps.append(Callback(reads, writes, op, views, outputs, defines=fresh))
        if fresh:
            scope.steps.append(SetSizes(set(), set(), dict.fromkeys(fresh)))
        return [Node(output.type, scope, output.buffer) for output in outputs]

    def _call(self, op: Op, body: Body, scope: Scope, operands: list[Node]) -> Sequence[Node]:
        if body not in self._subroutines:
            self._subroutines[body] = _as_subroutine(body, scope.threads)
        shared = self._subroutines[body]
        if shared is None:
            return self.block(body.block, scope, operands)
        pairs = zip(operands, shared.params, strict=True)
        params = [tensors.own_copy(scope, x) if p.buffer.updated else store(x) for x, p in pairs]
        fresh = [self.place(result.type).buffer for result in shared.results]
        overwritten = {i: params[i] for i, p in enumerate(shared.params) if p.buffer.updated}
        arena = Buffer(UINT8, 0)  # Its size is known once the body's memory is planned.
        writes = {*overwritten.values(), *fresh, arena}
        scope.steps.append(Subroutine(set(params), writes, shared, arena, [*params, *fresh]))
        others = iter(fresh)
        return [
            Node(output.type, scope, overwritten.get(index) or next(others))
            for index, output in enumerate(op.outputs)
        ]

    def _conditional(self, op: Op, scope: Scope, holds: Node, *operands: Node) -> Sequence[Node]:
        condition, merged = store(holds), self._merged(op.outputs)
        arms = []
        for block in op.blocks:
            arm = scope.inner()
            merged.assign(arm, self.block(block, arm, operands))
            arms.append(arm.steps)
        reads = {condition}.union(*map(_read_from_outside, arms))
        scope.steps.append(Branch(reads, _buffers(merged.places), condition, *arms))
        return merged.nodes(scope)

    def _loop(self, op: Op, scope: Scope, *operands: Node) -> Sequence[Node]:
        count, [block] = op.carried, op.blocks
        state, body = self._merged([op.inputs[0], *op.outputs]), scope.inner(is_loop=True)
        state.assign(
            body, self.block(block, body, [*state.nodes(body)[1:], *operands[count + 1 :]])
        )
        state.assign(scope, operands[: count + 1])
        buffers = _buffers(state.places)
        reads = _read_from_outside(body.steps) | buffers
        scope.steps.append(Loop(reads, buffers, state.places[0].buffer, body.steps))
        return state.nodes(scope)[1:]

    def _merged(self, variables: Sequence[Variable]) -> _Merged:
        types, axes = [v.type for v in variables], [*map(self._growing.get, variables)]
        places = [*map(self.place, map(growth.room_for, types, axes))]
        return _Merged(types, axes, places, self.fresh_symbols(variables))


class _Merged(NamedTuple):
    """Values that control flow gives in several ways, and the `symbols` that it sets for them."""

    types: list[Type]
    growing: list[int | None]
    places: list[View]
    symbols: frozenset[Atom]

    def assign(self, scope: Scope, sources: Sequence[Node]) -> None:
        rooms = [growth.in_room(scope, *pair) for pair in zip(sources, self.growing, strict=True)]
        _assign(scope, self.places, rooms)
        sizes: dict[Atom, Any] = {
            symbol: value
            for type, node in zip(self.types, sources, strict=True)
            if isinstance(type, TensorType)
            for size, value in zip(type.shape, node.shape, strict=True)
            for symbol in self.symbols & symbols_of(size)
        }
        scope.steps += [SetSizes(set(), set(), sizes)] if sizes else []

    def nodes(self, scope: Scope) -> list[Node]:
        rooms = (Node(place.type, scope, place.buffer) for place in self.places)
        return [growth.used_part(scope, *pair) for pair in zip(rooms, self.types, strict=True)]


def _gains_in_line(update: Op, inputs: Sequence[Node], stored: set[Variable]) -> bool:
    """Whether its gradient need never be whole: it is lazy, or a product that only this reads."""
    return any(
        is_many(node.size) and (node.buffer is None or (made_by(v, matmul) and v not in stored))
        for v, node in zip(update.inputs, inputs, strict=True)
    )


def _as_subroutine(body: Body, threads: int) -> Lowered | None:
    """The steps of a body, unless one would call back: only the driver itself can be resumed."""
    block = body.block
    if not all(map(_has_kernel, block.ops)):
        return None
    pairs = enumerate(zip(block.results, block.params, strict=False))
    updates = {i: i for i, (result, param) in pairs if body.in_place and result.type == param.type}
    return lower(Program(block, updates), len(block.params), threads=threads)


def _operand(node: Node, scope: Scope) -> Node:
    return node.for_one_user() if node.scope is scope else node


def _buffers(views: Sequence[View]) -> set[Buffer]:
    return {view.buffer for view in views}


def _read_from_outside(steps: Sequence[Step]) -> set[Buffer]:
    reads: set[Buffer] = set()
    for step in reversed(steps):
        reads -= step.writes
        reads |= step.reads
    return reads


def _assign(scope: Scope, targets: Sequence[View], sources: Sequence[Node]) -> None:
    """Copy each source to its target, as if all at once: a source may be another's target."""
    overwritten = _buffers(targets)
    pending: list[Step] = []
    for target, node in zip(targets, sources, strict=True):
        is_blank = node.primitive is undefined and is_many(node.size)
        if is_blank and target.buffer.home is not Home.OBJECT:
            pending.append(Declare(set(), {target.buffer}, node.size))
            continue
        # A fill or a strided view is made here, where it can be written straight to the target.
        in_place = node.buffer is None and node.primitive is not reshape and is_many(node.size)
        source = View(
            node.type,
            compute(node, scope) if in_place and _is_elsewhere(node, scope) else store(node),
        )
        if source.buffer is target.buffer:
            continue
        if source.buffer in overwritten:
            home = Home.OBJECT if source.buffer.home is Home.OBJECT else Home.ARENA
            aside = View(node.type, Buffer(source.buffer.dtype, source.buffer.size, home))
            scope.steps.append(_copy(aside, source))
            source = aside
        pending.append(_copy(target, source))
    # What may fail goes first, since the last copies may overwrite the Program's params.
    scope.steps += sorted(pending, key=lambda step: not step.may_fail)


def _is_elsewhere(node: Node, scope: Scope) -> bool:
    """Whether storing the node would put it in an outer block, or share a fill that is free."""
    return node.scope is not scope or not node.base.inputs and node.base.primitive is not None


def _copy(target: View, source: View) -> Step:
    buffers = ({source.buffer}, {target.buffer})
    if Home.OBJECT in (target.buffer.home, source.buffer.home):
        return Callback(*buffers, None, [source], [target])
    return Copy(*buffers, target, source)
