"""Calls."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node


class ConvertCalls(Pass):
    """Route each callee through an operator, so that it can be converted when it is called.

    Before:  helper(x, scale=2)
    After:   _jst.call(helper)(x, scale=2)

    Builtins that look at their caller's frame are called directly.
    """

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        callee = node.func
        if self.scope.is_frame_call(node):
            if callee.id in ("eval", "exec"):
                return node
            return self.expression(f"_jst.visible(NAMES, {self.unit.prefix!r})", node, NAMES=node)
        if self.is_operator(callee) or (isinstance(callee, gast.Name) and callee.id == "globals"):
            return node
        if isinstance(callee, gast.Attribute) and callee.end_lineno != node.lineno:
            # In a chain of methods over several lines, Python reports the line of each method.
            node.lineno = callee.end_lineno
            node.col_offset = max(callee.end_col_offset - len(callee.attr), 0)
        node.func = self.wrap("call", callee)
        return node

    def visit_FunctionDef(self, node: Node) -> Node:
        self.generic_visit(node)
        node.decorator_list = [self.wrap("call", decorator) for decorator in node.decorator_list]
        return node

    visit_ClassDef = visit_AsyncFunctionDef = visit_FunctionDef
