"""`if`, `while` and `for`, and the jumps out of them."""

from __future__ import annotations

import itertools
from typing import NamedTuple

import gast

from dy2st.convert.analysis import bound_names, may_jump, suspends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import LOOPS, TRIES, Node, blocks

_CONVERTIBLE = (gast.If, *LOOPS)


class _Place(NamedTuple):
    """What a jump means where a statement stands."""

    in_block: bool = True  # in a generated function, which returns jumps
    in_native_loop: bool = False
    # False where falling through cannot be a `return None`: in a generator or a `finally`.
    can_relay: bool = True


class ConvertControlFlow(Pass):
    """Turn arms and bodies into functions, and the statement into a call that gets them.

    Before:  for x in xs:
                 if x > limit: break
                 total = total + x
    After:   def for_body(item):
                 nonlocal x
                 x = item
                 def if_true(): return _jst.BREAK
                 def if_false():
                     nonlocal total
                     total = total + x
                 return _jst.if_(x > limit, if_true, if_false)
             _jst.for_(xs, for_body)

    Only the stager knows whether a staged block jumped. So a call that may give a jump *relays*
    it: it is the last thing that its function does, and what follows it goes to `_jst.run`.
    """

    def run(self, body: list[Node]) -> list[Node]:
        return self._block(body, _Place(in_block=False, can_relay=not self.scope.suspends))

    def _block(self, block: list[Node], place: _Place) -> list[Node]:
        ends = [i + 1 for i, node in enumerate(block[:-1]) if self._relays(node, place)]
        if not ends:
            return [new for node in block for new in self._statement(node, place)]
        first = ends[0] - 1
        converted = self._block(block[:first], place)
        opening = self._name(f"{_keyword(block[first])}_statement", block[first])
        parts = [self._define(opening, [block[first]], converted, block[first])]
        for start, stop in itertools.pairwise([*ends, len(block)]):
            name = self._name(f"after_{_keyword(block[start - 1])}", block[start - 1])
            parts.append(self._define(name, block[start:stop], converted, block[start]))
        at = _heading(block[first])
        return converted + self._relay(self.expression("_jst.run(PARTS)", at, PARTS=parts), place)

    def _relays(self, node: Node, place: _Place) -> bool:
        if not place.can_relay or self.scope.reads_frame:
            return False
        if isinstance(node, _CONVERTIBLE):
            return may_jump(node)
        inner = [b for b in blocks(node) if b is not getattr(node, "finalbody", None)]
        return any(self._relays(statement, place) for block in inner for statement in block)

    def _relay(self, jump: Node, place: _Place) -> list[Node]:
        form = "return JUMP" if place.in_block else "return _jst.result(JUMP)"
        return self.statements(form, jump, JUMP=jump)

    def _name(self, hint: str, statement: Node | None = None) -> str:
        """A name for a block of `statement`, or for a temporary."""
        return self.unit.temporary(hint)

    def _define(
        self, name: str, block: list[Node], into: list[Node], at: Node, *parameters: str
    ) -> str:
        """Append to `into` a function that runs `block`, and return its name."""
        into.append(self.function(name, list(parameters), self._block_body(block), _heading(at)))
        return name

    def _block_body(self, block: list[Node]) -> list[Node]:
        body = self._block(block, _Place())
        return self.scope.declarations(bound_names(body)) + body

    def _statement(self, node: Node, place: _Place) -> list[Node]:
        if isinstance(node, gast.Return) and place.in_block:
            value = [] if node.value is None else [node.value]
            return self.statements("return _jst.Return(VALUE)", node, VALUE=value)
        if isinstance(node, (gast.Break, gast.Continue)) and not place.in_native_loop:
            return self.statements(f"return _jst.{type(node).__name__.upper()}", node)
        if isinstance(node, _CONVERTIBLE):
            needs_frame = self.scope.reads_frame or (self.scope.suspends and suspends([node]))
            if not needs_frame and (place.can_relay or not may_jump(node)):
                return self._convert(node, place)
        if isinstance(node, TRIES) and node.orelse:
            if any(self._relays(statement, place) for statement in node.body):
                return self._try_else(node, place)
        return [self._native(node, place)]

    def _convert(self, node: Node, place: _Place) -> list[Node]:
        jumps = may_jump(node)
        converted: list[Node] = []
        keyword, body, parameters = _keyword(node), node.body, []
        if isinstance(node, gast.For):
            head, (item, body) = node.iter, self._trip(node)
            parameters.append(item)
        else:
            head = self._test(node, converted) if isinstance(node, gast.While) else node.test
        first, second = ("true", "false") if isinstance(node, gast.If) else ("body", "else")
        name = self._name(f"{keyword}_{first}", node)
        functions = [self._define(name, body, converted, node, *parameters)]
        if node.orelse:
            name = self._name(f"{keyword}_{second}", node)
            functions.append(self._define(name, node.orelse, converted, node))
        form = f"_jst.{keyword}_(HEAD, BLOCKS)"
        call = self.statements(form, _heading(node), HEAD=head, BLOCKS=functions)
        return converted + (self._relay(call[0].value, place) if jumps else call)

    def _trip(self, loop: Node) -> tuple[str, list[Node]]:
        """The parameter and the body of the function for one trip of a `for`."""
        item = self._name("item")
        bind = self.statements("TARGET = ITEM", loop.target, TARGET=loop.target, ITEM=item)
        return item, bind + loop.body

    def _test(self, loop: Node, into: list[Node]) -> Node:
        return self.expression("lambda: TEST", _heading(loop), TEST=loop.test)

    def _try_else(self, node: Node, place: _Place) -> list[Node]:
        """The `else` runs only if the body did not jump, and out of the handlers' reach."""
        converted: list[Node] = []
        body = self._define(self._name("try_body", node), node.body, converted, node)
        orelse = self._define(self._name("try_else", node), node.orelse, converted, node)
        node.body, node.orelse = [], []
        self._native(node, place)
        jump, at = self._name("jump"), _heading(node)
        node.body = self.statements("JUMP = _jst.run(BODY)", at, JUMP=jump, BODY=body)
        resumed = self.expression("_jst.resume(JUMP, ELSE)", at, JUMP=jump, ELSE=orelse)
        node.orelse = self._relay(resumed, place)
        return [*converted, node]

    def _native(self, node: Node, place: _Place) -> Node:
        for block in blocks(node):
            inner = place
            if isinstance(node, LOOPS) and block is node.body:
                inner = place._replace(in_native_loop=True)
            elif isinstance(node, TRIES) and block is node.finalbody:
                inner = place._replace(can_relay=False)
            block[:] = self._block(block, inner)
        return node


def _keyword(statement: Node) -> str:
    return type(statement).__name__.lower()


def _heading(statement: Node) -> Node:
    """A position that covers the opening of `statement`, so that a traceback shows no more."""
    heading = gast.copy_location(gast.Pass(), statement)
    if isinstance(statement, _CONVERTIBLE):
        head = statement.iter if isinstance(statement, gast.For) else statement.test
        end = head.end_lineno, head.end_col_offset
        heading.end_lineno, heading.end_col_offset = max(end, (heading.lineno, heading.col_offset))
    elif blocks(statement):
        heading.end_lineno, heading.end_col_offset = heading.lineno, heading.col_offset
    return heading
