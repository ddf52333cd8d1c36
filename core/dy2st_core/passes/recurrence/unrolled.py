"""Stacks the products of one weight in a straight line of ops, as an unrolled loop leaves them.

    Before:  h1 = f(x0 @ w, h0);  h2 = f(x1 @ w, h1)
    After:   p = stack(x0, x1) @ w;  h1 = f(p[0], h0);  h2 = f(p[1], h1)

Ops move as little as they must: operands up, or the users of results down. Where that would keep
much else alive, as across the micro-batches of an accumulated gradient, nothing is stacked.
"""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

from dy2st_core.ir import Block, Op, Purity, Variable
from dy2st_core.ir.extents import Atom
from dy2st_core.ops.markers import barrier, detach
from dy2st_core.ops.shapes import concat, reshape
from dy2st_core.passes.recurrence.phases import mentioned, symbols_in
from dy2st_core.passes.recurrence.stacking import (
    FEWEST_TRIPS,
    Scope,
    elements,
    is_product,
    rows_of,
    stacked_product,
    trips_in_stack,
)

_Needs = dict[Op, set[Op]]

# Each weight takes a few walks over the block. So a large block has only its best ones tried.
_MOST_VISITS, _FEWEST_WEIGHTS = 500_000, 8


def repeated_weights(block: Block) -> list[tuple[int, list[Op]]]:
    """The products that differ only in one operand, with the side of that."""
    alike: dict[Hashable, tuple[int, list[Op]]] = {}
    for op, side in itertools.product(filter(is_product, block.ops), (0, 1)):
        key = side, op.inputs[1 - side], op.inputs[side].type, *op.attrs.items()
        alike.setdefault(key, (side, []))[1].append(op)
    return [
        (s, ops) for s, ops in alike.values() if len(ops) >= FEWEST_TRIPS and rows_of(ops[0], s)
    ]


def batch_unrolled(block: Block) -> None:
    needs: _Needs = {}
    found = repeated_weights(block)
    found.sort(key=lambda each: -len(each[1]) * elements(each[1][0].inputs[1 - each[0]]))
    for side, ops in found[: max(_MOST_VISITS // (len(block.ops) + 1), _FEWEST_WEIGHTS)]:
        if not all(map(is_product, ops)):  # They were stacked by their other operand.
            continue
        needs = needs or _dependencies(block)
        moved = elements(ops[0].inputs[side]) + elements(ops[0].outputs[0])
        most = trips_in_stack(rows_of(ops[0], side), moved, elements(ops[0].inputs[1 - side]))
        if not (stacks := _independent(block, needs, ops, most)):
            continue
        order = _scheduled(block, needs, stacks)
        if _peak(block, order) <= _peak(block, block.ops) + 2 * most * moved:
            _stack(block, order, stacks, side)
            needs = {}


def _dependencies(block: Block) -> _Needs:
    """Beside its operands, an op needs the checks before it and the sizes that it mentions."""
    needs: _Needs = {}
    known, definers = mentioned(block.params), dict[Atom, Op]()
    guard: Op | None = None
    fence = 0
    for index, op in enumerate(block.ops):
        sizes = (definers.setdefault(symbol, op) for symbol in symbols_in(op) - known)
        found = (guard, *sizes, *(value.producer for value in op.inputs))
        needs[op] = {other for other in found if other is not None and other is not op}
        if op.primitive is barrier:  # What is computed again must not move up.
            needs[op].update(block.ops[fence:index])
            fence = index
        guard = op if op.purity is not Purity.PURE or op.is_loop else guard
    return needs


def _independent(block: Block, needs: _Needs, ops: Sequence[Op], most: int) -> list[Sequence[Op]]:
    """Stacks of those that wait for equally many of the others, and so not for each other."""
    members, depth = set(ops), dict[Op, int]()
    peers: defaultdict[int, list[Op]] = defaultdict(list)
    for op in block.ops:
        depth[op] = max((depth[other] + (other in members) for other in needs[op]), default=0)
        if op in members:
            peers[depth[op]].append(op)
    stacks: list[Sequence[Op]] = []
    for group in peers.values():
        if len(group) >= FEWEST_TRIPS:
            count = -(-len(group) // most)
            edges = (len(group) * index // count for index in range(count + 1))
            stacks += [group[start:stop] for start, stop in itertools.pairwise(edges)]
    return stacks


def _scheduled(block: Block, needs: _Needs, stacks: Sequence[Sequence[Op]]) -> list[Op]:
    """The ops, in their order as far as can be, with those of each stack side by side."""
    leader = {op: op for op in block.ops} | {op: stack[0] for stack in stacks for op in stack}
    members = {stack[0]: stack for stack in stacks}
    place = {op: index for index, op in enumerate(block.ops)}
    waits, users = Counter[Op](), defaultdict[Op, list[Op]](list)
    for op, others in needs.items():
        for other in others:
            waits[leader[op]] += 1
            users[other].append(leader[op])
    ready, order = [place[op] for op in block.ops if leader[op] is op and not waits[op]], []
    while ready:
        first = block.ops[heapq.heappop(ready)]
        for op in members.get(first, [first]):
            order.append(op)
            for user in users[op]:
                waits[user] -= 1
                if not waits[user]:
                    heapq.heappush(ready, place[user])
    assert len(order) == len(block.ops)
    return order


def _peak(block: Block, order: Sequence[Op]) -> int:
    """About how many elements are alive at once, at most. A view keeps its operand alive."""
    base: dict[Variable, Variable] = {}
    last: dict[Variable, int] = {}
    for index, op in enumerate(order):
        last.update((base.get(value, value), index) for value in op.inputs)
        if op.primitive.is_view or op.primitive.is_identity:
            base[op.outputs[0]] = base.get(op.inputs[0], op.inputs[0])
    last.update((base.get(value, value), len(order)) for value in block.results)
    changes = [0] * (len(order) + 2)
    for index, op in enumerate(order):
        for value in () if op.primitive.is_source else op.outputs:
            if value in last:
                changes[index] += elements(value)
                changes[last[value] + 1] -= elements(value)
    return max(itertools.accumulate(changes))


def _stack(block: Block, order: Sequence[Op], stacks: Sequence[Sequence[Op]], side: int) -> None:
    members, block.ops = {stack[0]: stack for stack in stacks}, []
    for op in order:
        if stack := members.get(op):
            scope, shape = Scope(op.location, block), (1, *op.inputs[side].shape)
            rows = [scope.make(reshape, each.inputs[side], shape=shape) for each in stack]
            joined = scope.make(concat, *rows, axis=0)
            results = stacked_product(scope, op, side, joined, op.inputs[1 - side])
            for index, each in enumerate(stack):
                own = scope.part(results, 0, index, index + 1)
                each.inputs = [scope.make(reshape, own, shape=each.outputs[0].shape)]
                each.primitive, each.attrs = detach, {}
        block.ops.append(op)
