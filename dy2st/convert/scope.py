"""What the passes know of the function that they convert, and the names that they make up."""

from __future__ import annotations

import itertools
from collections.abc import Set

import gast

from dy2st.convert.analysis import bound_names, reads_frame, suspends
from dy2st.convert.sources import DUMP_IMPORT
from dy2st.convert.tree import SCOPES, Node, parameters, walk


class Unit:
    """What all functions that are converted together share."""

    def __init__(self, source: str, *, full: bool = True) -> None:
        self.full = full  # False for the readable form, which has only control flow converted
        # If the source is itself a dump, the modules of operators that it imports, and as what.
        self.dumps: dict[str, str] = dict(DUMP_IMPORT.findall(source))
        candidates = (f"_jst{number or ''}" for number in itertools.count())
        self.prefix = next(name for name in candidates if name not in source)
        # Names that stay locals of whichever function, generated or not, comes to bind them.
        self.temporaries: set[str] = set()
        # Functions, classes and `match` statements that later passes must take as they are.
        self.finished: set[Node] = set()
        self.generated: set[Node] = set()  # the `def`s that passes have made
        self._numbers = itertools.count(1)

    def variable(self, hint: str) -> str:
        """A new name, to be treated like one of the user's."""
        return f"{self.prefix}_{hint}_{next(self._numbers)}"

    def temporary(self, hint: str) -> str:
        """A new name that is bound once, before its uses and in their block or one around it."""
        name = self.variable(hint)
        self.temporaries.add(name)
        return name


class FunctionScope:
    """One `def` or `lambda`, as it was before conversion."""

    def __init__(
        self, function: Node, body: list[Node], unit: Unit, in_class: bool, unguarded: Set[str]
    ) -> None:
        self.function = function
        self.unit = unit
        self.in_class = in_class
        self.is_lambda = isinstance(function, gast.Lambda)
        self.parameters = {parameter.id for parameter in parameters(function)}
        nodes = list(walk(body))
        unit.finished.update(node for node in nodes if isinstance(node, SCOPES))
        self.globals = _declared(nodes, gast.Global)
        self.nonlocals = _declared(nodes, gast.Nonlocal)
        foreign = self.globals | self.nonlocals | unit.temporaries
        self.locals = (self.parameters | bound_names(body)) - foreign
        # Variables of native comprehensions around this function: never outside state.
        self.unguarded = unguarded - self.locals - self.globals
        self.suspends = suspends(body)
        self.reads_frame = any(self.is_frame_call(node) for node in nodes)
        # Locals whose binding statement is gone from the function's own code, or may be.
        self.undeclared: set[str] = set()

    def is_frame_call(self, node: Node) -> bool:
        """Whether `node` is a call such as `locals()`."""
        return reads_frame(node) and node.func.id not in self.locals

    def can_defer(self, *expressions: Node) -> bool:
        """Whether `expressions` keep their meaning inside a generated lambda."""
        if self.reads_frame or (self.suspends and suspends(expressions)):
            return False
        # A lambda has no statement with which to own a name that only a nested lambda binds.
        return not (self.is_lambda and bound_names(expressions))

    def declarations(self, names: set[str]) -> list[Node]:
        """The statements that let a nested function bind these variables of this one."""
        kinds = (gast.Global, self.globals), (gast.Nonlocal, self.locals | self.nonlocals)
        declared = [kind(sorted(names & known)) for kind, known in kinds if names & known]
        return [gast.copy_location(statement, self.function) for statement in declared]


def _declared(nodes: list[Node], kind: type[Node]) -> set[str]:
    return {name for node in nodes if isinstance(node, kind) for name in node.names}
