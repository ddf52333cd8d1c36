"""Keeps a loop's residuals in device memory, so that the loop and its gradient can join a graph.

    Before:  saved = []
             while ...: saved = push(saved, x)
             while ...: saved, x = pop(saved)
    After:   count = 0
             while ...: room[min(count, capacity - 1)] = x; count += 1
             check(count <= capacity)
             while ...: count -= 1; x = room[count]

The loop does not read its room, so it ends with the true count. If that is too high, the host makes
more room and calls again, which is safe as nothing has been updated. It would repeat a print or a
collective, so a Program that has one keeps its lists on the host. So does any list that is used in
other ways, since then an older state of it may still be read.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dy2st_core.codegen.loops.nests import Buffer
from dy2st_core.codegen.lower.nodes import Node, Scope
from dy2st_core.codegen.lower.tensors import patch
from dy2st_core.ir import SIZE, Block, Op, Program, Purity, TensorType, Variable, append_op, literal
from dy2st_core.ir.dtypes import INT64, has_c_type
from dy2st_core.ir.extents import Atom, Extent, symbol, symbols_of
from dy2st_core.ir.types import sized_type
from dy2st_core.ops.effects import check
from dy2st_core.ops.elementwise import add, less_equal
from dy2st_core.ops.extents import extent, require
from dy2st_core.ops.indexing import gather
from dy2st_core.ops.lists import list_new, list_pop, list_push
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import constant
from dy2st_core.passes import remove_dead_code

_LIKELY_TRIPS = 16


class StackOverflow(Exception):
    """A loop made more trips than the symbol `capacity` gave it room for."""

    def __init__(self, capacity: Atom, trips: Any) -> None:
        self.capacity, self.trips = capacity, int(trips)


class Room(NamedTuple):
    """The memory of one stack. A push or a pop that has it as an attribute works on a count."""

    buffer: Buffer
    type: TensorType  # the capacity, and then an element's shape


def lower_stack_op(scope: Scope, op: Op, count: Node, *pushed: Node) -> list[Node]:
    buffer, type = op.attrs["room"]
    room, is_push = Node(type, scope, buffer), op.primitive is list_push
    after = scope.apply(add, count, scope.literal(1 if is_push else -1, INT64))
    if is_push:
        locate = lambda nest: nest.selecting(count, nest.index, room.shape, 0, 0)  # noqa: E731
        patch(scope, room, pushed[0], locate, buffer=buffer)
        return [after]
    return [after, scope.lazy(gather, op.outputs[1].type, room, after, axis=0, batch=0)]


def with_device_stacks(program: Program) -> tuple[Program, list[Room]]:
    """The Program with counts in the place of the lists that can do without the host."""
    primitives = {op.primitive for op in program.all_ops()}
    effects = {each for each in primitives if each.purity is Purity.EFFECT} - {check, require}
    if effects or list_pop not in primitives:
        return program, []
    program = remove_dead_code(program, is_sized=True)  # a copy to edit
    flows, rooms = _Flows(program), []
    for block, loop, around in _loops(program.block, ()):
        stacks = [found for i in range(loop.carried) if (found := flows.stack(loop, i, around))]
        if stacks:
            capacity = symbol(_LIKELY_TRIPS)
            rooms += [flows.count_instead(stack, capacity) for stack in stacks]
            _check_after(block, loop, stacks[0].final, capacity)
    return remove_dead_code(program, is_sized=True), rooms


def _loops(block: Block, around: tuple[Op, ...]) -> Iterator[tuple[Block, Op, tuple[Op, ...]]]:
    for op in list(block.ops):
        if op.is_loop:
            yield block, op, around
        for inner in op.blocks:
            yield from _loops(inner, (*around, op) if op.is_loop else around)


class _Stack(NamedTuple):
    push: Op
    pops: list[Op]
    states: set[Variable]  # every variable that may hold it
    final: Variable


class _Edge(NamedTuple):
    """Control flow hands `values[at]`, which is of `block`, to `target`."""

    block: Block
    values: list[Variable]
    at: int
    target: Variable


class _Flows:
    """Where each variable is handed by control flow, and which other ops use it."""

    def __init__(self, program: Program) -> None:
        self._given = symbols_of(*(param.shape for param in program.block.params))
        self._results = set(program.block.results)
        self._into: defaultdict[Variable, list[_Edge]] = defaultdict(list)
        self._next: defaultdict[Variable, list[Variable]] = defaultdict(list)
        self._users: defaultdict[Variable, list[Op]] = defaultdict(list)
        for block in program.blocks:
            for op in block.ops:
                self._note(block, op)

    def _note(self, block: Block, op: Op) -> None:
        inputs = op.inputs = list(op.inputs)
        for variable in () if op.blocks else inputs:
            self._users[variable].append(op)
        for inner in op.blocks:
            ends = inner.params[: op.carried] if op.is_loop else op.outputs
            edges = [_Edge(block, inputs, i, x) for i, x in enumerate(inner.params, 1)]
            edges += [_Edge(inner, inner.results, i, x) for i, x in enumerate(ends, op.is_loop)]
            if op.is_loop:
                edges += [_Edge(inner, inner.params, i, x) for i, x in enumerate(op.outputs)]
            for edge in edges:
                self._into[edge.target].append(edge)
                self._next[edge.values[edge.at]].append(edge.target)

    def stack(self, loop: Op, index: int, around: Sequence[Op]) -> _Stack | None:
        """What the loop carries at `index`, if it starts empty, and each trip pushes once."""
        [body] = loop.blocks
        param, push = body.params[index], body.results[1 + index].producer
        if push is None or push.primitive is not list_push or push.inputs[0] is not param:
            return None
        element, states, users = push.inputs[1].type, *self._reached(param)
        pops = [op for op in users if op is not push]
        inside = {op for block in body.nested() for op in block.ops}
        sources = (edge.values[edge.at] for x in states for edge in self._into[x])
        is_stack = (
            element.is_static
            and has_c_type(element.dtype)
            and symbols_of(element.shape) <= self._given
            and self._is_empty(loop.starts[index])
            and all(op.primitive is list_pop and op.outputs[1].type == element for op in pops)
            and inside.isdisjoint(pops)
            and states.isdisjoint(self._results)
            and all(states.isdisjoint(outer.outputs) for outer in around)
            and all(x in states or self._is_empty(x) for x in sources)
        )
        return _Stack(push, pops, states, loop.outputs[index]) if is_stack else None

    def _reached(self, start: Variable) -> tuple[set[Variable], set[Op]]:
        states: set[Variable] = set()
        users: set[Op] = set()
        pending = [start]
        while pending:
            if (state := pending.pop()) not in states:
                states.add(state)
                users.update(self._users[state])
                own = (op for op in self._users[state] if op.primitive in (list_push, list_pop))
                pending += [*self._next[state], *(op.outputs[0] for op in own)]
        return states, users

    def _is_empty(self, items: Variable) -> bool:
        while items.producer is None and len(edges := self._into[items]) == 1:
            items = edges[0].values[edges[0].at]
        return items.producer is not None and items.producer.primitive in (list_new, undefined)

    def count_instead(self, stack: _Stack, capacity: Extent) -> Room:
        element: Any = stack.push.inputs[1].type
        type = sized_type(element.dtype, (capacity, *element.shape))
        room = Room(Buffer(type.dtype, capacity * math.prod(element.shape)), type)
        for op in (stack.push, *stack.pops):
            op.attrs = {"room": room}
        for state in stack.states:
            state.type = SIZE
            for block, values, index, _ in self._into[state]:
                if values[index] not in stack.states:
                    zero = append_op(block, constant, (), {"value": literal(0, INT64).data})
                    block.ops.insert(0, block.ops.pop())
                    values[index] = zero.outputs[0]
        return room


def _check_after(block: Block, loop: Op, count: Variable, capacity: Extent) -> None:
    position = block.ops.index(loop) + 1
    block.ops, later = block.ops[:position], block.ops[position:]
    [room] = append_op(block, extent, (), {"value": capacity}).outputs
    [fits] = append_op(block, less_equal, (count, room), {}).outputs
    error = functools.partial(StackOverflow, capacity.atoms[0])
    append_op(block, check, (fits, count), {"error": error}, location=loop.location)
    block.ops += later
