"""The lists and dicts that Python makes with no display or call to show for it."""

from __future__ import annotations

import gast

from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import Node, walk


class AnnounceCollectors(Pass):
    """Tell the stager that what `*rest` or `**options` collects is new.

    Before:  def f(items, **options):
                 first, *rest = items
    After:   def f(items, **options):
                 _jst.new(options)
                 first, *rest = items
                 _jst.new(rest)

    It would otherwise count as older than the arm or the trip, and be carried out of it.
    """

    def run(self, body: list[Node]) -> list[Node]:
        options = self.scope.function.args.kwarg
        first = self._announce([options.id], options) if options else []
        return first + self.visit_all(body)

    def _announce(self, names: list[str], at: Node) -> list[Node]:
        return [self.statements("_jst.new(NAME)", at, NAME=name)[0] for name in names]

    def visit_Assign(self, node: Node) -> list[Node]:
        return [node, *self._announce(_collectors(node.targets), node)]

    def visit_For(self, node: Node) -> Node:
        binder = node.target if isinstance(node, gast.For) else node.pattern
        self.generic_visit(node).body[:0] = self._announce(_collectors([binder]), binder)
        return node

    visit_match_case = visit_For


def _collectors(targets: list[Node]) -> list[str]:
    names = []
    for node in walk(targets):
        match node:
            case (
                gast.Starred(value=gast.Name(id=name), ctx=gast.Store())
                | gast.MatchStar(name=str(name))
                | gast.MatchMapping(rest=str(name))
            ):
                names.append(name)
    return names
