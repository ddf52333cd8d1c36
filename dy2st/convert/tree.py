"""Walking gast trees with an eye on scope: which children run as part of the same function."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import gast

# gast makes its classes at import, so a type checker cannot tell one node from another.
Node: TypeAlias = Any

DEFS = (gast.FunctionDef, gast.AsyncFunctionDef)
FUNCTIONS = (*DEFS, gast.Lambda)
SCOPES = (*FUNCTIONS, gast.ClassDef)
LOOPS = (gast.For, gast.While)
TRIES = (gast.Try, gast.TryStar)
COMPREHENSIONS = (gast.ListComp, gast.SetComp, gast.DictComp, gast.GeneratorExp)
LEAVES = (gast.Name, gast.Constant)


def children(node: Node) -> list[Node]:
    """The nodes directly below `node`. A name or a constant counts as having none."""
    found: list[Node] = []
    if not isinstance(node, LEAVES):
        for field in node._fields:
            value = getattr(node, field, None)
            if isinstance(value, list):
                found += [item for item in value if isinstance(item, gast.AST)]
            elif isinstance(value, gast.AST):
                found.append(value)
    return found


def header(scope: Node) -> list[Node]:
    """The expressions of a `def`, `lambda` or `class` that run in the scope around it."""
    if isinstance(scope, gast.ClassDef):
        return [*scope.decorator_list, *scope.bases, *scope.keywords]
    defaults = [*scope.args.defaults, *filter(None, scope.args.kw_defaults)]
    return [*getattr(scope, "decorator_list", ()), *defaults]


def walk(nodes: Iterable[Node], *, nested: bool = False) -> Iterator[Node]:
    """Every node, in no set order; in the bodies of functions and classes only if `nested`."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        pending += header(node) if not nested and isinstance(node, SCOPES) else children(node)


def parameters(function: Node) -> list[Node]:
    """The parameters of a `def` or `lambda`, as Name nodes."""
    args = function.args
    every = [*args.posonlyargs, *args.args, args.vararg, *args.kwonlyargs, args.kwarg]
    return [parameter for parameter in every if parameter is not None]


def blocks(statement: Node) -> list[list[Node]]:
    """The statement lists of a compound statement. Those of a `def` or `class` are left out."""
    if isinstance(statement, SCOPES):
        return []
    clauses = [*getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    own = [getattr(statement, field, None) for field in ("body", "orelse", "finalbody")]
    return [block for block in (*own, *(clause.body for clause in clauses)) if block]


def split_docstring(body: list[Node]) -> tuple[list[Node], list[Node]]:
    """A body as its docstring, if it has one, and the rest."""
    match body:
        case [gast.Expr(value=gast.Constant(value=str())), *rest]:
            return body[:1], rest
    return [], body
