"""Declarations, which are only valid where they stand, and so cannot move into a block."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node


class RemoveDeclarations(Pass):
    """Drop `global`, `nonlocal` and the annotations of locals; the prologue declares them anew.

    Before:  total: float = 0.0
    After:   total = 0.0

    Python never evaluates an annotation inside a function, but a bare one does make a name local.
    """

    def run(self, body: list[Node]) -> list[Node]:
        kept = [node for node in body if not isinstance(node, (gast.Global, gast.Nonlocal))]
        return self.visit_all(kept)

    def visit_Global(self, node: Node) -> list[Node]:
        return self.statements("pass", node)

    visit_Nonlocal = visit_Global

    def visit_AnnAssign(self, node: Node) -> list[Node]:
        if node.value is not None:
            return self.statements("TARGET = VALUE", node, TARGET=node.target, VALUE=node.value)
        if not isinstance(node.target, gast.Name):
            return [node]
        self.scope.undeclared.add(node.target.id)
        return self.statements("pass", node)
