"""The way back from a readable dump."""

from __future__ import annotations

from typing import Any

import gast

from dy2st.convert.analysis import assigns_from
from dy2st.convert.tree import Node

_JUMPS = {"BREAK": gast.Break, "CONTINUE": gast.Continue}


class RestoreControlFlow(gast.NodeTransformer):  # type: ignore[misc]
    """Undo OutlineControlFlow, so that a dump converts just as its original does.

    Before:  def if_true(): return _jst.Return(x)
             return _jst.result(_jst.if_(x > 0, if_true))
    After:   if x > 0: return x

    This trusts the shape of what it finds. The caller checks the result by outlining it again.
    """

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.defined: dict[str, Node] = {}
        self.inlined: set[Node] = set()

    def visit_FunctionDef(self, node: Node) -> Node:
        around, self.defined = self.defined, {}
        self.generic_visit(node)
        self.defined = around | {node.name: node}
        return node

    def generic_visit(self, node: Node) -> Node:
        for field, value in gast.iter_fields(super().generic_visit(node)):
            if isinstance(value, list):
                setattr(node, field, [item for item in value if item not in self.inlined])
        return node

    def visit_Return(self, node: Node) -> Any:
        match node.value:
            case gast.Attribute(value=gast.Name(id=self.prefix), attr=name):
                return gast.copy_location(_JUMPS[name](), node)
            case gast.Call(func=gast.Attribute(value=gast.Name(id=self.prefix), attr=name)):
                made = self._statements(name, node.value.args)
                return [n if hasattr(n, "lineno") else gast.copy_location(n, node) for n in made]
        return self.generic_visit(node)

    visit_Expr = visit_Assign = visit_Return

    def _statements(self, operator: str, arguments: list[Node]) -> list[Node]:
        match operator, arguments:
            case "result", [call]:
                return self._statements(call.func.attr, call.args)
            case "Return", _:
                return [gast.Return(arguments[0] if arguments else None)]
            case "if_", [test, then, *orelse]:
                return [gast.If(test, self._bodies([then]), self._bodies(orelse))]
            case "while_", [test, body, *orelse]:
                test = test.body if isinstance(test, gast.Lambda) else self._bodies([test])[0].value
                return [gast.While(test, self._bodies([body]), self._bodies(orelse))]
            case "for_", [items, body, *orelse]:
                (target,), trip = self.defined[body.id].args.args, self._bodies([body])
                target.ctx = gast.Store()
                target = trip.pop(0).targets[0] if assigns_from(trip[0], target.id) else target
                return [gast.For(target, items, trip, self._bodies(orelse), None)]
        return self._bodies(arguments[1:] if operator == "resume" else arguments)

    def _bodies(self, names: list[Node]) -> list[Node]:
        functions = [self.defined[name.id] for name in names]
        self.inlined.update(functions)
        statements = (node for function in functions for node in function.body)
        return [node for node in statements if not isinstance(node, (gast.Global, gast.Nonlocal))]
