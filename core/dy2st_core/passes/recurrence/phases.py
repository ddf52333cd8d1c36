"""Sorts the ops of a loop's body into phases, each of which can run many trips ahead of the next.

Ops on a cycle of dependencies, such as those that advance the state, share a phase. A product that
lies on no cycle can be stacked, and then separates two phases. All that decides whether the loop
goes on is in the first, so no trip is computed that the loop would not have made.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from dy2st_core.ir import Op, Purity, TensorType, Variable
from dy2st_core.ir.dtypes import has_c_type, is_half
from dy2st_core.ir.extents import Atom, atoms_of, estimate, symbols_of
from dy2st_core.ops.effects import check
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.extents import require
from dy2st_core.ops.shapes import reshape, slice_, transpose, update_slice
from dy2st_core.passes.recurrence.graphs import components, postorder, reversed_edges
from dy2st_core.passes.recurrence.stacking import (
    elements,
    is_product,
    rows_of,
    steady_values,
    trips_in_stack,
)
from dy2st_core.passes.rewrite import made_by
from dy2st_core.passes.sums import is_zeros

Node: TypeAlias = Op | Variable  # an op, or a param that is carried


class Term(NamedTuple):
    """A product that each trip only adds to a carried total."""

    total: int  # which of the carried values
    product: Op
    views: Sequence[Op]  # what is done to it first
    window: Any  # the bounds of the part of the total that it goes to, or None
    adding: Op  # whose result is the total with the term
    without: Variable  # the total before that


@dataclass
class Phases:
    trips: int  # the most that one phase runs ahead
    of: dict[Node, int]
    steady: set[Variable]
    products: dict[Op, int]  # which follow their phase, each with the side that varies
    terms: list[Term]
    stacked: list[Variable]  # what a phase leaves for later, from each trip


def mentioned(variables: Iterable[Variable], *sizes: Any) -> frozenset[Atom]:
    return symbols_of(*sizes, *(v.shape for v in variables if isinstance(v.type, TensorType)))


def symbols_in(op: Op) -> frozenset[Atom]:
    ops = [op, *(inner for block in op.blocks for each in block.nested() for inner in each.ops)]
    values = (value for each in ops for value in (*each.inputs, *each.outputs))
    attrs = (attr for each in ops for attr in each.attrs.values())
    return symbols_of(*attrs, *(value.shape for value in values))


def plan_phases(loop: Op, known: set[Atom]) -> Phases | None:
    """None if nothing would be gained. The `known` symbols have their values before the loop."""
    [body] = loop.blocks
    if not any(map(is_product, body.ops)) or not known.issuperset(mentioned(body.params)):
        return None
    return _Planner(loop, known).plan()


class _Planner:
    def __init__(self, loop: Op, known: set[Atom]) -> None:
        [self.body], self.carried, self.known = loop.blocks, loop.carried, known
        self.uses = Counter([*self.body.results, *(v for op in self.body.ops for v in op.inputs)])
        # Stacks are made before the loop, where only the sizes of its operands are surely valid.
        self.sizes = {*atoms_of(v.shape for v in loop.inputs if isinstance(v.type, TensorType))}
        self.steady = {
            value for value in steady_values(self.body, self.carried) if self._is_known(value)
        }
        self.terms = [term for index in range(self.carried) for term in self._terms(index)]
        self.products = {
            op: side
            for op in filter(is_product, self.body.ops)
            for side in (0, 1)
            if op.inputs[1 - side] in self.steady and op.inputs[side] not in self.steady
            if rows_of(op, side) and self._can_stack(op.inputs[side], *op.outputs)
        }
        for term in self.terms:
            self.products.pop(term.product, None)

    def _is_known(self, value: Variable) -> bool:
        op = value.producer
        return op is None or (self.known >= symbols_in(op) and all(map(self._is_known, op.inputs)))

    def _can_stack(self, *values: Variable) -> bool:
        return all(
            v.type.is_static and has_c_type(v.dtype) and self.sizes.issuperset(atoms_of(v.shape))
            for v in values
        )

    # ---- Totals ----

    def _terms(self, index: int) -> list[Term]:
        """The products in a carried value that the loop does nothing with but add to."""
        param, end = self.body.params[index], self.body.results[1 + index]
        if not self._can_stack(param) or is_half(param.dtype):  # Those round each term visibly.
            return []
        found, pending, reached = list[Term](), [(end, 1)], False
        while pending:
            value, reads = pending.pop()
            op = value.producer
            if self.uses[value] != reads or value.type != param.type:
                continue
            reached |= value is param
            if op and op.primitive is add and op.inputs[0].type == op.inputs[1].type:
                for term, other in (op.inputs, op.inputs[::-1]):
                    if made := self._parts_of(term):
                        found += [Term(index, *each, op, other) for each in made]
                        pending.append((other, 1))
                        break
                else:
                    pending += [(each, 1) for each in op.inputs]
            elif op and (part := self._added_to_window(op)):
                bounds, whole = op.attrs["bounds"], op.inputs[0]
                found += [Term(index, *each, bounds, op, whole) for each in self._products_in(part)]
                pending.append((whole, 2))
        return found if reached else []

    def _added_to_window(self, op: Op) -> Variable | None:
        """The term, if `op` is `update_slice(x, slice(x) + term)` and nothing else sees that."""
        summed = made_by(op.inputs[1], add) if op.primitive is update_slice else None
        old = made_by(summed.inputs[0], slice_) if summed else None
        if not (summed and old and old.inputs[0] is op.inputs[0] and old.attrs == op.attrs):
            return None
        is_private = self.uses[summed.outputs[0]] == self.uses[old.outputs[0]] == 1
        return (
            summed.inputs[1]
            if is_private and summed.inputs[1].type == old.outputs[0].type
            else None
        )

    def _parts_of(self, term: Variable, reads: int = 1) -> list[tuple[Op, list[Op], Any]]:
        """As `_products_in`, and each with its window, for zeros that they are added into."""
        op = made_by(term, update_slice)
        if op is None or self.uses[term] != reads:
            return [(*each, None) for each in self._products_in(term)]
        whole, part, bounds = op.inputs[0], self._added_to_window(op), op.attrs["bounds"]
        if part is None and is_zeros(whole):
            return [(*each, bounds) for each in self._products_in(op.inputs[1])]
        own, rest = (self._products_in(part), self._parts_of(whole, 2)) if part else ([], [])
        return [*rest, *((*each, bounds) for each in own)] if own and rest else []

    def _products_in(self, term: Variable) -> list[tuple[Op, list[Op]]]:
        """The products whose sum `term` is, each with its views; none if there is more to it."""
        op = term.producer
        if op is None or self.uses[term] != 1 or not self._can_stack(term, *op.inputs):
            return []
        if op.primitive in (reshape, transpose):
            return [(each, [*views, op]) for each, views in self._products_in(op.inputs[0])]
        if op.primitive is add and op.inputs[0].type == op.inputs[1].type:
            # Not a long chain: `join_products` has left at most two alike.
            if not any(made_by(each, add) for each in op.inputs):
                first, second = map(self._products_in, op.inputs)
                return first + second if first and second else []
        if not is_product(op) or any(size != 1 for size in term.shape[:-2]):
            return []
        fits = op.inputs[0].shape[:-2] == op.inputs[1].shape[:-2]
        gains = trips_in_stack(_depth(op), sum(map(elements, op.inputs)), elements(term))
        return [(op, [])] if fits and gains and self.steady.isdisjoint(op.inputs) else []

    # ---- Phases ----

    def plan(self) -> Phases | None:
        if not (self.products or self.terms) or self.body.results[0] in self.steady:
            return None
        reads = self._reads_of_nodes()
        needs = self._dependencies(reads)
        first = {*postorder([_node(self.body.results[0])], needs, set())}
        groups = components(needs)
        alone = {group[0] for group in groups if len(group) == 1} - first
        products = {op: side for op, side in self.products.items() if op in alone}
        if not (products or self.terms):
            return None
        of = _numbered(groups, needs, products, first)
        later = {*products, *(term.product for term in self.terms)}
        stacked = {
            value: None
            for node, values in reads.items()
            for value in values
            if node in later or of[_node(value)] != of[node]
        }
        rows = [
            *(rows_of(*item) for item in products.items()),
            *(_depth(t.product) for t in self.terms),
        ]
        weights = [op.inputs[1 - side] for op, side in products.items()]
        weights += [term.product.outputs[0] for term in self.terms]
        trips = trips_in_stack(min(rows), sum(map(elements, stacked)), sum(map(elements, weights)))
        return Phases(trips, of, self.steady, products, self.terms, [*stacked]) if trips else None

    def _reads_of_nodes(self) -> dict[Node, Sequence[Variable]]:
        """The values of a trip that each node reads, once the terms are out of their totals."""
        params, ends = self.body.params[: self.carried], self.body.results[1:]
        reads: dict[Node, Sequence[Variable]] = {p: [e] for p, e in zip(params, ends, strict=True)}
        reads |= {op: op.inputs for op in self.body.ops if self.steady.isdisjoint(op.outputs)}
        products = {term.product for term in self.terms}
        for adding, without in {term.adding: term.without for term in self.terms}.items():
            unused, reads[adding] = [v for v in adding.inputs if v is not without], [without]
            while unused:
                value = unused.pop()
                if value is not without and (op := value.producer) and op not in products:
                    unused += reads.pop(op, ())
        return {node: [v for v in read if v not in self.steady] for node, read in reads.items()}

    def _dependencies(self, reads: Mapping[Node, Sequence[Variable]]) -> dict[Node, list[Node]]:
        """What each node may not run ahead of. Two that need each other share a phase."""
        needs = {node: [*map(_node, values)] for node, values in reads.items()}

        def tie(node: Node, other: Node) -> None:
            needs[node].append(other)
            needs[other].append(node)

        largest = max(
            elements(v) for op in self.body.ops if is_product(op) for v in (*op.inputs, *op.outputs)
        )
        for node, values in reads.items():
            for value in values:
                if not self._can_stack(value) or elements(value) >= largest:
                    tie(node, _node(value))
        ops = [node for node in reads if isinstance(node, Op)]
        in_step = any(map(_must_not_run_ahead, ops))
        guard: Op | None = None
        definers: dict[Atom, Op] = {}
        for op in ops:
            for symbol in symbols_in(op) - self.known:
                tie(op, definers.setdefault(symbol, op))
            is_guard = op.purity is not Purity.PURE or _must_not_run_ahead(op)
            if guard is not None:  # An op may count on the checks before it.
                tie(op, guard) if in_step and is_guard else needs[op].append(guard)
            guard = op if is_guard else guard
        return needs


def _node(value: Variable) -> Node:
    return value.producer or value


def _depth(product: Op) -> int:
    """How many terms each element of the result adds up."""
    x = product.inputs[0]
    return elements(x) // max(estimate(x.shape[-1 if product.attrs["transpose_x"] else -2] or 0), 1)


def _must_not_run_ahead(op: Op) -> bool:
    """Whether it would show, or might not end, in a trip after one that fails."""
    if op.blocks:
        return op.is_loop or any(_must_not_run_ahead(x) for block in op.blocks for x in block.ops)
    return op.purity is Purity.EFFECT and op.primitive not in (check, require)


def _numbered(
    groups: Sequence[Sequence[Node]],
    needs: Mapping[Node, Sequence[Node]],
    products: Mapping[Op, int],
    first: set[Node],
) -> dict[Node, int]:
    """Each node's phase. It is as late as its users allow, so that little has to be stacked."""
    of: dict[Node, int] = {}
    for group in groups:
        earliest = (of[x] + (x in products) for node in group for x in needs[node] if x in of)
        of |= dict.fromkeys(group, max(earliest, default=0))
    users = reversed_edges(needs)
    for group in reversed(groups):
        outside = {user for node in group for user in users[node]}.difference(group)
        if outside and group[0] not in first and group[0] not in products:
            of |= dict.fromkeys(group, min(of[user] for user in outside))
    return of
