"""`match` statements."""

from __future__ import annotations

import gast

from dy2st.convert.analysis import bound_names
from dy2st.convert.passes.base import Pass
from dy2st.convert.templates import constant
from dy2st.convert.tree import Node

_STRUCTURAL = """
match SUBJECT:
    case _:
        return True
return False
"""


class ConvertMatches(Pass):
    """Turn `match` into a chain of `if`, so that a value pattern or a guard can test a tensor.

    Before:  match mode:
                 case 0 | 1: first()
                 case [x, y] if x > y: second()
    After:   subject = mode
             if subject == 0 or subject == 1: first()
             elif case(subject) and x > y: second()

    Python itself still takes structures apart, in a function `case` that binds the captures.
    """

    def visit_Match(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        if self.scope.reads_frame or node in self.unit.finished:
            return [node]
        subject = self.unit.temporary("subject")
        setup = self.statements("NAME = VALUE", node.subject, NAME=subject, VALUE=node.subject)
        chain: list[Node] = []
        for case in reversed(node.cases):
            tests = [*self._tests(case.pattern, subject, setup), *filter(None, [case.guard])]
            if not tests:
                chain = case.body
                continue
            test = _join(gast.And(), tests, case.pattern)
            form = "if TEST: BODY\nelse: REST"
            chain = self.statements(form, case.pattern, TEST=test, BODY=case.body, REST=chain)
        return setup + chain

    def _tests(self, pattern: Node, subject: str, setup: list[Node]) -> list[Node]:
        """Expressions that all hold if `pattern` matches. Adds what they call to `setup`."""
        if isinstance(pattern, gast.MatchValue):
            return [self.expression("S == VALUE", pattern, S=subject, VALUE=pattern.value)]
        if isinstance(pattern, gast.MatchSingleton):
            value = constant(pattern.value, pattern)
            return [self.expression("S is VALUE", pattern, S=subject, VALUE=value)]
        if isinstance(pattern, gast.MatchOr):
            options = [self._tests(option, subject, setup) for option in pattern.patterns]
            return [_join(gast.Or(), [_join(gast.And(), o, pattern) for o in options], pattern)]
        tests, parameter = [], self.unit.temporary("subject")
        if isinstance(pattern, gast.MatchAs):
            tests = self._tests(pattern.pattern, subject, setup) if pattern.pattern else []
            if pattern.name is None:
                return tests
            body = self.statements("NAME = S\nreturn True", pattern, NAME=pattern.name, S=parameter)
        else:
            body = self.statements(_STRUCTURAL, pattern, SUBJECT=parameter)
            body[0].cases[0].pattern = pattern
            self.unit.finished.add(body[0])
        name = self.unit.temporary("case")
        declarations = self.scope.declarations(bound_names(body))
        setup.append(self.function(name, [parameter], declarations + body, pattern))
        self.unit.finished.add(setup[-1])
        return [*tests, self.expression("CASE(S)", pattern, CASE=name, S=subject)]


def _join(operator: Node, tests: list[Node], at: Node) -> Node:
    if len(tests) > 1:
        return gast.copy_location(gast.BoolOp(operator, tests), at)
    return tests[0] if tests else constant(True, at)
