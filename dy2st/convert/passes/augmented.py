"""Augmented assignment."""

from __future__ import annotations

import copy

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node

# `operator` names the others as gast does, less any "bit".
_NAMES = {"mult": "mul", "matmult": "matmul", "div": "truediv"}


class ExpandAugmented(Pass):
    """Split `+=` and its kin into a load, an operator and a store.

    Before:  self.counts[key()] += 1
    After:   a = self.counts
             b = key()
             a[b] = _jst.inplace("add", a[b], 1)

    As in Python, each part of the target is evaluated once, and before the value.
    """

    def visit_AugAssign(self, node: Node) -> list[Node]:
        setup: list[Node] = []
        target = node.target
        if not isinstance(target, gast.Name):
            target.value = self._keep(target.value, setup)
        if isinstance(target, gast.Subscript):
            target.slice = self._evaluate(target.slice, setup)
        current = copy.deepcopy(target)
        current.ctx = gast.Load()
        name = type(node.op).__name__.lower().removeprefix("bit")
        form = f"TARGET = _jst.inplace({_NAMES.get(name, name)!r}, OLD, VALUE)"
        return setup + self.statements(form, node, TARGET=target, OLD=current, VALUE=node.value)

    def _evaluate(self, part: Node, setup: list[Node]) -> Node:
        """Evaluate `part` in `setup`, and return an expression for it that can be repeated."""
        if part is None or isinstance(part, gast.Constant):
            return part
        if isinstance(part, gast.Slice):
            for field in part._fields:
                setattr(part, field, self._evaluate(getattr(part, field), setup))
        elif isinstance(part, gast.Tuple):
            part.elts = [self._evaluate(element, setup) for element in part.elts]
        elif isinstance(part, gast.Starred):
            part.value = self._keep(self.expression("(*ITEMS,)", part, ITEMS=part.value), setup)
        else:
            return self._keep(part, setup)
        return part

    def _keep(self, value: Node, setup: list[Node]) -> Node:
        name = self.unit.temporary("target")
        setup += self.statements("NAME = VALUE", value, NAME=name, VALUE=value)
        return self.expression("NAME", value, NAME=name)
