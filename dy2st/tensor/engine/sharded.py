"""Eager values that have a layout. Each op is a Program of one op, completed and partitioned."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from dy2st_core.ir import (
    Array,
    Builder,
    Deferred,
    Layout,
    ListType,
    Primitive,
    Program,
    TensorType,
    Type,
    Value,
    grad_mode,
)
from dy2st_core.ir.mesh import ProcessMesh, Shard
from dy2st_core.ops.layout import reshard
from dy2st_core.ops.shapes import size_of
from dy2st_core.pipeline import Compilation
from dy2st_core.runtime import mpi
from dy2st_core.runtime.checker import Checker, fingerprint_of
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.interpreter import Kernels, interpret
from dy2st_core.sharding.choice import elements

_SLAB_ELEMENTS = 1 << 17
# By layout: this rank's part, or None for the whole, and a fingerprint. Optimizers' states share.
_initialisers: WeakKeyDictionary[Program, dict[Any, tuple[Program | None, int]]] = (
    WeakKeyDictionary()
)


def evaluate(
    primitive: Primitive,
    operands: Sequence[Array],
    attrs: dict[str, Any],
    types: Sequence[Type],
    kernels: Kernels = None,
) -> list[Array]:
    """Run one op of which an operand has a layout, or which has a `layout` attribute."""
    if primitive.is_identity:
        return [operand.untracked() for operand in operands[: len(types)]]
    if primitive is size_of:
        return [Array(np.asarray(operands[0].shape[attrs["axis"]], types[0].dtype))]
    params = tuple([(operand.type, operand.layout) for operand in operands])
    # Meshes that differ only in their names are equal, but a result must keep its operand's.
    given = (*[operand.layout for operand in operands], attrs.get("layout"))
    names = tuple([layout.mesh._names for layout in given if layout])
    program, layouts, checker = _plan(primitive, mpi.rank(), params, names, **attrs)
    fingerprints = checker.admit(operands)
    blocks = interpret(program, [operand.data for operand in operands], kernels)
    if (
        primitive is reshard
        and blocks[0].base is not None
        and blocks[0].size < operands[0].data.size
    ):
        blocks = [blocks[0].copy()]  # A view would keep the whole tensor alive.
    results = [
        Array(block if kernels else np.asarray(block), known_type(type, block, layout), layout)
        for block, type, layout in zip(blocks, types, layouts, strict=True)
    ]
    checker.mark(operands, results, fingerprints)
    return results


@functools.lru_cache(20_000)
def _plan(
    primitive: Primitive, rank: int, params: Sequence[Any], names: Hashable, /, **attrs: Any
) -> tuple[Program, list[Layout | None], Checker]:
    builder = Builder()
    operands = [builder.param(type, layout) for type, layout in params]
    program = Program(builder.close(builder.emit(primitive, operands, attrs)))
    compilation = Compilation(program, rank=rank, stage="simplified")  # one op is simple already
    for op in compilation["runnable"].all_ops():
        op.location = None  # The plan serves every line, and a traceback has the right one.
    layouts = [layout for _, layout in compilation.results]
    return compilation["runnable"], layouts, compilation.checker


def known_type(type: Type, block: Any, layout: Layout | None) -> Type:
    """`type` with the sizes that the data decides. Such dims are never sharded."""
    if type.is_static or isinstance(type, ListType):
        return type
    shape = np.shape(block)
    if layout is not None and layout.mesh.size < mpi.world_size():
        root, world = layout.mesh.process_ids[0], tuple(range(mpi.world_size()))
        mpi.meet(f"an op on rank {root} whose shape depends on the data")
        sizes = np.array(shape, np.int64)
        shape = tuple(mpi.transport.broadcast(sizes, world, root, [len(type.shape)]).tolist())
    pairs = zip(type.shape, shape, strict=True)
    return TensorType(type.dtype, tuple(own if size is None else size for size, own in pairs))


def materialize(value: Value) -> Array:
    """This rank's block of a Deferred or a Zero. No more than the block is ever made."""
    layout = value.layout
    assert layout is not None
    if not isinstance(value, Deferred):
        layout = layout.reduced()
        shape: Any = layout.local_shape(value.shape, mpi.rank())
        return Array(np.zeros(shape, value.dtype), value.type, layout)
    own = _initialisers.setdefault(value.program, {})
    if (key := (layout, mpi.rank())) not in own:
        is_whole = layout.is_replicated and layout.mesh.contains(mpi.rank())
        own[key] = None if is_whole else _partitioned(value, mpi.rank()), fingerprint_of(value)
    program, fingerprint = own[key]
    made = Array(run_initialiser(program or value.program), value.type, layout)
    made.fingerprint = fingerprint
    return made


def run_initialiser(program: Program) -> Any:
    """The result of a Program with no params, made a few rows at a time where that is possible.

    Random numbers pass through several 64-bit temporaries, which would dwarf a large result. The
    partitioner gives the slabs: each is the block of one rank of an imagined mesh.
    """
    result = program.block.results[0]
    shape: Any = result.shape
    count = min(math.prod(shape) // _SLAB_ELEMENTS, shape[0] if shape else 0)
    if count > 1:
        slabs = Deferred(program, Layout(ProcessMesh(list(range(count))), (Shard(0),)))
        made = (out for op in _partitioned(slabs, 0).block.ops for out in op.outputs)
        if all(elements(out.type) < math.prod(shape) for out in made):
            array, rows = np.empty(shape, result.dtype), -(-shape[0] // count)
            for index in range(count):
                array[index * rows :][:rows] = interpret(_partitioned(slabs, index), ())[0]
            return array
    return np.asarray(interpret(program, ())[0])


def _partitioned(value: Deferred, rank: int) -> Program:
    with Builder() as builder, grad_mode(False):
        program = Program(builder.close([builder.lift(value)]))
    return Compilation(program, rank=rank, stage="simplified")["partitioned"]


def global_array(value: Array) -> Any:
    """The whole value, as a NumPy array. Collective unless it is replicated."""
    layout = value.layout
    if devices.in_use:
        value = value.with_data(devices.to_host(value.data))
    if layout is None:
        return value.data
    if not layout.mesh.contains(mpi.rank()):
        raise RuntimeError(
            f"Rank {mpi.rank()} holds no data of this tensor, which lives on the ranks "
            f"{layout.mesh.process_ids}. First bring it to a mesh with this rank, by dist.reshard."
        )
    if layout.is_replicated:
        return value.data
    return _moved(value, Layout.replicated(layout.mesh)).data


def from_global(array: Any, layout: Layout | None) -> Array:
    """This rank's block of an array that every rank holds."""
    if layout is None:
        return Array(array)
    return _moved(Array(array), layout)


def _moved(value: Array, layout: Layout) -> Array:
    return evaluate(reshard, [value], {"layout": layout}, [value.type])[0]
