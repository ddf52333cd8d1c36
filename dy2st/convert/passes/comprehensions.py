"""List, set and dict comprehensions."""

from __future__ import annotations

import copy
from typing import Any

import gast

from dy2st.convert.analysis import bound_names, suspends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node, children, walk


class HoistComprehensions(Pass):
    """Write a comprehension as a function with loops, so that a tensor can filter or bound it.

    Before:  kept = [x for x in xs if x > 0]
    After:   def comprehension(iterable):
                 result = []
                 for x in iterable:
                     if x > 0: result.append(x)
                 return result
             kept = comprehension(xs)

    As in Python, the variables are private, `:=` binds outside, and the first iterable is
    evaluated outside. Generator expressions are lazy, and stay as they are; but where a builtin
    uses one up at once, as in `sum(x for x in xs if x > 0)`, the stager gets a list in its place.
    """

    def run(self, body: list[Node]) -> list[Node]:
        self.hoisted: list[Node] = []
        return body if self.scope.reads_frame else self.visit_all(body)

    def visit(self, node: Node) -> Any:
        if not isinstance(node, gast.stmt):
            return super().visit(node)
        around, self.hoisted = self.hoisted, []
        self.generic_visit(node)
        own, self.hoisted = self.hoisted, around
        return [*own, node]

    def visit_GeneratorExp(self, node: Node) -> Node:
        node.generators[0].iter = self.visit(node.generators[0].iter)
        return node

    def visit_Call(self, node: Node) -> Node:
        match node:
            case gast.Call(
                func=gast.Name(id="sum" | "min" | "max" | "list" as name),
                args=[gast.GeneratorExp() as lazy, *_],
            ) if self.scope.can_defer(lazy):
                twin = copy.deepcopy(lazy)
                self.unit.finished.update(n for n in walk([twin]) if isinstance(n, gast.Lambda))
                items = gast.copy_location(gast.ListComp(twin.elt, twin.generators), lazy)
                form = "ITEMS if _jst.drains(NAME) else LAZY"
                node.args[0] = self.expression(form, lazy, ITEMS=items, NAME=name, LAZY=lazy)
        return self.generic_visit(node)

    def visit_ListComp(self, node: Node) -> Node:
        return self._hoist(node, "[]", "RESULT.append(ITEM)", ITEM=node.elt)

    def visit_SetComp(self, node: Node) -> Node:
        return self._hoist(node, "{*()}", "RESULT.add(ITEM)", ITEM=node.elt)

    def visit_DictComp(self, node: Node) -> Node:
        step = "NAME = KEY\nRESULT[NAME] = VALUE"  # the key is evaluated first
        name = self.unit.temporary("key")
        return self._hoist(node, "{}", step, NAME=name, KEY=node.key, VALUE=node.value)

    def _hoist(self, node: Node, empty: str, step: str, **holes: Any) -> Node:
        if self.scope.suspends and suspends(children(node)):
            return node
        declarations = self.scope.declarations(bound_names([node]))
        result, parameter = self.unit.variable("result"), self.unit.temporary("iterable")
        body = self.statements(step, node, RESULT=result, **holes)
        first = node.generators[0]
        for clause in reversed(node.generators):
            for test in reversed(clause.ifs):
                body = self.statements("if TEST: BODY", test, TEST=test, BODY=body)
            source = parameter if clause is first else clause.iter
            form = "for TARGET in SOURCE: BODY"
            body = self.statements(form, node, TARGET=clause.target, SOURCE=source, BODY=body)
        form = f"RESULT = {empty}\nLOOP\nreturn RESULT"
        body = self.statements(form, node, RESULT=result, LOOP=body)
        name = self.unit.temporary("comprehension")
        function = self.function(name, [parameter], declarations + body, node)
        self.unit.finished.add(function)
        self.hoisted.append(function)
        return self.expression("NAME(SOURCE)", node, NAME=name, SOURCE=self.visit(first.iter))
