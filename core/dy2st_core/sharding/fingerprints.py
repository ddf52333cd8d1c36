"""Fingerprints: numbers that are equal on all ranks only if the ranks mean the same tensor.

A distributed value's fingerprint is a digest of how it was computed, from the contents of the plain
tensors and numbers at the start. So it costs nothing for each element, and the blocks of one tensor
share it. Ranks compare those of what they are about to send, and of the state that they update.

For a whole Program, each variable's fingerprint is worked out once, as a linear form of those of
the params, modulo a prime. A sum has no order, so ranks may differ in the order of their params and
of their ops, and in whatever only plain results depend on.
"""

from __future__ import annotations

import operator
import zlib
from collections.abc import Container, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from dy2st_core.ir import Layout, Location, Op, Program, Variable
from dy2st_core.ir.dtypes import is_signed_int
from dy2st_core.ir.extents import symbols_of
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ir.types import carried_symbol, unnamed
from dy2st_core.ops import layout as moves
from dy2st_core.ops.collectives import digest_of
from dy2st_core.ops.elementwise import random_bits
from dy2st_core.ops.shapes import constant
from dy2st_core.sharding.choice import union_mesh
from dy2st_core.sharding.propagation import meshes_of
from dy2st_core.sharding.resharding import steps_of

MODULUS = 2**31 - 1
# So few, as in an eager op, are quicker in Python than in NumPy.
_FEW_TERMS = 64

# A coefficient for each param, and then a constant.
_Form: TypeAlias = NDArray[np.uint64]


def checksum(array: Any) -> int:
    """The CRC-32 of a NumPy array's elements, in row-major order. Checkpoints store it."""
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


def of_contents(array: Any) -> int:
    """The fingerprint of a NumPy array's elements, or of its sizes if it has none."""
    return (checksum(array) if array.size else sum(array.shape)) % MODULUS


def of_op(op: Op) -> int:
    """A digest of what an op does, without its operands."""
    if op.primitive is constant:
        return of_contents(op.attrs["value"])
    # Other attributes hold text or Python objects, whose spelling may differ between processes.
    numeric = sorted((key, item) for key, item in op.attrs.items() if _is_numeric(item))
    return _digest(f"{op.type} {numeric} {[unnamed(output.type).shape for output in op.outputs]}")


def _is_numeric(item: object) -> bool:
    if isinstance(item, (tuple, list)):
        return all(map(_is_numeric, item))
    return item is None or isinstance(item, (int, float))


def is_cut_apart(layout: Layout | None) -> bool:
    """Whether no two ranks hold the same element, so that their copies of the whole may differ."""
    if layout is None:
        return False
    pairs = zip(layout.placements, layout.mesh.shape, strict=True)
    return all(placement.is_shard() or count == 1 for placement, count in pairs)


def lays_out_plain(op: Op) -> bool:
    """Whether `op` makes a distributed tensor of a plain one."""
    moving = op.primitive in (moves.reshard, moves.from_local)
    return moving and op.inputs[0].layout is None and op.attrs["layout"] is not None


def ignores_contents(op: Op) -> bool:
    """Whether each rank gives the op data of its own, rather than a copy of what all have."""
    if op.primitive is moves.from_local:
        return not op.attrs["layout"].is_replicated
    if op.primitive in (moves.reshard, random_bits):
        plain = op.primitive is random_bits or op.inputs[0].layout is None
        return plain and is_cut_apart(op.outputs[0].layout)
    return op.primitive.is_collective or op.primitive is moves.first_copy


def communicates(op: Op, team: ProcessMesh) -> bool:
    """Whether a completed op is a reshard in which ranks need each other's data."""
    source = op.inputs[0].layout if op.primitive is moves.reshard else None
    if source is None:
        return False
    target = op.outputs[0].layout or Layout.replicated(team)
    return any(step.communicates for step in steps_of(source, target, op.inputs[0].shape))


@lru_cache(maxsize=1024)
def share_of(mesh: ProcessMesh, rank: int) -> int:
    """Weights that add up to zero over the mesh, and are zero outside it.

    If the mesh's ranks agree on a number, its weighted sum over any group around them vanishes. So
    one sum checks many meshes at once.
    """
    first, *others = mesh.process_ids
    if rank == first:
        return -sum(share_of(mesh, other) for other in others) % MODULUS
    return _digest(f"{mesh.process_ids} {rank}") if rank in others else 0


class ProgramPrints:
    """What one rank needs to know of a completed Program, to check a call and to mark its results.

    `inputs` lists the params that matter, `compared` those on which the ranks must agree, and
    `results` the results that get a fingerprint, by their places among those that are no updates.
    `requests` has the lines at which the user, rather than completion, lays out a plain tensor.
    """

    def __init__(
        self, program: Program, rank: int, requests: Container[Location | None] = ()
    ) -> None:
        block, self._rank, self._requests = program.block, rank, requests
        self.makes_replicas = False
        self.team = union_mesh(meshes_of(program))
        self._width = len(block.params) + 1
        self._shared = self._constant(0)  # what the ranks must agree on, weighted for this one
        self._used: dict[ProcessMesh, _Form] = {}  # the same for each mesh, with no weights
        self._sent = 0
        carried = enumerate(carried_symbol(param.type) for param in block.params)
        self._carriers = {symbol: index for index, symbol in reversed([*carried]) if symbol}
        ends = block.evaluate(map(self._param, range(len(block.params))), self._op)
        # For each updated param, what tells its next value from others; None if its contents do.
        self.stamps = self._note_updates(program, ends)
        given = [index for index in range(len(ends)) if index not in program.updates]
        self.results = [place for place, i in enumerate(given) if _is_marked(block.results[i])]
        forms = np.array([self._shared, *(ends[given[place]] for place in self.results)])
        own = [form for mesh, form in self._used.items() if mesh.contains(rank)]
        used = np.any([self._constant(0), *own], axis=0)
        self.inputs: list[int] = np.flatnonzero((forms.any(axis=0) | used)[:-1]).tolist()
        self.compared: list[int] = np.flatnonzero(used[:-1]).tolist()
        forms = forms[:, [*self.inputs, -1]]
        self._rows: list[list[int]] = forms.tolist() if forms.size <= _FEW_TERMS else []
        # Fingerprints are multiplied in halves, so that a long sum of products cannot overflow.
        self._forms = np.stack([forms, (forms << 16) % MODULUS], 2).reshape(len(forms), -1)

    def evaluate(self, inputs: Sequence[int]) -> list[int]:
        """This rank's term of a sum that is zero if all agree; then the results' fingerprints."""
        if self._rows:
            return [sum(map(operator.mul, row, inputs), row[-1]) % MODULUS for row in self._rows]
        halves = np.array([*inputs, 1], "<u4").view("<u2")
        return (self._forms.dot(halves) % MODULUS).tolist()  # type: ignore[no-any-return]

    def _constant(self, number: int) -> _Form:
        form = np.zeros(self._width, np.uint64)
        form[-1] = number % MODULUS
        return form

    def _param(self, index: int) -> _Form:
        form = self._constant(0)
        form[index] = 1
        return form

    def _sizes(self, op: Op) -> list[_Form]:
        """What stands for the open dims that `op` mentions, if it has any."""
        if not self._carriers:
            return []
        form, shapes = self._constant(0), (output.shape for output in op.outputs)
        params = sorted(map(self._carriers.__getitem__, symbols_of(*op.attrs.values(), *shapes)))
        form[params] = [_factor(place, -4) for place in range(len(params))]
        return [form] if params else []

    def _mixed(self, digest: int, operands: Iterable[_Form]) -> _Form:
        form = self._constant(_factor(digest, -1))
        for position, operand in enumerate(operands):
            form = (form + operand * _factor(digest, position)) % MODULUS
        return form

    def _require(self, form: _Form, mesh: ProcessMesh, occasion: int) -> None:
        """The ranks of `mesh` must agree on `form`."""
        weighted = form * _factor(occasion, -2) % MODULUS
        self._used[mesh] = (self._used.get(mesh, 0) + weighted) % MODULUS
        self._shared = (self._shared + weighted * share_of(mesh, self._rank)) % MODULUS

    def _note_updates(
        self, program: Program, ends: Sequence[_Form]
    ) -> list[tuple[int, int | None]]:
        """The ranks must agree on the next value of whatever they must agree on now.

        Other state, such as an average of the weights, may be one rank's own. If nothing is sent,
        that cannot be told apart, and all distributed state counts.
        """
        params = program.block.params
        settled: dict[int, set[ProcessMesh]] = {index: set() for index in program.updates.values()}
        while fresh := [
            (result, index, mesh)
            for result, index in program.updates.items()
            for mesh in self._sharers(index, params[index].layout)
            if mesh not in settled[index]
        ]:
            for result, index, mesh in fresh:
                self._require(ends[result], mesh, 0)
                settled[index].add(mesh)
                self.makes_replicas = True
        stamps = []
        for result, index in program.updates.items():
            layout = params[index].layout
            # Unsharded Programs advance the generator's counter too, and leave no stamp.
            trusted = settled[index] and (layout or not is_signed_int(params[index].dtype))
            is_stamped = trusted or (layout and not layout.is_replicated)
            stamps.append((index, int(ends[result][-1]) if is_stamped else None))
        return stamps

    def _sharers(self, param: int, layout: Layout | None) -> list[ProcessMesh]:
        """The meshes whose ranks must agree on a param. A plain one may matter to few."""
        meshes = [mesh for mesh, form in self._used.items() if form[param]]
        return meshes if layout is None else [layout.mesh] * bool(meshes or not self._sent)

    def _op(self, op: Op, operands: list[_Form]) -> list[_Form]:
        if op.body:
            return op.body.block.evaluate(operands, self._op)
        if op.blocks:
            return self._loop(op, operands) if op.is_loop else self._arms(op, operands)
        if op.primitive is moves.reshard and (source := op.inputs[0].layout):
            return [self._move(op, source, operands[0])]
        digest, read = of_op(op), [] if ignores_contents(op) else operands
        if read and op.location in self._requests and lays_out_plain(op):
            self._require(operands[0], op.attrs["layout"].mesh, 0)
            self.makes_replicas = True
        read = [*read, *(sizes := self._sizes(op))]
        for form in sizes if op.primitive is moves.from_local else ():
            self._require(form, op.attrs["layout"].mesh, 0)
        return [self._mixed(digest + index, read) for index in range(len(op.outputs))]

    def _move(self, op: Op, source: Layout, form: _Form) -> _Form:
        if not communicates(op, self.team):
            return form
        self._sent += 1
        self._require(form, source.mesh, self._sent)
        for sizes in self._sizes(op):
            self._require(sizes, self.team, self._sent)
        target = op.outputs[0].layout
        within = all(map(source.mesh.contains, (target.mesh if target else self.team).process_ids))
        # Ranks outside a mesh need not have its inputs, so they cannot know its fingerprints.
        return form if within else self._constant(_factor(self._sent, -3))

    def _arms(self, op: Op, operands: list[_Form]) -> list[_Form]:
        arms = [block.evaluate(operands[1:], self._op) for block in op.blocks]
        return [
            self._mixed(1, [*column, *self._steering(op.inputs[0], operands[0], output)])
            for output, column in zip(op.outputs, zip(*arms, strict=True), strict=True)
        ]

    def _loop(self, op: Op, operands: list[_Form]) -> list[_Form]:
        body, sent = op.blocks[0], self._sent
        again, *ends = body.evaluate(operands[1:], self._op)
        # On later trips, anything that is carried may have reached anything else on its mesh.
        carried: dict[ProcessMesh, _Form] = {}
        for output, end in zip(op.outputs, ends, strict=True):
            if output.layout:
                carried[output.layout.mesh] = (carried.get(output.layout.mesh, 0) + end) % MODULUS
        for mesh, form in carried.items() if self._sent > sent else ():
            self._require(form, mesh, -sent - 1)
        results = []
        for output, start, end in zip(op.outputs, operands[1:], ends, strict=False):
            others = [carried[output.layout.mesh]] if output.layout else []
            others += self._steering(op.inputs[0], operands[0], output)
            others += self._steering(body.results[0], again, output)
            results.append(self._mixed(2, [start, end, *others]))
        return results

    def _steering(self, predicate: Variable, form: _Form, output: Variable) -> list[_Form]:
        """A predicate's part in a result. Ranks outside its mesh are only told the outcome."""
        mesh = output.layout.mesh if output.layout else self.team
        known = not predicate.layout or all(map(predicate.layout.mesh.contains, mesh.process_ids))
        return [form] if known else []


def _is_marked(result: Variable) -> bool:
    """A plain result goes by its contents, unless they may be undefined: an untaken arm's are."""
    return bool(result.layout or (result.producer and result.producer.blocks))


def _digest(text: str) -> int:
    return digest_of(text) % (MODULUS - 1) + 1


@lru_cache(maxsize=1 << 14)
def _factor(digest: int, position: int) -> int:
    return _digest(f"{digest} {position}")
