"""The converted text of a whole file, or of one definition in it."""

from __future__ import annotations

import ast
import itertools
import re
import warnings

import gast

from dy2st.convert.lines import logical_lines
from dy2st.convert.pipeline import convert_functions
from dy2st.convert.printing import print_lines
from dy2st.convert.scope import Unit
from dy2st.convert.sources import CONTROL_FLOW_MODULE, OPERATORS_MODULE
from dy2st.convert.templates import constant, instantiate
from dy2st.convert.tree import DEFS, Node, blocks, split_docstring, walk

_CODING_LINE = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)??[ \t]*#.*?coding[:=][ \t]*)[-\w.]+")


def convert_module(text: str, filename: str, function: str | None, full: bool) -> str:
    """See `dy2st.convert.convert_source`."""
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, filename)
        compile(tree, filename, "exec", dont_inherit=True)  # the parser alone misses some errors
    docstring, body = split_docstring(gast.ast_to_gast(tree).body)
    kinds = (gast.Import, gast.ImportFrom)
    imports = list(itertools.takewhile(lambda node: isinstance(node, kinds), body))
    head, body = docstring + imports, body[len(imports) :]
    if function is not None:
        head = [node for node in imports if getattr(node, "module", None) == "__future__"]
        body = _select(body, function)
    unit = Unit(text, full=full)
    convert_functions(body, unit, in_class=function is not None and "." in function)
    _restore_qualnames(body, unit, "", moved=False)
    if any(getattr(node, "id", None) == unit.prefix for node in walk(body, nested=True)):
        form = f"import {OPERATORS_MODULE if full else CONTROL_FLOW_MODULE} as {unit.prefix}"
        # The comments that a file begins with stay first.
        nowhere = gast.Pass(lineno=0, col_offset=0, end_lineno=0, end_col_offset=0)
        head += instantiate(form, nowhere if head or function else tree.body[0], {})
    lines = [line for line, _ in print_lines(head + body, text)] if head + body else []
    lines += [] if function else logical_lines(text)[-1].above
    return _CODING_LINE.sub(r"\1utf-8", "".join(line + "\n" for line in lines))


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
        if node in unit.generated:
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
