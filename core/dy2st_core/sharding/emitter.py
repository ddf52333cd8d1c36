"""Writes one block of a completed Program, and supplies its values in the layouts asked for."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dy2st_core.ir import (
    Block,
    Layout,
    ListType,
    Location,
    Op,
    Primitive,
    Purity,
    Type,
    Variable,
    append_op,
    append_param,
    needed_ops,
)
from dy2st_core.ops.layout import reshard
from dy2st_core.ops.lists import list_new
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import constant, expand
from dy2st_core.sharding.choice import Choice, elements, refine, signature_of, whole
from dy2st_core.sharding.lists import ListConflictError
from dy2st_core.sharding.plan import plan_reshard
from dy2st_core.sharding.stored import Gathers, is_stored

_MAX_CREATION_DEPTH = 64


@dataclass(frozen=True)
class _Creation:
    """How a created value is made, so that it can be made again, a block at a time."""

    op: Op
    choice: Choice | None
    depth: int


@dataclass
class Emitter:
    """A block under construction."""

    block: Block = field(default_factory=Block)
    location: Location | None = None
    # Values that can be had in any layout for nothing: zeros, empty lists and undefined values.
    blanks: set[Variable] = field(default_factory=set)
    _creations: dict[Variable, _Creation] = field(default_factory=dict)
    _copies: dict[tuple[Variable, Layout | None], Variable] = field(default_factory=dict)
    _remade: dict[Variable, Variable] = field(default_factory=dict)
    _gathers: Gathers = field(default_factory=Gathers)

    def param(self, like: Variable, layout: Layout | None, blank: bool = False) -> Variable:
        """Add a param."""
        param = append_param(self.block, like.type, layout, like.label)
        if blank:
            self.blanks.add(param)
        return param

    def emit(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        results: Sequence[tuple[Type, Layout | None]],
        attrs: dict[str, Any],
        blocks: Sequence[Block] = (),
    ) -> Sequence[Variable]:
        """Add an op whose results have these types and layouts."""
        types = [type for type, _ in results]
        op = append_op(self.block, primitive, inputs, attrs, blocks, self.location, types)
        for output, (_, layout) in zip(op.outputs, results, strict=True):
            output.layout = layout
        return op.outputs

    def note_creation(self, value: Variable, choice: Choice | None) -> None:
        """Remember how `value` was made, if that was from nothing or from smaller values.

        Such a value takes its layout from its users: no rank makes more of it than they need.
        """
        op = value.producer
        if op is None or op.primitive.sharding is None or op.primitive.purity != Purity.PURE:
            return
        size = elements(value.type)
        large = [operand for operand in op.inputs if elements(operand.type) >= size]
        if (
            len(op.outputs) == 1
            and size > 1
            and all(operand in self._creations for operand in large)
        ):
            depths = [self._creations[v].depth for v in op.inputs if v in self._creations]
            if (depth := 1 + max(depths, default=0)) <= _MAX_CREATION_DEPTH:
                self._creations[value] = _Creation(op, choice, depth)

    def as_used(self, value: Variable) -> Variable:
        """A created value in the layout that its users gave it; any other value as it is."""
        return self._remade.get(value, value)

    def operand(self, value: Variable, layout: Layout | None) -> Variable:
        """`provide`, but a plain tensor may stand for a replicated one."""
        if value.layout is None and layout == (layout and Layout.replicated(layout.mesh)):
            if not isinstance(value.type, ListType):
                return value
        return self.provide(value, layout)

    def provide(self, value: Variable, layout: Layout | None) -> Variable:
        """`value` in `layout`."""
        if value.layout == layout:
            return value
        if (value, layout) in self._copies:
            return self._copies[value, layout]
        if value in self.blanks and (blank := self._blank_like(value, layout)) is not None:
            return blank
        if isinstance(value.type, ListType):
            raise ListConflictError("A run-time list would have to hold tensors of two layouts.")
        if is_stored(value) and (recent := self._gathers.reusable(value, layout)) is not None:
            return recent
        source = value if layout is None else self._remake(value, layout)
        moved = source
        if source.layout != layout:
            (moved,) = self.emit(reshard, [source], [(value.type, layout)], {"layout": layout})
        # A gathered weight is not kept, or backward would hold the whole model.
        if is_stored(value):
            self._gathers.note(value, moved)
        else:
            self._copies[value, layout] = moved
        return moved

    def blank(self, type: Type, layout: Layout | None) -> Variable:
        """Zeros of a static type, or an empty list."""
        if isinstance(type, ListType):
            (made,) = self.emit(list_new, [], [(type, layout)], {"element": type.element})
        else:
            scalar = type._replace(shape=())
            zero = self.emit(constant, [], [(scalar, None)], {"value": np.zeros((), type.dtype)})
            reduced = layout and layout.reduced()
            (made,) = self.emit(expand, zero, [(type, reduced)], {"shape": type.shape})
            if reduced != layout:
                (made,) = self.emit(reshard, [made], [(type, layout)], {"layout": layout})
        self.blanks.add(made)
        return made

    def _blank_like(self, value: Variable, layout: Layout | None) -> Variable | None:
        if value.producer and value.producer.primitive is undefined:
            (made,) = self.emit(undefined, [], [(value.type, layout)], value.producer.attrs)
            self.blanks.add(made)
            return made
        if isinstance(value.type, ListType) or value.type.is_static:
            return self.blank(value.type, layout)
        return None

    def _remake(self, value: Variable, layout: Layout) -> Variable:
        """Make a created value again, already cut, if its way to `layout` starts with cuts."""
        creation = self._creations.get(value)
        if creation is None:
            return value
        steps = plan_reshard(value.layout or Layout.replicated(layout.mesh), layout)
        cuts = list(itertools.takewhile(lambda step: step.kind == "slice", steps))
        if not cuts:
            return value
        cut = cuts[-1].target
        op, signature = creation.op, signature_of(creation.op)
        choice = creation.choice or Choice(cut.mesh, (whole(signature),) * cut.mesh.ndim)
        refined = refine(signature, choice, cut)
        if refined is None:
            return value
        inputs = [self.operand(*pair) for pair in zip(op.inputs, refined.operands, strict=True)]
        self.location, user = op.location, self.location
        (made,) = self.emit(op.primitive, inputs, [(value.type, refined.results[0])], op.attrs)
        self.location = user
        self.note_creation(made, refined)
        self._remade[value] = made
        return made

    def close(self, results: Sequence[Variable]) -> Block:
        """Set the results, and drop the values that were made again and so lost their users."""
        self.block.ops, self.block.results = needed_ops(self.block.ops, results), list(results)
        return self.block
