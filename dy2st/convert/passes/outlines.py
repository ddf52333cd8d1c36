"""The readable form of control flow."""

from __future__ import annotations

import gast

from dy2st.convert.analysis import assigns_from, bound_names, loop_variables
from dy2st.convert.passes.control_flow import ConvertControlFlow
from dy2st.convert.passes.declarations import RemoveDeclarations
from dy2st.convert.passes.super_calls import SpellOutSuper
from dy2st.convert.scope import FunctionScope
from dy2st.convert.tree import Node, walk


class OutlineControlFlow(ConvertControlFlow):
    """Do as ConvertControlFlow, but with plain names, and so that no other pass need follow.

    Before:  if x > 0: y = x * 2
    After:   y: object
             def if_true():
                 nonlocal y
                 y = x * 2
             _jst.if_(x > 0, if_true)
    """

    def __init__(self, scope: FunctionScope, taken: set[str]) -> None:
        super().__init__(scope)
        self.taken = taken
        self.numbered: dict[type[Node], list[Node]] = {}

    def run(self, body: list[Node]) -> list[Node]:
        scope = self.scope
        self.loop_variables = loop_variables(body) & scope.locals
        scope.locals -= self.loop_variables
        body = super().run(body)
        declared = (node for node in walk(body) if isinstance(node, (gast.Global, gast.Nonlocal)))
        moved = (scope.globals | scope.nonlocals).difference(*(node.names for node in declared))
        prologue = scope.declarations(moved)
        for name in sorted(scope.locals - scope.parameters - bound_names(body)):
            prologue += self.statements("NAME: object", scope.function, NAME=name)
        return prologue + body

    def _name(self, hint: str, statement: Node | None = None) -> str:
        """The blocks of the second `if` are `if_true_2` and `if_false_2`."""
        alike = self.numbered.setdefault(type(statement), [])
        alike += [] if statement in alike else [statement]
        name = f"{hint}_{number + 1}" if (number := alike.index(statement)) else hint
        while name in self.taken:
            name += "_"
        return name

    def _block_body(self, block: list[Node]) -> list[Node]:
        block = RemoveDeclarations(self.scope).visit_all(SpellOutSuper(self.scope).run(block))
        return super()._block_body(block)

    def _trip(self, loop: Node) -> tuple[str, list[Node]]:
        name = getattr(loop.target, "id", None)
        if name in self.loop_variables and not assigns_from(loop.body[0], name):
            return name, loop.body
        return super()._trip(loop)

    def _test(self, loop: Node, into: list[Node]) -> Node:
        loop.test = SpellOutSuper(self.scope).run([loop.test])[0]
        if not (declarations := self.scope.declarations(bound_names([loop.test]))):
            return super()._test(loop, into)
        # In a lambda, `:=` would bind a variable of the lambda's own.
        body = declarations + self.statements("return TEST", loop.test, TEST=loop.test)
        into.append(self.function(name := self._name("while_test", loop), [], body, loop.test))
        return self.expression("NAME", loop.test, NAME=name)
