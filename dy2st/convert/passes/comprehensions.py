"""List, set and dict comprehensions."""

from __future__ import annotations

from typing import Any

import gast

from dy2st.convert.analysis import bound_names, suspends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node, children

_DRAINING = ("sum", "min", "max", "list", "tuple", "sorted")
# These may stop early: what the loop does with each item, and what follows it.
_SEARCHES = {
    "any": ("if ITEM: return True", "return False"),
    "all": ("if not ITEM: return False", "return True"),
    "next": ("return ITEM", "raise StopIteration"),
}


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
    For `any`, `all` and `next`, which may stop early, it gets a loop that returns.
    """

    def run(self, body: list[Node]) -> list[Node]:
        self.hoisted: list[Node] = []
        return body if self.scope.reads_frame else self.visit_all(body)

    def visit(self, node: Node) -> Any:
        if not isinstance(node, gast.stmt):
            return super().visit(node)
        around, self.hoisted = self.hoisted, []
        if isinstance(node, gast.For):
            node.iter = self._as_generator(node.iter)
        self.generic_visit(node)
        own, self.hoisted = self.hoisted, around
        return [*own, node]

    def visit_GeneratorExp(self, node: Node) -> Node:
        node.generators[0].iter = self.visit(node.generators[0].iter)
        return node

    def visit_Call(self, node: Node) -> Node:
        match node:
            case gast.Call(func=gast.Attribute(attr="extend"), args=[items]):
                node.args[0] = self._as_generator(items)
            case gast.Call(func=gast.Name(id=name), args=[gast.GeneratorExp() as lazy, *_]) if (
                name in _DRAINING or name in _SEARCHES
            ) and all(map(self.scope.can_defer, node.args)):
                (copy,) = self.copy([lazy])
                if name in _DRAINING:
                    items = gast.copy_location(gast.ListComp(copy.elt, copy.generators), lazy)
                    node.args[0] = self._either(name, items, lazy)
                elif not node.keywords and len(node.args) <= 1 + (name == "next"):
                    return self._search(node, name, copy)
        return self.generic_visit(node)

    def _as_generator(self, lazy: Node) -> Node:
        """A generator function, unlike an expression, can push its items: see OfferPushing."""
        if not isinstance(lazy, gast.GeneratorExp) or not self.scope.can_defer(lazy):
            return lazy
        (copy,) = self.copy([lazy])
        staged = self._flow(copy, ("", "yield ITEM", ""), {}, ITEM=copy.elt)
        return self.expression("STAGED if _jst.stages() else LAZY", lazy, STAGED=staged, LAZY=lazy)

    def _either(self, name: str, staged: Node, lazy: Node) -> Node:
        form = f"STAGED if _jst.drains(NAME, {name!r}) else LAZY"
        return self.expression(form, lazy, STAGED=staged, NAME=name, LAZY=lazy)

    def _search(self, call: Node, name: str, copy: Node) -> Node:
        step, end = _SEARCHES[name]
        default = {self.unit.temporary("default"): each for each in self.copy(call.args[1:])}
        end = f"return {next(iter(default))}" if default else end
        found = self._flow(copy, ("", step, end), default, ITEM=copy.elt)
        return self._either(name, found, self.generic_visit(call))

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
        return self._flow(node, (f"RESULT = {empty}", step, "return RESULT"), {}, **holes)

    def _flow(
        self, node: Node, forms: tuple[str, str, str], given: dict[str, Node], **holes: Any
    ) -> Node:
        """Hoist a function that loops over the clauses of `node`, and has `given` as arguments."""
        start, step, end = forms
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
        form = f"{start}\nLOOP\n{end}"
        body = self.statements(form, node, RESULT=result, LOOP=body)
        name = self.unit.temporary("comprehension")
        function = self.function(name, [parameter, *given], declarations + body, node)
        self.unit.finished.add(function)
        self.hoisted.append(function)
        arguments = [self.visit(each) for each in (first.iter, *given.values())]
        return self.expression("NAME(ARGUMENTS)", node, NAME=name, ARGUMENTS=arguments)
