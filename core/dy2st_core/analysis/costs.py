"""What one rank's sized Program sends, computes, and leaves to Python."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dy2st_core.analysis.sizes import CallSizes
from dy2st_core.codegen.loops.nests import Step
from dy2st_core.codegen.loops.steps import Callback, walk
from dy2st_core.ir import Block, ListType, Location, Op, Program, Purity
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ops import collectives
from dy2st_core.ops.effects import host_call, print_
from dy2st_core.runtime.mpi.transport import messages


@dataclass(frozen=True)
class Collective:
    """One request to MPI. `bytes` is what this rank puts in, or None if only the run knows."""

    kind: str
    bytes: int | None
    ranks: list[int]
    file: str | None
    line: int | None


@dataclass(frozen=True)
class PythonOp:
    """An op for which generated code calls back into Python."""

    op: str
    reason: str
    file: str | None
    line: int | None


def _in_order(block: Block) -> Iterator[Op]:
    for op in block.ops:
        yield op
        for inner in op.blocks:
            yield from _in_order(inner)


def _place(location: Location | None) -> tuple[str | None, int | None]:
    return (None, None) if location is None else (location.file, location.line)


def find_collectives(
    program: Program, sizes: CallSizes, rank: int, default: Location | None
) -> list[Collective]:
    """In the order of the Program. Those with no line of their own are put at `default`."""
    return [
        Collective(op.type, payload, _group(op, rank), *_place(op.location or default))
        for op in _in_order(program.block)
        if op.primitive.is_collective and op.primitive is not collectives.check_schedule
        for payload in _payloads(op, sizes, rank)
    ]


def _group(op: Op, rank: int) -> list[int]:
    if op.primitive is collectives.exchange:
        return sorted({rank, *(peer for peer, _ in (*op.attrs["sends"], *op.attrs["receives"]))})
    return sorted(op.attrs["ranks"])


def _payloads(op: Op, call: CallSizes, rank: int) -> Sequence[int | None]:
    if op.primitive is collectives.exchange:
        transfers = (*op.attrs["sends"], *op.attrs["receives"])
        regions = [region for peer, region in transfers if peer != rank]
        moved = sum(math.prod(stop - start for start, stop in region) for region in regions)
        return [call.exact(moved * op.outputs[0].dtype.itemsize)] if regions else []
    blocks = op.outputs if op.primitive is collectives.broadcast else op.inputs
    sizes = [call.exact_bytes(block.type) for block in blocks]
    known = [size for size in sizes if size is not None]
    if op.primitive is not collectives.all_reduce or len(known) < len(sizes):
        return sizes
    return [total for part in messages(known) if (total := sum(known[index] for index in part))]


def describe_group(ranks: Sequence[int], meshes: Sequence[ProcessMesh], rank: int) -> str:
    """The ranks of a collective, by the mesh dims along which they lie if there are such."""
    for mesh in (mesh for mesh in meshes if mesh.contains(rank)):
        for count in range(1, mesh.ndim + 1):
            for dims in itertools.combinations(range(mesh.ndim), count):
                if sorted(mesh._group(dims, rank)) == list(ranks):
                    return f"{len(ranks)} ranks along {', '.join(mesh.dim_names[d] for d in dims)}"
    return f"{len(ranks)} ranks"


def count_flops(program: Program, sizes: CallSizes) -> int:
    """Two for each term of a product, and one for each element of other floating-point work."""
    return sum(sizes.likely(_flops(op)) for op in program.all_ops())


def _flops(op: Op) -> int:
    if op.body:
        return sum(map(_flops, op.body.block.ops))
    return (
        op.primitive.flops(op)
        if op.primitive.flops and is_differentiable(op.outputs[0].dtype)
        else 0
    )


def find_python_ops(steps: Sequence[Step], default: Location | None) -> list[PythonOp]:
    """Collectives are left out, and so are the callbacks that only raise an error."""
    callbacks = (step for step in walk(steps) if isinstance(step, Callback))
    return [
        PythonOp(op.type, _reason(op), *_place(op.location or default))
        for step in callbacks
        if (op := step.op) is not None
        and not op.primitive.is_collective
        and (step.outputs or op.primitive in (print_, host_call))
    ]


def _reason(op: Op) -> str:
    types = [value.type for value in (*op.inputs, *op.outputs)]
    if op.primitive.purity is Purity.EFFECT:
        return "it has an effect in Python"
    if any(isinstance(type, ListType) for type in types):
        return "it works on a run-time list"
    if not all(type.is_static for type in types):
        return "a size is known only when it has run"
    dtypes = " and ".join(dict.fromkeys(type.dtype.name for type in types))
    return f"it has no generated kernel for {dtypes}"
