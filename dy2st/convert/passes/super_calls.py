"""`super()` with no arguments."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node


class SpellOutSuper(Pass):
    """Give `super` the arguments that it would look for in a frame that is no longer the method's.

    Before:  super().forward(x)
    After:   super(__class__, self).forward(x)
    """

    def run(self, body: list[Node]) -> list[Node]:
        args = self.scope.function.args
        self.positional = [*args.posonlyargs, *args.args]
        applies = self.scope.in_class and self.positional and "super" not in self.scope.locals
        return self.visit_all(body) if applies else body

    def visit_Call(self, node: Node) -> Node:
        match self.generic_visit(node):
            case gast.Call(func=gast.Name(id="super"), args=[], keywords=[]):
                return self.expression("super(__class__, SELF)", node, SELF=self.positional[0].id)
        return node
