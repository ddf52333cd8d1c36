"""Completion: give every variable its final layout, and make every move an explicit `reshard`.

Layouts flow forward, op by op. Three things look further than one op. A Partial value with several
uses is reduced once for all of them. A created value is made in the layout that its users want.
And the arms of an `if`, like the two ends of a loop, are brought to agree.

    Before:  x: Shard(1), w: Shard(0);  y = matmul(x, w);  tanh(y)
    After:   y: Partial = matmul(x, w);  r: Replicate = reshard(y);  tanh(r): Replicate
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from dy2st_core.ir import SIZE, Block, Body, Layout, Location, Op, Program, Variable, constant_of
from dy2st_core.ir.extents import Size, divides, estimate
from dy2st_core.ir.layout import REPLICATE
from dy2st_core.ir.mesh import Placement, Shard, StoredShard
from dy2st_core.ir.types import count_elements, unnamed
from dy2st_core.ops import layout as moves
from dy2st_core.ops.elementwise import cast, divide, multiply
from dy2st_core.ops.extents import extent
from dy2st_core.ops.lists import list_new
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.reductions import reduce_sum
from dy2st_core.ops.shapes import constant, reshape, size_of, sum_like, transpose
from dy2st_core.sharding.choice import Choice, choose, common_mesh, elements, signature_of
from dy2st_core.sharding.emitter import Emitter
from dy2st_core.sharding.lists import (
    ListConflictError,
    choose_for_list,
    fit,
    is_list,
    is_list_op,
)
from dy2st_core.sharding.positions import as_reductions
from dy2st_core.sharding.propagation import for_user
from dy2st_core.sharding.resharding import may_send

_LARGE_BYTES = 1 << 20
_MAX_PASSES = 4

Gather: TypeAlias = tuple[str, Location | None]  # what to warn of, and where
_Loop: TypeAlias = tuple[Block, list[Layout | None], list[Gather]]  # with what it carries
_warned: set[Gather] = set()


class GatherWarning(UserWarning):
    """An op could not run on blocks, so a large input was gathered on every rank."""


@dataclass(frozen=True)
class _Start:
    """What is known of a block's param before the block runs."""

    layout: Layout | None
    blank: bool = False


def complete(program: Program, report: Callable[[Gather], object]) -> Program:
    """`program` with a layout on every distributed variable. Its params' layouts are given."""
    try:
        walk = _complete_root(program, plain_lists=False)
    except ListConflictError:
        walk = _complete_root(program, plain_lists=True)
    for gather in walk.gathers:
        report(gather)
    return Program(walk.out.block, dict(program.updates))


def warn_of(gather: Gather) -> None:
    if gather not in _warned:
        _warned.add(gather)
        message, location = gather
        file, line = (location.file, location.line) if location else ("<dy2st>", 0)
        warnings.warn_explicit(message, GatherWarning, file, line)


def _complete_root(program: Program, plain_lists: bool) -> _Walk:
    block = program.block
    walk = _Walk(block, [_Start(param.layout) for param in block.params], plain_lists, {})
    results = []
    for index, result in enumerate(block.results):
        value = walk.value(result)
        if index in program.updates:
            value = walk.out.provide(value, block.params[program.updates[index]].layout)
        elif walk.origin(result) in walk.pinned:
            value = walk.pinned[walk.origin(result)]
        elif value.layout and not is_list(value):
            value = walk.out.provide(value, for_user(value.layout, value.type))
        results.append(value)
    walk.out.close(results)
    return walk


class _Walk:
    """One pass over a block's ops, from given layouts of its params."""

    def __init__(
        self, block: Block, starts: Sequence[_Start], plain_lists: bool, loops: dict[Any, _Loop]
    ) -> None:
        self.out = Emitter()
        self.gathers: list[Gather] = []
        self._block, self._plain_lists, self._loops = block, plain_lists, loops
        self._origins: dict[Variable, Variable] = {}
        self._users: dict[Variable, list[Op | None]] = {}
        self._find_users()
        self._values = {
            param: self.out.param(param, start.layout, start.blank)
            for param, start in zip(block.params, starts, strict=True)
        }
        # Values whose layouts the user chose. They leave in them, even if a use reduced them.
        self.pinned = dict(self._values)
        self._visit_all(block.ops)

    def _visit_all(self, ops: Sequence[Op]) -> None:
        for op in ops:
            if not op.primitive.is_identity:
                self.out.location = op.location
                self._values.update(zip(op.outputs, self._visit(op), strict=True))

    def origin(self, variable: Variable) -> Variable:
        return self._origins.get(variable, variable)

    def value(self, variable: Variable) -> Variable:
        return self._values[self.origin(variable)]

    @property
    def results(self) -> list[Variable]:
        return [self.value(result) for result in self._block.results]

    def _find_users(self) -> None:
        for op in self._block.ops:
            if op.primitive.is_identity:
                self._origins.update(zip(op.outputs, map(self.origin, op.inputs), strict=False))
                continue
            for index, variable in enumerate(op.inputs):
                if index not in op.primitive.shape_only:
                    self._users.setdefault(self.origin(variable), []).append(op)
        for result in self._block.results:
            self._users.setdefault(self.origin(result), []).append(None)

    def _is_shared(self, variable: Variable) -> bool:
        return len(self._users.get(self.origin(variable), ())) > 1

    def _move(self, variable: Variable, layout: Layout | None, exact: bool = True) -> Variable:
        """Provide a variable in `layout`. Once a Partial is reduced, later uses start from that."""
        value = self.value(variable)
        moved = (self.out.provide if exact else self.out.operand)(value, layout)
        if value.layout and value.layout.is_partial and layout and layout.mesh == value.layout.mesh:
            if not layout.is_partial or value.layout.reduced() != layout.reduced():
                self._values[self.origin(variable)] = moved
        return moved

    def _reduced(self, variable: Variable) -> Variable:
        value = self.value(variable)
        if value.layout is None or is_list(value):
            return value
        return self._move(variable, value.layout.reduced())

    def _copy(
        self,
        op: Op,
        inputs: Sequence[Variable],
        layouts: Sequence[Layout | None],
        blocks: Sequence[Block] = (),
    ) -> Sequence[Variable]:
        results = [(out.type, layout) for out, layout in zip(op.outputs, layouts, strict=True)]
        return self.out.emit(op.primitive, inputs, results, op.attrs, blocks)

    def _visit(self, op: Op) -> Sequence[Variable]:
        inputs = [self.value(variable) for variable in op.inputs]
        if op.blocks:
            if not any(value.layout for value in inputs) and not _holds_a_layout(op):
                return self._copy(op, inputs, [None] * len(op.outputs), op.blocks)
            return self._loop(op) if op.is_loop else self._conditional(op)
        if op.body:
            return self._call(op, op.body)
        outputs = self._straight(op, inputs)
        if _is_blank(op, inputs, self.out.blanks):
            self.out.blanks.update(outputs)
        return outputs

    def _straight(self, op: Op, inputs: list[Variable]) -> Sequence[Variable]:
        if op.primitive is moves.reshard:
            moved = self._move(op.inputs[0], fit(op.attrs["layout"], op.outputs[0].type))
            self.pinned[op.outputs[0]] = moved
            return [moved]
        if op.primitive is moves.align_gradient:
            return [self._align(op)]
        if op.primitive is moves.from_local:
            (joined,) = self._copy(op, [self._move(op.inputs[0], None)], [op.attrs["layout"]])
            self.pinned[op.outputs[0]] = joined
            return [joined]
        if op.primitive is moves.to_local:
            return self._copy(op, [self._move(op.inputs[0], op.attrs["layout"])], [None])
        if not any(value.layout for value in inputs):
            outputs = self._copy(op, inputs, [None] * len(op.outputs))
            if outputs:
                self.out.note_creation(outputs[0], None)
            return outputs
        if op.primitive is size_of:
            return self._size_of(op, inputs[0])
        if (body := as_reductions(op, inputs[0])) is not None:
            self._values[body.params[0]] = self._reduced(op.inputs[0])
            self._visit_all(body.ops)
            return [self._reduced(body.results[0])]
        return self._list_op(op, inputs) if is_list_op(op) else self._tensor_op(op, inputs)

    def _size_of(self, op: Op, value: Variable) -> Sequence[Variable]:
        size, result = value.shape[op.attrs["axis"]], op.outputs[0]
        if size is None:
            return self._copy(op, [value], [value.layout and Layout.replicated(value.layout.mesh)])
        known = {"value": np.asarray(size, result.dtype)}
        return self.out.emit(constant, [], [(result.type, None)], known)

    def _operands(self, op: Op, layouts: Sequence[Layout | None]) -> Sequence[Variable]:
        return [
            self.out.blank(variable.type, layout)
            if index in op.primitive.shape_only and (variable.type.is_static or is_list(variable))
            else self._move(variable, layout, exact=False)
            for index, (variable, layout) in enumerate(zip(op.inputs, layouts, strict=True))
        ]

    def _tensor_op(self, op: Op, inputs: list[Variable]) -> Sequence[Variable]:
        free = [i for i in op.primitive.shape_only if inputs[i].type.is_static]
        layouts = [value.layout for value in inputs]
        if any(layout for i, layout in enumerate(layouts) if i not in free):
            layouts = [None if i in free else layout for i, layout in enumerate(layouts)]
        choice = choose(
            signature_of(op),
            layouts,
            zeros=[i for i, value in enumerate(inputs) if value in self.out.blanks] + free,
            shared=[i for i, variable in enumerate(op.inputs) if self._is_shared(variable)],
            shrinking=[i for i, value in enumerate(inputs) if _shrinks(op, i, value)],
        )
        self._note_gathers(op, inputs, choice)
        outputs = self._copy(op, self._operands(op, choice.operands), choice.results)
        if outputs:
            self.out.note_creation(outputs[0], choice)
        return outputs

    def _list_op(self, op: Op, inputs: list[Variable]) -> Sequence[Variable]:
        layouts = [self.out.as_used(value).layout for value in inputs]
        for index, variable in enumerate(op.inputs):
            if (layout := layouts[index]) and not is_list(variable) and self._is_shared(variable):
                layouts[index] = layout.reduced()
        empty = [index for index, value in enumerate(inputs) if value in self.out.blanks]
        operands, results = choose_for_list(op, layouts, empty, self._plain_lists)
        if any(fit(to, out.type) != to for to, out in zip(results, op.outputs, strict=True)):
            raise ListConflictError("The elements of a run-time list differ in a sharded dim.")
        return self._copy(op, self._operands(op, operands), results)

    def _align(self, op: Op) -> Variable:
        source = op.inputs[0]
        held = self.value(source).layout
        primal = self.value(op.inputs[1]).layout if op.inputs[1:] else op.attrs["layout"]
        target = fit(moves.gradient_layout(held, primal), source.type)
        if target is None:
            return self.value(source)
        users = self._users.get(op.outputs[0], [])
        if self._is_shared(source):
            target = target.reduced()
        elif (
            held
            and held.mesh == target.mesh
            and all(u and u.primitive in (reshape, transpose) for u in users)
        ):
            # This is a stored weight's gradient only once it is turned back, and has met that of
            # the weight's other uses. Then one reduction serves them all.
            for dim, (own, to) in enumerate(zip(held.placements, target.placements, strict=True)):
                if own.is_partial() and isinstance(to, StoredShard):
                    target = target.with_placement(dim, own)
        # The gradient of a broadcast value is about to be summed: its blocks can be summed first.
        summed = all(user and user.primitive in (reduce_sum, sum_like) for user in users)
        if (summed or op.attrs.get("is_guess")) and held and held.mesh == target.mesh:
            pairs = zip(held.placements, target.placements, strict=True)
            kept = (own if own.is_shard() and to.is_replicated() else to for own, to in pairs)
            target = Layout(target.mesh, tuple(kept))
        return self._move(source, target)

    def _note_gathers(self, op: Op, inputs: Sequence[Variable], choice: Choice) -> None:
        for value in inputs:
            likely = elements(value.type) if None in value.shape else count_elements(value.shape)
            size = estimate(likely) * value.dtype.itemsize
            if not value.layout or value.layout.mesh != choice.mesh or size < _LARGE_BYTES:
                continue
            cuts = zip(value.layout.placements, choice.ways, choice.mesh.shape, strict=True)
            if value not in self.out.blanks and any(
                type(p) is Shard and way.factor is None and count > 1 for p, way, count in cuts
            ):
                message = (
                    f"`{op.type}` cannot run on the blocks of a {unnamed(value.type)} tensor laid "
                    f"out as {value.layout}, so each rank gathers it ({size / 1e6:.1f} MB). Shard "
                    "another dim, or call dist.reshard yourself if that is what you want."
                )
                self.gathers.append((message, op.location))

    def _predicate(self, variable: Variable) -> Variable:
        layout = self.value(variable).layout
        return self._move(variable, layout and Layout.replicated(layout.mesh))

    def _start(self, value: Variable) -> _Start:
        return _Start(value.layout, value in self.out.blanks)

    def _enter(self, variable: Variable, params: Sequence[Variable], reduce: bool) -> Variable:
        """An operand of an op with blocks, in a layout that its params can have."""
        value = self._reduced(variable) if reduce else self.value(variable)
        layout = value.layout
        for param in params:
            layout = fit(layout, param.type)
        return self.out.provide(value, layout)

    def _call(self, op: Op, body: Body) -> Sequence[Variable]:
        def completed() -> tuple[Body, list[Gather], list[bool], bool]:
            walk = _Walk(body.block, starts, self._plain_lists, self._loops)
            block = walk.out.close([*map(walk.out.as_used, walk.results)])
            blank = [result in walk.out.blanks for result in walk.results]
            return body.with_block(block), walk.gathers, blank, any(map(_meets, block.ops))

        def repeat(inner: Op, inputs: Sequence[Variable]) -> Sequence[Variable]:
            self.out.location = inner.location
            return self._copy(inner, inputs, [output.layout for output in inner.outputs])

        operands = [self._enter(variable, (), self._is_shared(variable)) for variable in op.inputs]
        starts = [self._start(value) for value in operands]
        names = [start.layout.mesh._names for start in starts if start.layout]
        laid_out, gathers, blank, sends = body.derive((complete, *starts, *names), completed)
        self.gathers += gathers
        outputs: Sequence[Variable]
        if sends:  # In line, its collectives can share buckets with those of other calls.
            outputs = laid_out.block.evaluate(operands, repeat)
        else:
            results = [(result.type, result.layout) for result in laid_out.block.results]
            outputs = self.out.emit(op.primitive, operands, results, {"body": laid_out})
        self.out.blanks.update(out for out, known in zip(outputs, blank, strict=True) if known)
        return outputs

    def _conditional(self, op: Op) -> Sequence[Variable]:
        operands = [
            self._enter(variable, [b.params[i] for b in op.blocks], self._is_shared(variable))
            for i, variable in enumerate(op.inputs[1:])
        ]
        starts = [self._start(value) for value in operands]
        arms = [_Walk(block, starts, self._plain_lists, self._loops) for block in op.blocks]
        columns = list(zip(*(arm.results for arm in arms), strict=True))
        layouts, blank = [], []
        for output, values in zip(op.outputs, columns, strict=True):
            pairs = list(zip(arms, values, strict=True))
            real = [(arm, value) for arm, value in pairs if value not in arm.out.blanks]
            # What only one arm gives is a residual, whose users in that arm know best.
            given = [arm.out.as_used(v) if len(real) == 1 else v for arm, v in real or pairs]
            layouts.append(fit(_meet(given), output.type))
            blank.append(not real)
        blocks = []
        for arm in arms:
            results = [arm.out.provide(*pair) for pair in zip(arm.results, layouts, strict=True)]
            blocks.append(arm.out.close(results))
            self.gathers += arm.gathers
        outputs = self._copy(op, [self._predicate(op.inputs[0]), *operands], layouts, blocks)
        self.out.blanks.update(out for out, known in zip(outputs, blank, strict=True) if known)
        return outputs

    def _loop(self, op: Op) -> Sequence[Variable]:
        count, body = op.carried, op.blocks[0]
        operands = [
            self._enter(variable, [param], reduce=index >= count or self._is_shared(variable))
            for index, (variable, param) in enumerate(zip(op.inputs[1:], body.params, strict=True))
        ]
        starts = [self._start(value) for value in operands]
        # A loop around this one is walked several times too, mostly with the same layouts.
        if (key := (op, *starts)) not in self._loops:
            self._loops[key] = self._completed_loop(body, starts, count)
        block, layouts, gathers = self._loops[key]
        self.gathers += gathers
        operands[:count] = [self.out.provide(*p) for p in zip(operands, layouts, strict=False)]
        return self._copy(op, [self._predicate(op.inputs[0]), *operands], layouts, [block])

    def _completed_loop(self, body: Block, starts: list[_Start], count: int) -> _Loop:
        # While the layouts are sought, what starts blank counts as blank on every trip. So a sum of
        # Partial terms stays Partial, and a stack takes the layout of what is pushed on it.
        if any(start.blank for start in starts[:count]):
            starts = self._settle(body, starts, count)[0]
            starts[:count] = [_Start(start.layout) for start in starts[:count]]
        starts, walk = self._settle(body, starts, count)
        layouts = [start.layout for start in starts[:count]]
        ends = [walk.out.provide(*pair) for pair in zip(walk.results[1:], layouts, strict=True)]
        return walk.out.close([walk._predicate(body.results[0]), *ends]), layouts, walk.gathers

    def _settle(self, body: Block, starts: list[_Start], count: int) -> tuple[list[_Start], _Walk]:
        """Walk a loop's body until the layouts that it carries stop changing."""
        for remaining in reversed(range(_MAX_PASSES)):
            walk = _Walk(body, starts, self._plain_lists, self._loops)
            following = list(starts)
            for index, (start, end) in enumerate(
                zip(starts[:count], walk.results[1:], strict=True)
            ):
                if end not in walk.out.blanks and (start.blank or not is_list(end)):
                    layout = end.layout if start.blank else _widen(start.layout, end.layout)
                    following[index] = _Start(fit(layout, body.params[index].type), start.blank)
            if following == starts or not remaining:
                break
            starts = following
        return starts, walk


def _meet(values: Sequence[Variable]) -> Layout | None:
    """The layout in which the arms of a conditional give one of its results."""
    layouts = [value.layout for value in values]
    if len(set(layouts)) == 1:
        return layouts[0]
    mesh = common_mesh([value.type for value in values], layouts)
    columns = zip(*(to.placements for to in layouts if to and to.mesh == mesh), strict=True)
    placements = tuple(_first_shard(*column) for column in columns)
    return Layout(mesh, placements) if placements else Layout.replicated(mesh)


def _widen(start: Layout | None, end: Layout | None) -> Layout | None:
    """The layout for a loop to carry. It moves only from Partial to Replicate to Shard."""
    if start is None:
        return end and end.reduced()
    if end is None or end.mesh != start.mesh:
        return start.reduced()
    pairs = zip(start.placements, end.placements, strict=True)
    return Layout(start.mesh, tuple(a if a == b else _first_shard(a, b) for a, b in pairs))


def _first_shard(*placements: Placement) -> Placement:
    return next((placement for placement in placements if placement.is_shard()), REPLICATE)


def _shrinks(op: Op, position: int, operand: Variable) -> bool:
    """Whether `op` is known to scale by this operand without making anything larger, if at all."""
    if position in op.primitive.shape_only:
        return True
    if op.primitive is divide and position == 1 and _is_mean(*op.inputs):
        return True
    if op.primitive not in (multiply, divide) or (factor := constant_of(operand)) is None:
        return False
    return bool((abs(factor) <= 1 if op.primitive is multiply else abs(factor) >= 1).all())


def _is_mean(total: Variable, count: Variable) -> bool:
    """Whether a sum is divided by an open size, which is 0 only if there is nothing to sum."""
    summing, casting = total.producer, count.producer
    if not (summing and summing.primitive is reduce_sum and casting and casting.primitive is cast):
        return False
    return divides(_product_in(casting.inputs[0]), count_elements(summing.inputs[0].shape))


def _product_in(scalar: Variable) -> Size:
    """What it holds, if that is a product of sizes; or else 0."""
    if (op := scalar.producer) is None or scalar.type != SIZE:
        return 0
    if op.primitive is multiply:
        return _product_in(op.inputs[0]) * _product_in(op.inputs[1])
    if op.primitive is constant:
        return int(op.attrs["value"])
    return op.attrs["value"] if op.primitive is extent else 0


def _is_blank(op: Op, inputs: Sequence[Variable], blanks: set[Variable]) -> bool:
    if op.primitive is constant:
        return not op.attrs["value"].tobytes().strip(b"\0")
    if op.primitive.keeps_zeros:
        return inputs[0] in blanks
    return op.primitive in (undefined, list_new)


def _meets(op: Op) -> bool:
    """Whether the partitioner may have ranks meet for a completed op."""
    return may_send(op) or op.primitive in (moves.first_copy, moves.from_local)


def _holds_a_layout(op: Op) -> bool:
    """Whether its blocks may name one, or have a tentative one from staging, which may not hold."""
    blocks = [nested for block in op.blocks for nested in block.nested()]
    ops = [inner for block in blocks for inner in block.ops]
    variables = (
        *(p for block in blocks for p in block.params),
        *(v for o in ops for v in o.outputs),
    )
    return any(inner.attrs.get("layout") or inner.body for inner in ops) or any(
        v.layout for v in variables
    )
