"""Keeps the cost of writing into a part of a tensor to that of the part.

A patch, a `scatter` or an `update_slice`, works in place if its operand is dead. So small reads of
that operand come first, and are stored. And a patch of a part that is then put back is one patch:

    Before:  y = scatter(x, i, scatter(gather(x, i), j, u));  v = gather(gather(x, i), k)
    After:   v = x[i, k];  x[i, j] = u
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from dy2st_core.codegen.loops.indices import long_dims, squeezed_to
from dy2st_core.codegen.lower import halves
from dy2st_core.codegen.lower.nodes import NestBuilder, Node, Scope
from dy2st_core.codegen.lower.tensors import patch
from dy2st_core.ir import Block, Op, Variable
from dy2st_core.ir.affine import Index
from dy2st_core.ir.dtypes import has_c_type
from dy2st_core.ir.extents import atoms_of, estimate
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.extents import resized
from dy2st_core.ops.indexing import COMBINING_MODES, gather, scatter
from dy2st_core.ops.shapes import flip, iota, reshape, slice_, transpose, update_slice, within
from dy2st_core.passes.rewrite import made_by

_SELECTING = (gather, slice_, reshape, resized, transpose, flip)


class Patches:
    """How to lower a block: its `ops` in order, and which values must or must not be stored.

    Of each of the `chains`, only the outermost patch is among the ops.
    """

    def __init__(self, block: Block) -> None:
        self._users: defaultdict[Variable, list[Op | None]] = defaultdict(list)
        for op in block.ops:
            for variable in op.inputs:
                self._users[variable].append(op)
        for variable in block.results:
            self._users[variable].append(None)
        self.chains: dict[Op, list[Op]] = {}
        self._inner: set[Op | None] = set()
        for op in reversed(block.ops):
            if op not in self._inner and _is_patch(op) and (inner := self._within(op)):
                self.chains[op] = [op, *inner]
                self._inner.update(inner)
        self.stored: set[Variable] = set()
        self.unstored: set[Variable] = set()
        ops = [op for op in block.ops if op not in self._inner]
        self.ops = [*self._reads_first(ops, self._last_reads(ops, _patched(block)))]

    def _only_use(self, variable: Variable) -> Op | None:
        return variable.producer if len(self._users[variable]) == 1 else None

    def _within(self, outer: Op) -> list[Op]:
        """The ops that patch the part which `outer` puts back."""
        op, found = self._only_use(outer.inputs[-1]), list[Op]()
        if (
            op
            and op.primitive is reshape
            and long_dims(op.inputs[0].shape) == long_dims(op.outputs[0].shape)
        ):
            found.append(op)
            op = self._only_use(op.inputs[0])
        if op is None or not _is_patch(op):
            return []
        taken = made_by(op.inputs[0], reshape) if found else None
        if bool(found) != bool(taken) or not _puts_back(outer, (taken or op).inputs[0]):
            return []
        return [*found, op, *self._within(op)]

    def _last_reads(self, ops: Sequence[Op], patched: set[Variable]) -> dict[Variable, int]:
        """For each value that is patched, the position of the last small read of it."""
        last = {}
        for position, op in enumerate(ops):
            if op.primitive not in _SELECTING or not op.outputs[0].type.is_static:
                continue
            part = op.outputs[0]
            whole = _whole(part)
            if all(self._selects(user, part) for user in self._users[part]):
                if (
                    op.primitive is gather
                    and _has_strides(op.inputs[1])
                    and (whole in patched or whole.producer is None)
                ):
                    self.unstored.update([part, op.inputs[1]] if op.inputs[1].shape else [part])
            elif whole in patched and has_c_type(part.dtype) and _is_small(part, whole):
                self.stored.add(part)
                last[whole] = position
        return last

    def _selects(self, user: Op | None, part: Variable) -> bool:
        """Whether it reads only some of `part`, or hands it on."""
        if user is None or part in user.inputs[1:]:
            return False
        return user.primitive in _SELECTING or user in self._inner

    def _reads_first(self, ops: Sequence[Op], last_reads: dict[Variable, int]) -> Iterator[Op]:
        held: list[Op] = []
        until = -1
        for position, op in enumerate(ops):
            inputs = {v for each in self.chains.get(op, [op]) for v in each.inputs}
            follows = any(earlier.outputs[0] in inputs for earlier in held)
            wait = last_reads.get(_whole(op.inputs[0]), -1) if _is_patch(op) else -1
            if wait > position or (follows and (_is_patch(op) or op.primitive.is_view)):
                held.append(op)
                until = max(until, wait)
                continue
            if follows or position > until:
                yield from held
                held = []
            yield op
        yield from held


def lower_chain(scope: Scope, chain: Sequence[Op], node: Callable[[Variable], Node]) -> Node:
    """One patch for several, the outermost first."""

    def locate(nest: NestBuilder) -> Index:
        index = nest.index
        for op in reversed(chain):
            shape = op.outputs[0].shape
            if op.primitive is update_slice:
                index = within(index, op.attrs["bounds"])
            elif op.primitive is scatter:
                axis, batch = op.attrs["axis"], op.attrs["batch"]
                index = nest.selecting(node(op.inputs[1]), index, shape, axis, batch)  # type: ignore[arg-type]
            else:
                index = squeezed_to(index, op.inputs[0].shape, shape)
        return index

    x, last = node(chain[0].inputs[0]), chain[-1]
    if any(0 in op.outputs[0].shape for op in chain):
        return x
    combine = COMBINING_MODES.get(last.attrs.get("mode", "set"))
    return patch(scope, x, node(last.inputs[-1]), locate, combine)


def _is_patch(op: Op) -> bool:
    if op.primitive not in (scatter, update_slice) or halves.accumulates(op):
        return False
    return all(v.type.is_static and has_c_type(v.dtype) for v in op.inputs)


def _puts_back(outer: Op, part: Variable) -> bool:
    """Whether `part` is what `outer` overwrites, element for element."""
    if outer.primitive is scatter and (outer.attrs["mode"] != "set" or outer.inputs[1].shape):
        return False
    take = made_by(part, gather if outer.primitive is scatter else slice_)
    if take is None or [*take.inputs] != [*outer.inputs[:-1]]:
        return False
    return take.attrs.items() <= outer.attrs.items()


def _patched(block: Block) -> set[Variable]:
    """The values that some op of the block would overwrite if they were dead."""
    found: set[Variable] = set()
    for op in block.ops:
        operands = [op.inputs[0]] if _is_patch(op) else []
        for inner in op.blocks:
            within_it = _patched(inner)
            pairs = zip(inner.params, op.inputs[1:], strict=True)
            operands += [operand for param, operand in pairs if param in within_it]
        found.update(map(_whole, operands))
    return found


def _whole(part: Variable) -> Variable:
    while (op := part.producer) and op.primitive in _SELECTING:
        part = op.inputs[0]
    return part


def _has_strides(index: Variable) -> bool:
    """Whether it is one position, or a range of them."""
    op = index.producer
    if op is not None and op.primitive is add and not op.inputs[1].shape:
        return _has_strides(op.inputs[0])
    return not index.shape or made_by(index, iota) is not None


def _is_small(part: Variable, whole: Variable) -> bool:
    """Or whether it may be, as it lacks a symbolic dim."""
    few, all_ = (math.prod(size or 0 for size in x.shape) for x in (part, whole))
    return 2 * estimate(few) <= estimate(all_) or not {*atoms_of([all_])} <= {*atoms_of([few])}
