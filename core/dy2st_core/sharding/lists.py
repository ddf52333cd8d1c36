"""Layouts of run-time lists. A list has one layout, that of each of its elements.

A list that holds something cannot be resharded, so elements come to the list's layout, and only an
empty list takes the layout of what joins it.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence

from dy2st_core.ir import Layout, ListType, Op, Type, Value
from dy2st_core.ir.layout import REPLICATE
from dy2st_core.ir.mesh import Partial, Shard
from dy2st_core.sharding.plan import LINEAR_REDUCTIONS

Layouts = list[Layout | None]


class ListConflictError(NotImplementedError):
    """A list that holds something would have to change its layout."""


def is_list(value: Value) -> bool:
    """Whether `value` is a run-time list."""
    return isinstance(value.type, ListType)


def is_list_op(op: Op) -> bool:
    """Whether `op` reads or makes a list."""
    return any(map(is_list, (*op.inputs, *op.outputs)))


def fit(layout: Layout | None, type: Type) -> Layout | None:
    """`layout` without the cuts of dims whose size the data or a loop decides."""
    if layout is None or None not in type.shape:
        return layout
    placements = (
        REPLICATE if isinstance(p, Shard) and type.shape[p.get_dim()] is None else p
        for p in layout.placements
    )
    return Layout(layout.mesh, tuple(placements))


def choose_for_list(
    op: Op, layouts: Sequence[Layout | None], empty: Collection[int] = (), plain: bool = False
) -> tuple[Layouts, Layouts]:
    """The layouts of a list op's operands and results. With `plain`, new lists have no layout."""
    if op.primitive.list_roles is None:
        return [None] * len(op.inputs), [None] * len(op.outputs)
    operand_roles, result_roles = op.primitive.list_roles
    members = [index for index, role in enumerate(operand_roles) if role == "e"]
    filled = [i for i in members if is_list(op.inputs[i]) and i not in empty]
    if filled:
        element = layouts[filled[0]]
    else:
        element = None if plain else _for_new_list(layouts[members[-1]], op.outputs[0].type)
    by_role = {"e": element, "n": element and Layout.replicated(element.mesh)}
    if "j" in operand_roles + result_roles:
        by_role["j"] = element and _joined(element, op.attrs["axis"], op.attrs["stack"])
    operands = [by_role[role] for role in operand_roles]
    return operands, [by_role[role] for role in result_roles]


def _for_new_list(layout: Layout | None, type: Type) -> Layout | None:
    """A missing element counts as zero, which is a valid term of a sum and of nothing else."""
    if layout is None:
        return None
    kinds = {p.reduce_type() for p in layout.placements if isinstance(p, Partial)}
    return fit(layout if kinds <= LINEAR_REDUCTIONS else layout.reduced(), type)


def _joined(element: Layout, axis: int, stack: bool) -> Layout:
    if not stack:
        if any(placement.is_shard(axis) for placement in element.placements):
            raise ListConflictError("A run-time list is joined along a dim that is sharded.")
        return element
    placements = (
        Shard(p.get_dim() + 1) if isinstance(p, Shard) and p.get_dim() >= axis else p
        for p in element.placements
    )
    return Layout(element.mesh, tuple(placements))
