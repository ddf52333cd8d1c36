"""`assert`."""

from __future__ import annotations

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node


class ConvertAsserts(Pass):
    """Turn `assert` into a call, so that a test on a tensor can become an op.

    Before:  assert x.min() > 0, describe(x)
    After:   if __debug__: _jst.assert_(x.min() > 0, lambda: describe(x))

    As in Python, the message is computed only on failure, and `-O` removes the check.
    """

    def visit_Assert(self, node: Node) -> list[Node]:
        if node.msg is None:
            return self.statements("if __debug__: _jst.assert_(TEST)", node, TEST=node.test)
        if not self.scope.can_defer(node.msg):
            node.test = self.wrap("truth", node.test)
            return [node]
        form = "if __debug__: _jst.assert_(TEST, lambda: MESSAGE)"
        return self.statements(form, node, TEST=node.test, MESSAGE=node.msg)
