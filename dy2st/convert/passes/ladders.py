"""Long chains of `elif`."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node

_LONGEST_NESTED = 16


class FlattenLadders(Pass):
    """Choose an arm by number and then bisect, since each `elif` would otherwise nest one deeper.

    Before:  if a: first()
             elif b: second()
             else: third()
    After:   arm = 2
             if arm == 2 and a: arm = 0
             if arm == 2 and b: arm = 1
             if arm < 1: first()
             else:
                 if arm < 2: second()
                 else: third()

    Exactly one arm still runs, so a variable that every arm sets is known to be set.
    """

    def visit_If(self, node: Node) -> list[Node]:
        rungs = [node]
        while len(rungs[-1].orelse) == 1 and isinstance(rungs[-1].orelse[0], gast.If):
            rungs.append(rungs[-1].orelse[0])
        if len(rungs) <= _LONGEST_NESTED or self.scope.reads_frame:
            return [self.generic_visit(node)]
        arm = self.unit.variable("arm")
        self.scope.locals.add(arm)
        last = len(rungs)
        choice = self.statements("ARM = LAST", node.test, ARM=arm, LAST=last)
        form = "if ARM == LAST and TEST: ARM = NUMBER"
        for number, rung in enumerate(rungs):
            test = rung.test
            choice += self.statements(form, test, ARM=arm, LAST=last, TEST=test, NUMBER=number)
        bodies = [*(rung.body for rung in rungs), rungs[-1].orelse]

        def bisect(start: int, stop: int) -> list[Node]:
            if stop - start == 1:
                return self.visit_all(bodies[start])
            middle = (start + stop) // 2
            lower, upper = bisect(start, middle), bisect(middle, stop)
            form, at = "if ARM < MIDDLE: LOWER\nelse: UPPER", rungs[middle - 1].test
            return self.statements(form, at, ARM=arm, MIDDLE=middle, LOWER=lower, UPPER=upper)

        return choice + bisect(0, len(bodies))
