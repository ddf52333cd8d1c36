"""Questions that passes ask about a piece of a function."""

from __future__ import annotations

from collections.abc import Iterable

import gast

from dy2st.convert.tree import DEFS, LOOPS, Node, blocks, walk


def bound_names(nodes: Iterable[Node]) -> set[str]:
    """The names that `nodes` bind or delete in the function that they stand in."""
    names: set[str] = set()
    private: set[Node] = set()
    for node in walk(nodes):
        if isinstance(node, gast.Name):
            if not isinstance(node.ctx, gast.Load) and node not in private:
                names.add(node.id)
        elif isinstance(node, gast.comprehension):
            private.update(walk([node.target]))
        elif isinstance(node, (*DEFS, gast.ClassDef, gast.MatchAs, gast.MatchStar)) and node.name:
            names.add(node.name)
        elif isinstance(node, gast.MatchMapping) and node.rest:
            names.add(node.rest)
        elif isinstance(node, gast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def comprehension_variables(comprehension: Node) -> set[str]:
    """The names that the `for` clauses of a comprehension bind."""
    return bound_names(clause.target for clause in comprehension.generators)


def loop_variables(body: list[Node]) -> set[str]:
    """The variables that `for` loops bind, and that nothing reads outside the trip that did so."""
    within: set[Node] = set()
    for loop in (node for node in walk(body) if isinstance(node, gast.For)):
        names = bound_names([loop.target]) - bound_names(loop.body)
        within.update(n for n in walk([loop.target, *loop.body]) if getattr(n, "id", "") in names)
    lazy = set(walk(node for node in walk(body) if isinstance(node, gast.GeneratorExp)))
    every = {node for node in walk(body, nested=True) if isinstance(node, gast.Name)}
    return {node.id for node in within} - {node.id for node in every - (within - lazy)}


def assigns_from(statement: Node, name: str) -> bool:
    """Whether `statement` is `something = name`."""
    return isinstance(statement, gast.Assign) and getattr(statement.value, "id", None) == name


def suspends(nodes: Iterable[Node]) -> bool:
    """Whether `nodes` yield or await, which ties them to the frame that they stand in."""
    return any(
        isinstance(node, (gast.Yield, gast.YieldFrom, gast.Await))
        or (isinstance(node, gast.comprehension) and node.is_async)
        for node in walk(nodes)
    )


def reads_frame(node: Node) -> bool:
    """Whether `node` calls a builtin that looks at the variables of its caller."""
    if not isinstance(node, gast.Call) or not isinstance(node.func, gast.Name):
        return False
    if node.func.id in ("locals", "vars", "dir"):
        return not node.args
    return node.func.id in ("eval", "exec") and all(
        isinstance(namespace, gast.Constant) for namespace in node.args[1:2]
    )


def may_jump(statement: Node, *, in_loop: bool = False) -> bool:
    """Whether a `return`, or a `break` or `continue` for an outer loop, may leave `statement`."""
    if isinstance(statement, (gast.Break, gast.Continue)):
        return not in_loop
    is_loop = isinstance(statement, LOOPS)
    return isinstance(statement, gast.Return) or any(
        may_jump(inner, in_loop=in_loop or (is_loop and block is statement.body))
        for block in blocks(statement)
        for inner in block
    )


def never_ends(block: list[Node]) -> bool:
    """Whether `block` is sure to jump or raise. A `with` or `try` may swallow an exception."""
    return any(
        never_ends(each.body) and never_ends(each.orelse)
        if isinstance(each, gast.If)
        else isinstance(each, (gast.Return, gast.Break, gast.Continue, gast.Raise))
        for each in block
    )


def safe_reads(body: list[Node], parameters: set[str]) -> set[Node]:
    """The Name nodes in `body` whose variable is sure to be set when they are read."""
    deleted: set[str] = set()
    for node in walk(body):
        if isinstance(node, gast.Delete):
            deleted |= bound_names(node.targets)
        elif isinstance(node, gast.ExceptHandler) and node.name:
            deleted.add(node.name.id)
    safe: set[Node] = set()

    def read(nodes: list[Node], known: set[str]) -> None:
        names = (node for node in walk(nodes) if isinstance(node, gast.Name))
        safe.update(name for name in names if name.id in known and name.id not in deleted)

    def follow(block: list[Node], known: set[str]) -> set[str]:
        for statement in block:
            if isinstance(statement, gast.If):
                read([statement.test], known)
                arms = (statement.body, statement.orelse)
                ends = [(follow(arm, known), never_ends(arm)) for arm in arms]
                known = set.intersection(*[end for end, left in ends if not left] or [known])
            elif isinstance(statement, gast.For):
                read([statement.iter], known)
                follow(statement.body, known | bound_names([statement.target]))
                follow(statement.orelse, known)
            elif inner := blocks(statement):
                read([statement.test] if isinstance(statement, gast.While) else [], known)
                read(getattr(statement, "items", []), known)
                for each in inner:
                    follow(each, known)
            else:
                read([statement], known)
                if isinstance(statement, gast.Assign):
                    known = known | bound_names(statement.targets)
                elif isinstance(statement, (*DEFS, gast.ClassDef)):
                    known = known | {statement.name}
        return known

    follow(body, parameters)
    return safe
