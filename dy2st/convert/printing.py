"""Converted code as text. That is for people and `dy2st convert`: `to_static` compiles trees."""

from __future__ import annotations

import ast
import warnings

import gast

from dy2st.convert.naming import OPERATORS_MODULE
from dy2st.convert.pipeline import convert_functions
from dy2st.convert.scope import Unit
from dy2st.convert.templates import constant, instantiate
from dy2st.convert.tree import DEFS, Node, blocks, split_docstring


def convert_module(text: str, filename: str, function: str | None) -> str:
    """See `dy2st.convert.convert_source`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, filename)
        compile(tree, filename, "exec", dont_inherit=True)  # the parser alone misses some errors
    module = gast.ast_to_gast(tree)
    docstring, body = split_docstring(module.body)
    futures = [node for node in body if getattr(node, "module", None) == "__future__"]
    body = body[len(futures) :]
    if function is not None:
        docstring, body = [], _select(body, function)
    unit = Unit(text)
    convert_functions(body, unit, in_class=function is not None and "." in function)
    _restore_qualnames(body, unit, "", moved=False)
    operators = gast.parse(f"import {OPERATORS_MODULE} as {unit.prefix}").body
    return to_text([*docstring, *futures, *operators, *body])


def to_text(statements: list[Node]) -> str:
    """Source that parses back to exactly `statements`."""
    text, spaced = "", False
    for statement in map(gast.gast_to_ast, statements):
        definition = isinstance(statement, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef))
        if text and (spaced or definition):
            text += "\n\n"
        text += _print(ast.Module([statement], [])).strip("\n") + "\n"
        spaced = definition
    return text


def _print(module: ast.Module) -> str:
    with warnings.catch_warnings(action="ignore"):
        import astor

        try:
            text: str = astor.to_source(module, pretty_source="".join)
            if ast.dump(ast.parse(text)) == ast.dump(module):
                return text
        except Exception:  # astor predates `match` and more, and fails on them in many ways
            pass
        return ast.unparse(module)


def _definitions(body: list[Node], prefix: str = "") -> list[tuple[str, Node]]:
    found = []
    for node in body:
        if isinstance(node, (*DEFS, gast.ClassDef)):
            found.append((prefix + node.name, node))
            found += _definitions(node.body, f"{prefix}{node.name}.")
        for block in blocks(node):
            found += _definitions(block, prefix)
    return found


def _select(body: list[Node], name: str) -> list[Node]:
    """The definitions with this dotted name or, failing that, with a name that ends in it."""
    definitions = _definitions(body)
    names = list(dict.fromkeys(full for full, _ in definitions))
    matches = [name] if name in names else [full for full in names if full.endswith("." + name)]
    if not matches:
        known = ", ".join(names[:12]) + (", ..." if len(names) > 12 else "")
        raise LookupError(f"no function named {name!r}; it defines {known or 'none'}")
    if len(matches) > 1:
        raise LookupError(f"{name!r} could be any of {', '.join(matches)}")
    return [node for full, node in definitions if full == matches[0]]


def _restore_qualnames(body: list[Node], unit: Unit, prefix: str, *, moved: bool) -> None:
    """Keep generated functions out of the `__qualname__` of what is now defined inside them."""
    declared_global = {n for node in body if isinstance(node, gast.Global) for n in node.names}
    pending = list(body)
    while pending:
        node = pending.pop()
        pending += [inner for block in blocks(node) for inner in block]
        if not isinstance(node, (*DEFS, gast.ClassDef)):
            continue
        if node.name in unit.temporaries:
            _restore_qualnames(node.body, unit, prefix, moved=True)
            continue
        qualname = node.name if node.name in declared_global else prefix + node.name
        holes = {"_jst": unit.prefix, "NAME": constant(qualname, node)}
        is_class = isinstance(node, gast.ClassDef)
        if moved and is_class:
            docstring, rest = split_docstring(node.body)
            node.body = docstring + instantiate("__qualname__ = NAME", node, holes) + rest
        elif moved:
            node.decorator_list.append(instantiate("_jst.named(NAME)", node, holes)[0].value)
        inside = qualname + ("." if is_class else ".<locals>.")
        _restore_qualnames(node.body, unit, inside, moved=moved)
