"""Guard clauses."""

from __future__ import annotations

import gast

from dy2st.convert.analysis import never_ends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node, blocks

# Deeper than this, blocks stay siblings, and the stager keeps a flag for "has jumped".
_DEEPEST = 10


class NestAfterExits(Pass):
    """Move the code after an arm that always leaves into the other arm, so that no flag is needed.

    Before:  if done: return x
             x = step(x)
    After:   if done: return x
             else: x = step(x)
    """

    def run(self, body: list[Node]) -> list[Node]:
        if not self.scope.suspends and not self.scope.reads_frame:
            self._nest(body, 0)
        return body

    def _nest(self, block: list[Node], depth: int) -> None:
        if depth >= _DEEPEST:
            return
        for index, statement in enumerate(block):
            if isinstance(statement, gast.If) and (rest := block[index + 1 :]):
                if (body_leaves := never_ends(statement.body)) or never_ends(statement.orelse):
                    (statement.orelse if body_leaves else statement.body).extend(rest)
                    del block[index + 1 :]
            for inner in blocks(statement):
                # An `if` in a `finally` stays native if it holds a jump, so it gets no more.
                if inner is not getattr(statement, "finalbody", None):
                    self._nest(inner, depth + 1)
