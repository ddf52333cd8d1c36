"""A function's text before and after conversion, with the lines that belong together."""

from __future__ import annotations

import ast
from typing import NamedTuple

from dy2st.convert.sources import FunctionSource


class Listing(NamedTuple):
    """`converted` pairs each of its lines with the number of the written one that it came from."""

    file: str
    first_line: int
    written: list[str]
    converted: list[tuple[str, int]]


def make_listing(file: str, definition: FunctionSource, tree: ast.AST, text: str) -> Listing:
    """`text` is how `tree` prints, and the tree's nodes have the user's lines."""
    first, last = definition.node.lineno, definition.node.end_lineno
    origins: dict[int, int] = {}
    for printed, node in zip(_statements(ast.parse(text)), _statements(tree), strict=False):
        origins.setdefault(printed.lineno, getattr(node, "lineno", first))
    converted, origin = [], first
    for number, line in enumerate(text.rstrip("\n").split("\n"), 1):
        origin = origins.get(number, origin)
        converted += [(line, origin)] if line.strip() else []
    # Not splitlines(), which also breaks at characters that Python's own parser does not.
    return Listing(file, first, definition.text.split("\n")[first - 1 : last], converted)


def _statements(tree: ast.AST) -> list[ast.stmt]:
    return [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
