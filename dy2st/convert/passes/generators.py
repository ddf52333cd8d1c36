"""Generator functions."""

from __future__ import annotations

import gast

from dy2st.convert.analysis import suspends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import DEFS, Node, blocks, children, walk


class OfferPushing(Pass):
    """Give a generator a push form, which calls the consuming loop's body where it would yield.

    Before:  def halves(x):
                 while x > 1: yield (x := x / 2)
    After:   def halves(x):
                 def pushing(consumer, x):
                     while x > 1:
                         if _jst.emit(consumer, x := x / 2): return
                 if _jst.pushed(pushing, x): return
                 while x > 1: yield (x := x / 2)

    A frame cannot be suspended inside an arm or a loop body, but this is a plain function.
    Only a stager runs it. There is none where a `yield` gives a value, or stands in a `try` or a
    `with`, which would then see the consumer's exceptions.
    """

    def run(self, body: list[Node]) -> list[Node]:
        scope = self.scope
        if not scope.suspends or scope.reads_frame or not all(map(_can_push, body)):
            return body
        if any(isinstance(node, (*DEFS, gast.ClassDef)) for node in walk(body)):
            return body
        self.consumer, name = self.unit.variable("consumer"), self.unit.temporary("pushing")
        declarations = scope.declarations(scope.globals | scope.nonlocals)
        push_form = declarations + self.visit_all(self.copy(body))
        parameters = sorted(scope.parameters)
        function = self.function(name, [self.consumer, *parameters], push_form, body[0])
        self.unit.finished.add(function)
        form = "if _jst.pushed(NAME, PARAMETERS): return"
        return [function, *self.statements(form, body[0], NAME=name, PARAMETERS=parameters), *body]

    def visit_Expr(self, node: Node) -> list[Node]:
        step = "if _jst.emit(CONSUMER, ITEM): return"
        match node.value:
            case gast.Yield(value=item):
                item = item or self.expression("None", node)
                return self.statements(step, node, CONSUMER=self.consumer, ITEM=item)
            case gast.YieldFrom(value=source):
                form, item = f"for ITEM in SOURCE:\n    {step}", self.unit.variable("item")
                return self.statements(form, node, CONSUMER=self.consumer, ITEM=item, SOURCE=source)
        return [node]


def _can_push(statement: Node) -> bool:
    match statement:
        case gast.Expr(value=gast.Yield() | gast.YieldFrom()):
            return not suspends(children(statement.value))
    if not isinstance(statement, (gast.If, gast.For, gast.While)):
        return not suspends([statement])
    head = statement.iter if isinstance(statement, gast.For) else statement.test
    return not suspends([head]) and all(_can_push(s) for block in blocks(statement) for s in block)
