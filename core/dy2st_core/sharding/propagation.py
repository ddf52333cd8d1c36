"""Tentative layouts, set on each op as it is staged. Completion has the last word."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from dy2st_core.ir import Block, Layout, Op, Program, TensorType, Type, append_op
from dy2st_core.ir.layout import REPLICATE
from dy2st_core.ir.mesh import Partial, ProcessMesh
from dy2st_core.ir.program import every_op
from dy2st_core.ops import layout as moves
from dy2st_core.ops.shapes import reshape, size_of
from dy2st_core.sharding.choice import Signature, choose, signature_of
from dy2st_core.sharding.lists import ListConflictError, choose_for_list, is_list_op
from dy2st_core.sharding.plan import LINEAR_REDUCTIONS


def propagate(op: Op) -> None:
    """Give the outputs of `op` the layouts that they would have eagerly. Nothing is inserted."""
    for output, layout in zip(op.outputs, _result_layouts(op), strict=False):
        output.layout = layout


def _result_layouts(op: Op) -> list[Layout | None]:
    layouts: list[Layout | None] = [value.layout for value in op.inputs]
    if op.primitive in (moves.reshard, moves.from_local):
        return [op.attrs["layout"]]
    if op.primitive is moves.align_gradient:
        return [moves.gradient_layout(layouts[0], op.attrs["layout"])]
    if op.body:
        return [result.layout for result in op.body.block.results]
    if op.primitive.is_identity:
        return layouts
    if op.primitive in (moves.to_local, size_of) or not op.outputs or not any(layouts):
        return []
    if is_list_op(op):
        plain = [index for index, layout in enumerate(layouts) if layout is None]
        with contextlib.suppress(ListConflictError):
            return choose_for_list(op, layouts, empty=plain)[1]
        return []
    results = choose(_likely_signature(op), layouts, tentative=True).results
    return [for_user(layout, out.type) for layout, out in zip(results, op.outputs, strict=True)]


def _likely_signature(op: Op) -> Signature:
    """A reshape most likely keeps the open dims at the front, as when it splits off the heads."""
    signature = signature_of(op)
    if op.primitive is not reshape or None not in op.inputs[0].shape:
        return signature
    rule, old, new = signature.rule, op.inputs[0].shape, op.outputs[0].shape
    before, after = [*rule.operands[0]], [*rule.results[0]]
    for axis, sizes in enumerate(zip(old, new, strict=False)):
        if before[axis] is None and after[axis] is None and 1 not in sizes:
            before[axis] = after[axis] = axis
        if sizes[0] != sizes[1] and None not in sizes:
            break
    likely = replace(rule, operands=[before, *rule.operands[1:]], results=[after])
    return replace(signature, rule=likely)


def for_user(layout: Layout, type: Type) -> Layout:
    """The layout in which a computed value is handed over.

    A single number is reduced, so that one rank can read it alone. So is a pending maximum or
    product, which no later op could carry further.
    """
    if not layout.is_partial:
        return layout
    if all(size == 1 for size in type.shape):
        return layout.reduced()
    placements = (
        REPLICATE if isinstance(p, Partial) and p.reduce_type() not in LINEAR_REDUCTIONS else p
        for p in layout.placements
    )
    return Layout(layout.mesh, tuple(placements))


def meshes_of(program: Program) -> list[ProcessMesh]:
    """Every mesh that the Program names, in the order in which it names them."""
    layouts = [param.layout for param in program.block.params]
    layouts += [op.attrs.get("layout") for op in every_op(program)]
    layouts += [output.layout for op in every_op(program) for output in op.outputs]
    return list(dict.fromkeys(layout.mesh for layout in layouts if layout))


def keep_plain_scalars(program: Program) -> Program:
    """`program`, with each scalar result that was staged as a plain tensor bound to stay one.

    Python reads such results, presence bits among them, on every rank. Completion may find that one
    depends on a mesh after all, since a loop's later trips can have other layouts than its first.
    """
    old = program.block
    block = Block(old.params, old.ops)
    for result in old.results:
        if result.layout is None and isinstance(result.type, TensorType) and not result.shape:
            (result,) = append_op(block, moves.reshard, [result], {"layout": None}).outputs
        block.results.append(result)
    return Program(block, dict(program.updates))


def is_joint(program: Program) -> bool:
    """Whether ranks share its work, rather than each being able to run it alone."""
    layouts = [param.layout for param in program.block.params]
    layouts += [op.attrs.get("layout") for op in every_op(program)]
    return any(layout and not layout.is_replicated for layout in layouts)


def is_sharded(program: Program) -> bool:
    """Whether any value of the Program has a layout."""
    if any(param.layout for param in program.block.params):
        return True
    return any(op.attrs.get("layout") for op in every_op(program))
