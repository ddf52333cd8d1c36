"""The places where Python itself still looks into a value."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.templates import constant
from dy2st.convert.tree import Node

_SEQUENCES = (gast.Tuple, gast.List)
_MOST_NESTED_STARS = 16


class MarkConsumers(Pass):
    """Show the stager each value that Python unpacks, formats or tests, and each new container.

    Before:  first, *rest = [f"{name}", *items]
    After:   first, *rest = _jst.unpacked(
                 _jst.extended(_jst.new([f"{_jst.field(name)}"]), items), 1, 0)

    Any `if`, loop or `match` that is left at this point is one that has to stay native.
    """

    def _mark(self, node: Node, field: str, operator: str) -> Node:
        self.generic_visit(node)
        if (value := getattr(node, field)) is not None:
            setattr(node, field, self.wrap(operator, value))
        return node

    def visit_If(self, node: Node) -> Node:
        return self._mark(node, "test", "truth")

    visit_While = visit_IfExp = visit_If

    def visit_For(self, node: Node) -> Node:
        return self._mark(node, "iter", "plain")

    def visit_comprehension(self, node: Node) -> Node:
        self._mark(node, "iter", "plain")
        node.ifs = [self.wrap("truth", test) for test in node.ifs]
        return node

    def visit_Match(self, node: Node) -> Node:
        return self._mark(node, "subject", "plain")

    def visit_match_case(self, node: Node) -> Node:
        return self._mark(node, "guard", "truth")

    def visit_FormattedValue(self, node: Node) -> Node:
        self._mark(node, "value", "field")
        if node.conversion >= 0:
            node.value.args.append(constant(chr(node.conversion), node.value))
            node.conversion = -1
        return node

    def visit_YieldFrom(self, node: Node) -> Node:
        return self._mark(node, "value", "plain")

    def visit_Starred(self, node: Node) -> Node:
        is_read = isinstance(node.ctx, gast.Load)
        return self._mark(node, "value", "plain") if is_read else self.generic_visit(node)

    def visit_keyword(self, node: Node) -> Node:
        return self.generic_visit(node) if node.arg else self._mark(node, "value", "plain")

    def visit_Assign(self, node: Node) -> Node:
        if not any(_unpacks(target, node.value) for target in node.targets):
            return self.generic_visit(node)
        if len(node.targets) > 1:
            return self._mark(node, "value", "plain")
        stars = [isinstance(target, gast.Starred) for target in node.targets[0].elts]
        counts = [stars.index(True), stars[::-1].index(True)] if any(stars) else [len(stars)]
        self._mark(node, "value", "unpacked")
        node.value.args += [constant(count, node.value) for count in counts]
        return node

    def visit_List(self, node: Node) -> Node:
        if not isinstance(node.ctx, gast.Load):
            return self.generic_visit(node)
        starred = [i for i, item in enumerate(node.elts) if isinstance(item, gast.Starred)]
        if not starred or len(starred) > _MOST_NESTED_STARS:
            return self.wrap("new", self.generic_visit(node))
        # Built piece by piece, since only the run may know how long a piece is.
        *head, last = node.elts[: starred[-1] + 1]
        tail = node.elts[starred[-1] + 1 :]
        pieces = [_display(head, node), last.value, *([_display(tail, node)] if tail else [])]
        made, *rest = map(self.visit, pieces)
        for piece in rest:
            made = self.expression("_jst.extended(MADE, PIECE)", node, MADE=made, PIECE=piece)
        return made

    def visit_Set(self, node: Node) -> Node:
        return self.wrap("new", self.generic_visit(node))

    visit_ListComp = visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_Set

    def visit_Dict(self, node: Node) -> Node:
        self.generic_visit(node)
        pairs = zip(node.keys, node.values, strict=True)
        node.values = [self.wrap("plain", value) if key is None else value for key, value in pairs]
        return self.wrap("new", node)


def _display(items: list[Node], at: Node) -> Node:
    return gast.copy_location(gast.List(items, gast.Load()), at)


def _unpacks(target: Node, value: Node) -> bool:
    """Whether the assignment takes apart anything but a tuple that it has just made itself."""
    if not isinstance(target, _SEQUENCES):
        return False
    return not isinstance(value, gast.Tuple) or any(isinstance(t, _SEQUENCES) for t in target.elts)
