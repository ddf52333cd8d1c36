"""New code is written as Python text, whose upper-case names are holes."""

from __future__ import annotations

import functools
from typing import Any

import gast

from dy2st.convert.tree import Node


def instantiate(form: str, at: Node, holes: dict[str, Any]) -> list[Node]:
    """The statements of `form`, placed on the line of `at`, with their holes filled.

    A hole takes a node, an identifier as a string, an int, or a list of these to splice in.
    """
    statements: list[Node] = _fill(_parse(form), at, holes)
    return statements


def constant(value: object, at: Node) -> Node:
    """A literal on the line of `at`."""
    return gast.copy_location(gast.Constant(value, None), at)


@functools.cache
def _parse(form: str) -> list[Node]:
    return list(gast.parse(form).body)


def _fill(form: Any, at: Node, holes: dict[str, Any]) -> Any:
    if isinstance(form, list):
        items = []
        for item in form:
            filled = _fill(item, at, holes)
            items += filled if isinstance(filled, list) else [filled]
        return items
    if not isinstance(form, gast.AST) or not (form._fields or form._attributes):
        return form
    if isinstance(form, gast.Name):
        return _fill_name(holes.get(form.id, form.id), form.ctx, at)
    if isinstance(form, gast.Expr) and isinstance(form.value, gast.Name):
        return holes[form.value.id]
    node = type(form)(*[_fill(getattr(form, field), at, holes) for field in form._fields])
    if isinstance(node, gast.FunctionDef):
        node.name = holes[node.name]
    # Python reports a method call on the line where its attribute ends.
    return _place(node, at, whole=not isinstance(node, gast.Attribute))


def _fill_name(filling: Any, context: Node, at: Node) -> Any:
    if isinstance(filling, list):
        return [_fill_name(item, context, at) for item in filling]
    if isinstance(filling, str):
        return _place(gast.Name(filling, context, None, None), at, whole=False)
    return constant(filling, at) if isinstance(filling, int) else filling


def _place(node: Node, at: Node, *, whole: bool) -> Node:
    node.lineno, node.col_offset = at.lineno, at.col_offset
    if whole or at.end_lineno == at.lineno:
        node.end_lineno, node.end_col_offset = at.end_lineno, at.end_col_offset
    else:
        node.end_lineno, node.end_col_offset = at.lineno, at.col_offset
    return node
