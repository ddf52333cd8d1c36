"""The expressions that a tensor cannot overload, because Python asks for a `bool` in them."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node

_COMPARISONS = {gast.Is: "is_", gast.IsNot: "is_not", gast.In: "in_", gast.NotIn: "not_in"}


class ConvertLogic(Pass):
    """Turn `and`, `or`, `not`, `is`, `in`, conditional expressions and chains into calls.

    Before:  ready and low < f(x) < high
    After:   _jst.and_(ready, lambda: (lambda a, b: _jst.and_(a < b, lambda: b < high))(low, f(x)))

    As in Python, an operand is evaluated at most once, and only if the result depends on it.
    """

    def visit_BoolOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if not self.scope.can_defer(*node.values[1:]):
            node.values[:-1] = [self.wrap("plain", value) for value in node.values[:-1]]
            return node
        operator = "and_" if isinstance(node.op, gast.And) else "or_"

        def join(values: list[Node]) -> Node:
            # Both operators are associative, and halving keeps a long run shallow.
            if len(values) == 1:
                return values[0]
            half = len(values) // 2
            form = f"_jst.{operator}(LEFT, lambda: RIGHT)"
            return self.expression(form, node, LEFT=join(values[:half]), RIGHT=join(values[half:]))

        return join(node.values)

    def visit_UnaryOp(self, node: Node) -> Node:
        self.generic_visit(node)
        if isinstance(node.op, gast.Not):
            return self.expression("_jst.not_(VALUE)", node, VALUE=node.operand)
        return node

    def visit_IfExp(self, node: Node) -> Node:
        self.generic_visit(node)
        if not self.scope.can_defer(node.body, node.orelse):
            return node
        form = "_jst.if_exp(TEST, lambda: THEN, lambda: ELSE)"
        return self.expression(form, node, TEST=node.test, THEN=node.body, ELSE=node.orelse)

    def visit_Compare(self, node: Node) -> Node:
        self.generic_visit(node)
        if not self.scope.can_defer(*node.comparators[1:]) and len(node.ops) > 1:
            return node
        return self._chain(node.left, node.ops, node.comparators, node)

    def _chain(self, left: Node, operators: list[Node], operands: list[Node], at: Node) -> Node:
        if len(operators) == 1:
            if name := _COMPARISONS.get(type(operators[0])):
                return self.expression(f"_jst.{name}(A, B)", at, A=left, B=operands[0])
            return gast.copy_location(gast.Compare(left, operators, operands), at)
        first, second = self.unit.temporary("left"), self.unit.temporary("middle")
        a, b, b_again = (self.expression("NAME", at, NAME=n) for n in (first, second, second))
        link = self._chain(a, operators[:1], [b], at)
        rest = self._chain(b_again, operators[1:], operands[1:], at)
        form = "(lambda A, B: _jst.and_(LINK, lambda: REST))(PAIR)"
        pair = [left, operands[0]]
        return self.expression(form, at, A=first, B=second, LINK=link, REST=rest, PAIR=pair)
