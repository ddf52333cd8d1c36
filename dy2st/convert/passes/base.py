"""The base of all passes."""

from __future__ import annotations

import copy
from typing import Any

import gast

from dy2st.convert.scope import FunctionScope
from dy2st.convert.templates import instantiate
from dy2st.convert.tree import FUNCTIONS, LEAVES, SCOPES, Node, walk

# Patterns allow no calls, and annotations are read as text by whoever asks for them.
_VERBATIM = frozenset({"pattern", "annotation", "returns", "type_params", "ctx", "op", "ops"})


class Pass:
    """Rewrites the body of one function, with `visit_<node type>` methods as in `ast`.

    It enters the functions that passes generate, and of the user's nested functions and classes
    only the header, since their bodies are converted on their own.
    """

    def __init__(self, scope: FunctionScope) -> None:
        self.scope = scope
        self.unit = scope.unit

    def run(self, body: list[Node]) -> list[Node]:
        """Return the rewritten body."""
        return self.visit_all(body)

    def visit(self, node: Node) -> Any:
        """Return what replaces `node`: a node, or for a statement also a list of them."""
        method = getattr(self, "visit_" + type(node).__name__, None)
        return self.generic_visit(node) if method is None else method(node)

    def visit_all(self, nodes: list[Node]) -> list[Node]:
        """Visit each node, and splice in what replaces it."""
        results = []
        for node in nodes:
            result = self.visit(node) if isinstance(node, gast.AST) else node
            results += result if isinstance(result, list) else [result]
        return results

    def generic_visit(self, node: Node) -> Node:
        """Visit the children of `node`, in place."""
        if isinstance(node, LEAVES) or isinstance(node, gast.TypeAlias):
            return node
        closed = isinstance(node, SCOPES) and not self.is_generated(node)
        for field in node._fields:
            if field in _VERBATIM or (closed and field == "body"):
                continue
            value = getattr(node, field, None)
            if isinstance(value, list):
                setattr(node, field, self.visit_all(value))
            elif isinstance(value, gast.AST):
                setattr(node, field, self.visit(value))
        return node

    def is_generated(self, node: Node) -> bool:
        """Whether `node` is a function that a pass made out of a piece of the current one."""
        return isinstance(node, FUNCTIONS) and node not in self.unit.finished

    def is_operator(self, node: Node) -> bool:
        """Whether `node` is `_jst.something`."""
        owner = node.value if isinstance(node, gast.Attribute) else None
        return isinstance(owner, gast.Name) and owner.id == self.unit.prefix

    def statements(self, form: str, at: Node, **holes: Any) -> list[Node]:
        """Statements from a template; see `instantiate`."""
        return instantiate(form, at, {"_jst": self.unit.prefix, **holes})

    def expression(self, form: str, at: Node, **holes: Any) -> Node:
        """An expression from a template."""
        return self.statements("return " + form, at, **holes)[0].value

    def wrap(self, operator: str, value: Node) -> Node:
        """`_jst.operator(value)`."""
        return self.expression(f"_jst.{operator}(VALUE)", value, VALUE=value)

    def function(self, name: str, parameters: list[str], body: list[Node], at: Node) -> Node:
        """`def name(parameters): body`."""
        form = "def NAME(PARAMETERS): BODY"
        function = self.statements(form, at, NAME=name, PARAMETERS=parameters, BODY=body)[0]
        self.unit.generated.add(function)
        return function

    def copy(self, nodes: list[Node]) -> list[Node]:
        """The same code for a second place. Its lambdas are the user's, as the originals are."""
        copies = copy.deepcopy(nodes)
        self.unit.finished.update(node for node in walk(copies) if isinstance(node, gast.Lambda))
        return copies
