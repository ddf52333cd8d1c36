"""Code that reads variables where no operator sees it."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.templates import constant
from dy2st.convert.tree import Node, walk


class AnnounceHiddenReads(Pass):
    """Tell the stager what an import, a class body or `eval` reads, so that it can guard that.

    Before:  from config import RATE
             class Local: size = width
    After:   from config import RATE
             _jst.imported("config", None, "RATE")
             _jst.peek(lambda: (width,))
             class Local: size = width
    """

    def visit_ImportFrom(self, node: Node) -> list[Node]:
        module = "." * node.level + (node.module or "")
        form = f"_jst.imported({module!r}, {'__package__' if node.level else None}, NAMES)"
        names = [constant(alias.name, node) for alias in node.names]
        return [node, *self.statements(form, node, NAMES=names)]

    def visit_ClassDef(self, node: Node) -> list[Node]:
        names = (each for each in walk(node.body) if isinstance(each, gast.Name))
        read = sorted({name.id for name in names if isinstance(name.ctx, gast.Load)})
        peek = self.statements("_jst.peek(lambda: (NAMES,))", node, NAMES=read) if read else []
        self.unit.finished.update(statement.value.args[0] for statement in peek)
        return [*peek, self.generic_visit(node)]

    def visit_Call(self, node: Node) -> Node:
        self.generic_visit(node)
        if self.scope.is_frame_call(node) and node.args:
            if not isinstance(node.args[0], gast.Starred):
                node.args[0] = self.wrap("evaluated", node.args[0])
        return node
