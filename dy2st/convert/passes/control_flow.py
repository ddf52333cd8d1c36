"""`if`, `while` and `for`, and the jumps out of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import gast

from dy2st.convert.analysis import bound_names, may_jump, suspends
from dy2st.convert.passes.base import Pass
from dy2st.convert.tree import LOOPS, TRIES, Node, blocks

_CONVERTIBLE = (gast.If, *LOOPS)


@dataclass(frozen=True)
class _Place:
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
    After:   def body(item):
                 nonlocal x
                 x = item
                 def then(): return _jst.BREAK
                 def orelse():
                     nonlocal total
                     total = total + x
                 return _jst.if_(x > limit, then, orelse)
             _jst.for_(xs, body)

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
        bounds = zip([first, *ends], [*ends, len(block)], strict=True)
        parts = [self._define("part", block[start:stop], converted) for start, stop in bounds]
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

    def _define(self, hint: str, block: list[Node], into: list[Node], *parameters: str) -> str:
        """Append to `into` a function that runs `block`, and return its name."""
        name = self.unit.temporary(hint)
        body = self._block(block, _Place())
        body = self.scope.declarations(bound_names(body)) + body
        into.append(self.function(name, list(parameters), body, _heading(block[0])))
        return name

    def _statement(self, node: Node, place: _Place) -> list[Node]:
        if isinstance(node, gast.Return) and place.in_block:
            value = [] if node.value is None else [node.value]
            return self.statements("return _jst.Return(VALUE)", node, VALUE=value)
        if isinstance(node, (gast.Break, gast.Continue)) and not place.in_native_loop:
            return self.statements(f"return _jst.{type(node).__name__.upper()}", node)
        if isinstance(node, _CONVERTIBLE) and not self._stays_native(node, place):
            return self._convert(node, place)
        if isinstance(node, TRIES) and node.orelse:
            if any(self._relays(statement, place) for statement in node.body):
                return self._try_else(node, place)
        return [self._native(node, place)]

    def _stays_native(self, node: Node, place: _Place) -> bool:
        if self.scope.reads_frame or (self.scope.suspends and suspends([node])):
            return True
        return not place.can_relay and may_jump(node)

    def _convert(self, node: Node, place: _Place) -> list[Node]:
        jumps = may_jump(node)
        converted: list[Node] = []
        if isinstance(node, gast.For):
            item = self.unit.temporary("item")
            bind = self.statements("TARGET = ITEM", node.target, TARGET=node.target, ITEM=item)
            functions = [self._define("body", bind + node.body, converted, item)]
            form, head = "_jst.for_(HEAD, BLOCKS)", node.iter
        elif isinstance(node, gast.While):
            functions = [self._define("body", node.body, converted)]
            form, head = "_jst.while_(lambda: HEAD, BLOCKS)", node.test
        else:
            functions = [self._define("then", node.body, converted)]
            form, head = "_jst.if_(HEAD, BLOCKS)", node.test
        if node.orelse:
            functions.append(self._define("else", node.orelse, converted))
        call = self.statements(form, _heading(node), HEAD=head, BLOCKS=functions)
        return converted + (self._relay(call[0].value, place) if jumps else call)

    def _try_else(self, node: Node, place: _Place) -> list[Node]:
        """The `else` runs only if the body did not jump, and out of the handlers' reach."""
        converted: list[Node] = []
        body = self._define("try", node.body, converted)
        orelse = self._define("else", node.orelse, converted)
        node.body, node.orelse = [], []
        self._native(node, place)
        jump, at = self.unit.temporary("jump"), _heading(node)
        node.body = self.statements("JUMP = _jst.run(BODY)", at, JUMP=jump, BODY=body)
        resumed = self.expression("_jst.resume(JUMP, ELSE)", at, JUMP=jump, ELSE=orelse)
        node.orelse = self._relay(resumed, place)
        return [*converted, node]

    def _native(self, node: Node, place: _Place) -> Node:
        for block in blocks(node):
            inner = place
            if isinstance(node, LOOPS) and block is node.body:
                inner = replace(place, in_native_loop=True)
            elif isinstance(node, TRIES) and block is node.finalbody:
                inner = replace(place, can_relay=False)
            block[:] = self._block(block, inner)
        return node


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
