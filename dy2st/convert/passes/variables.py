"""Reads of variables, and the prologue that declares them."""

from __future__ import annotations

from typing import Any

import gast

from dy2st.convert.analysis import comprehension_variables
from dy2st.convert.passes.base import Pass
from dy2st.convert.scope import FunctionScope
from dy2st.convert.tree import SCOPES, Node, children, walk


class ConvertVariables(Pass):
    """Route through an operator each read whose value the stager may have to guard or to merge.

    Before:  y = SCALE * total
    After:   y = _jst.outer(lambda: SCALE) * _jst.load(total)

    Two rules of Python need help inside a generated function: reading an unset local raises
    UnboundLocalError, and `:=` binds in the user's function rather than in a lambda.
    """

    def __init__(self, scope: FunctionScope, safe_reads: set[Node]) -> None:
        super().__init__(scope)
        self.safe_reads = safe_reads
        self.captured: set[str] = set()
        self.rebound: set[str] = set()
        self.private: set[str] = set()  # variables of the native comprehensions being visited
        self.in_generated = False
        self.in_expression_scope = False

    def run(self, body: list[Node]) -> list[Node]:
        self._survey(body)
        body = self.visit_all(body)
        at = self.scope.function
        if self.scope.is_lambda:
            for announce in self._announce(body[0]):
                form = "return ANNOUNCE or VALUE"
                body = self.statements(form, body[0], ANNOUNCE=announce.value, VALUE=body[0].value)
            return body
        prologue = self.scope.declarations(self.scope.globals | self.scope.nonlocals)
        moved = (self.rebound | self.scope.undeclared) & self.scope.locals
        start = gast.Pass(lineno=at.lineno, col_offset=0, end_lineno=at.lineno, end_col_offset=0)
        for name in sorted(moved - self.scope.parameters):
            prologue += self.statements("NAME: object", start, NAME=name)
        return prologue + self._announce(start) + body

    def _survey(self, body: list[Node]) -> None:
        """Find the locals that nested functions mention, and those that they may bind."""
        inner: list[Node] = []
        for node in walk(body):
            if isinstance(node, (*SCOPES, gast.GeneratorExp)):
                inner += children(node)
        for node in walk(inner, nested=True):
            if isinstance(node, gast.Name):
                self.captured.add(node.id)
            elif isinstance(node, gast.Nonlocal):
                self.rebound.update(node.names)
            elif isinstance(node, gast.NamedExpr):
                self.rebound.add(node.target.id)

    def _announce(self, at: Node) -> list[Node]:
        names = sorted((self.captured | self.rebound) & self.scope.locals)
        return self.statements("_jst.scope(lambda: (NAMES,))", at, NAMES=names) if names else []

    def visit_Name(self, node: Node) -> Node:
        name = node.id
        if not isinstance(node.ctx, gast.Load) or name in self.private:
            return node
        if name in self.scope.locals:
            if self.in_generated and node not in self.safe_reads:
                node = self.expression("_jst.bound(lambda: NAME)", node, NAME=node)
            return self.wrap("load", node) if name in self.rebound else node
        if name in (self.unit.prefix, "__debug__", "__class__"):
            return node
        if name in self.unit.temporaries or name in self.scope.unguarded:
            return node
        return self.expression("_jst.outer(lambda: NAME)", node, NAME=node)

    def visit_Assign(self, node: Node) -> Any:
        """Other threads can see a global or a nonlocal, so the stager must make the write."""
        self.generic_visit(node)
        name = getattr(node.targets[0], "id", None)
        if len(node.targets) > 1 or name not in self.scope.globals | self.scope.nonlocals:
            return node
        form = "_jst.assign(lambda: NAME, VALUE)"
        return self.statements(form, node, NAME=name, VALUE=node.value)

    def visit_NamedExpr(self, node: Node) -> Node:
        self.generic_visit(node)
        if not self.in_expression_scope or self.scope.is_lambda:
            return node
        self.scope.undeclared.add(node.target.id)
        form = "_jst.assign(lambda: NAME, VALUE)"
        return self.expression(form, node, NAME=node.target.id, VALUE=node.value)

    def visit_Lambda(self, node: Node) -> Node:
        if not self.is_generated(node):
            return self.generic_visit(node)
        around = self.in_generated, self.in_expression_scope
        self.in_generated, self.in_expression_scope = True, isinstance(node, gast.Lambda)
        self.generic_visit(node)
        self.in_generated, self.in_expression_scope = around
        return node

    visit_FunctionDef = visit_Lambda

    def visit_GeneratorExp(self, node: Node) -> Node:
        first = node.generators[0]
        outside, first.iter = self.visit(first.iter), None
        around = self.private, self.in_expression_scope
        self.private = self.private | comprehension_variables(node)
        self.in_expression_scope |= isinstance(node, gast.GeneratorExp)
        self.generic_visit(node)
        self.private, self.in_expression_scope = around
        first.iter = outside
        return node

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp
