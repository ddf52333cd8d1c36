"""Attributes, subscripts, arithmetic and `with`: whatever calls a special method of an object."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node


class WrapReceivers(Pass):
    """Let the stager stand in for the object whose special method Python is about to call.

    Before:  self.total = self.items[0] + x
    After:   _jst.at(self).total = _jst.at(_jst.at(_jst.at(self).items)[0]) + x

    The syntax stays, and with it the order of evaluation and the mangling of private names.
    """

    def visit_Attribute(self, node: Node) -> Node:
        if not self.is_operator(node):
            node.value = self.wrap("at", self.generic_visit(node).value)
        return node

    visit_Subscript = visit_Attribute

    def visit_BinOp(self, node: Node) -> Node:
        if not _is_literal(node):
            node.left = self.wrap("at", self.generic_visit(node).left)
        return node

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        if len(node.ops) == 1:
            node.left = self.wrap("at", node.left)
        return node

    def visit_UnaryOp(self, node: Node) -> Node:
        if not _is_literal(node):
            node.operand = self.wrap("at", self.generic_visit(node).operand)
        return node

    def visit_withitem(self, node: Node) -> Node:
        node.context_expr = self.wrap("at", self.generic_visit(node).context_expr)
        return node


def _is_literal(node: Node) -> bool:
    if isinstance(node, gast.BinOp):
        return _is_literal(node.right) and _is_literal(node.left)
    if isinstance(node, gast.UnaryOp):
        return _is_literal(node.operand)
    return isinstance(node, gast.Constant)
