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
_NUMBERS = ("bool", "int", "float")


class ConvertMatches(Pass):
    """Turn `match` into a chain of `if`, so that a value pattern or a guard can test a tensor.

    Before:  match subject:
                 case 0 | 1: first()
                 case [x, 2] if x > 0: second()
    After:   if subject == 0 or subject == 1: first()
             elif split(subject) and b == 2 and bind(a) and x > 0: second()

    Python itself still takes a structure apart, one level at a time, in a function `split` that
    here binds `a` and `b`. As in CPython, `x` is bound only once the whole pattern has matched.
    """

    def visit_Match(self, node: Node) -> list[Node]:
        self.generic_visit(node)
        if self.scope.reads_frame or node in self.unit.finished:
            return [node]
        subject = self.unit.temporary("subject")
        self.setup = self.statements("NAME = VALUE", node.subject, NAME=subject, VALUE=node.subject)
        chain: list[Node] = []
        for case in reversed(node.cases):
            pattern = case.pattern
            self.captured = {name: self._variable() for name in sorted(bound_names([pattern]))}
            tests = self._tests(pattern, subject)
            tests += [self._bind(name, held, pattern) for name, held in self.captured.items()]
            tests += filter(None, [case.guard])
            if not tests:
                chain = case.body
                continue
            test = _join(gast.And(), tests, pattern)
            form = "if TEST: BODY\nelse: REST"
            chain = self.statements(form, pattern, TEST=test, BODY=case.body, REST=chain)
        return self.setup + chain

    def _tests(self, pattern: Node, subject: str) -> list[Node]:
        """Expressions that all hold if `pattern` matches."""
        match pattern:
            case gast.MatchValue(value=value):
                return [self.expression("S == VALUE", pattern, S=subject, VALUE=value)]
            case gast.MatchSingleton(value=value):
                value = constant(value, pattern)
                return [self.expression("S is VALUE", pattern, S=subject, VALUE=value)]
            case gast.MatchOr(patterns=options):
                each = [_join(gast.And(), self._tests(o, subject), pattern) for o in options]
                return [_join(gast.Or(), each, pattern)]
            case gast.MatchAs(pattern=inner, name=name):
                tests = self._tests(inner, subject) if inner else []
                return tests + ([self._bind(self.captured[name], subject, pattern)] if name else [])
            case gast.MatchClass(cls=gast.Name(id=kind), patterns=[] | [_], kwd_attrs=[]) if (
                kind in _NUMBERS and kind not in self.scope.locals
            ):
                test = self.expression("_jst.instance_of(S, KIND)", pattern, S=subject, KIND=kind)
                return [test, *(t for each in pattern.patterns for t in self._tests(each, subject))]
        return self._split(pattern, subject)

    def _split(self, pattern: Node, subject: str) -> list[Node]:
        """Match the outermost level of a sequence, mapping or class pattern, and then its parts."""
        later: list[Node] = []
        for parts in (pattern.patterns, getattr(pattern, "kwd_patterns", [])):
            for index, part in enumerate(parts):
                if isinstance(part, (gast.MatchAs, gast.MatchStar)):
                    if getattr(part, "pattern", None) is None:
                        part.name = self.captured.get(part.name)
                        continue
                held = self._variable()
                parts[index] = gast.copy_location(gast.MatchAs(None, held), part)
                later += self._tests(part, held)
        if isinstance(pattern, gast.MatchMapping):
            pattern.rest = self.captured.get(pattern.rest)
        parameter = self.unit.temporary("subject")
        body = self.statements(_STRUCTURAL, pattern, SUBJECT=parameter)
        body[0].cases[0].pattern = pattern
        self.unit.finished.add(body[0])
        return [self._call("split", parameter, body, subject, pattern), *later]

    def _variable(self) -> str:
        name = self.unit.variable("part")
        self.scope.locals.add(name)
        return name

    def _bind(self, name: str, source: str, at: Node) -> Node:
        """An expression that assigns, and holds."""
        parameter = self.unit.temporary("value")
        body = self.statements("NAME = VALUE\nreturn True", at, NAME=name, VALUE=parameter)
        return self._call("bind", parameter, body, source, at)

    def _call(self, hint: str, parameter: str, body: list[Node], argument: str, at: Node) -> Node:
        name = self.unit.temporary(hint)
        declarations = self.scope.declarations(bound_names(body))
        self.setup.append(self.function(name, [parameter], declarations + body, at))
        self.unit.finished.add(self.setup[-1])
        return self.expression("NAME(ARGUMENT)", at, NAME=name, ARGUMENT=argument)


def _join(operator: Node, tests: list[Node], at: Node) -> Node:
    if len(tests) > 1:
        return gast.copy_location(gast.BoolOp(operator, tests), at)
    return tests[0] if tests else constant(True, at)
