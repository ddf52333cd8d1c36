"""The order of the passes, and their way through nested functions and classes."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Set

import gast

from dy2st.convert.analysis import comprehension_variables, safe_reads
from dy2st.convert.passes.asserts import ConvertAsserts
from dy2st.convert.passes.augmented import ExpandAugmented
from dy2st.convert.passes.calls import ConvertCalls
from dy2st.convert.passes.collectors import AnnounceCollectors
from dy2st.convert.passes.comprehensions import HoistComprehensions
from dy2st.convert.passes.consumers import MarkConsumers
from dy2st.convert.passes.control_flow import ConvertControlFlow
from dy2st.convert.passes.declarations import RemoveDeclarations
from dy2st.convert.passes.early_exits import NestAfterExits
from dy2st.convert.passes.generators import OfferPushing
from dy2st.convert.passes.hidden_reads import AnnounceHiddenReads
from dy2st.convert.passes.ladders import FlattenLadders
from dy2st.convert.passes.logic import ConvertLogic
from dy2st.convert.passes.matches import ConvertMatches
from dy2st.convert.passes.outlines import OutlineControlFlow
from dy2st.convert.passes.receivers import WrapReceivers
from dy2st.convert.passes.restoring import RestoreControlFlow
from dy2st.convert.passes.super_calls import SpellOutSuper
from dy2st.convert.passes.variables import ConvertVariables
from dy2st.convert.scope import FunctionScope, Unit
from dy2st.convert.sources import CONTROL_FLOW_MODULE, NoSource
from dy2st.convert.tree import COMPREHENSIONS, SCOPES, Node, children, header, split_docstring, walk

# These rewrite Python as simpler Python. The functions that they add are converted like the user's.
SIMPLIFYING = (
    RemoveDeclarations,
    SpellOutSuper,
    AnnounceCollectors,
    OfferPushing,
    ConvertMatches,
    FlattenLadders,
    HoistComprehensions,
    ExpandAugmented,
    NestAfterExits,
)
# These bring in the operators. ConvertVariables follows, once every nested function exists.
CONVERTING = (
    AnnounceHiddenReads,
    ConvertControlFlow,
    ConvertCalls,
    ConvertLogic,
    MarkConsumers,
    ConvertAsserts,
    WrapReceivers,
)


def convert_functions(
    nodes: list[Node], unit: Unit, in_class: bool, unguarded: Set[str] = frozenset()
) -> None:
    """Convert in place every function in `nodes`, at any depth. Async functions are left alone."""
    pending = [(node, unguarded) for node in reversed(nodes)]
    while pending:
        node, unguarded = pending.pop()
        if isinstance(node, gast.ClassDef):
            convert_functions(node.body, unit, True, unguarded)
        elif isinstance(node, (gast.FunctionDef, gast.Lambda)):
            if unit.full:
                if unit.dumps.keys() == {CONTROL_FLOW_MODULE} and not isinstance(node, gast.Lambda):
                    _restore(node, unit, in_class)
                _convert(node, unit, in_class, unguarded)
            elif isinstance(node, gast.FunctionDef):
                _outline(node, unit, in_class)
        elif isinstance(node, COMPREHENSIONS):
            unguarded = unguarded | comprehension_variables(node)
        below = header(node) if isinstance(node, SCOPES) else children(node)
        pending += [(child, unguarded) for child in reversed(below)]


def _convert(function: Node, unit: Unit, in_class: bool, unguarded: Set[str]) -> None:
    docstring: list[Node] = []
    if isinstance(function, gast.Lambda):
        body = [gast.copy_location(gast.Return(function.body), function.body)]
    else:
        docstring, body = split_docstring(function.body)
    scope = FunctionScope(function, body, unit, in_class, unguarded)

    for simplify in (SpellOutSuper,) if scope.is_lambda else SIMPLIFYING:
        body = simplify(scope).run(body)
    convert_functions(body, unit, in_class, scope.unguarded)
    safe = safe_reads(body, scope.parameters)
    for convert in CONVERTING:
        body = convert(scope).run(body)
    body = ConvertVariables(scope, safe).run(body)

    function.body = body[0].value if scope.is_lambda else docstring + body


def _outline(function: Node, unit: Unit, in_class: bool) -> None:
    """Give `function` the readable form, in which every expression stays as it is."""
    docstring, body = split_docstring(function.body)
    scope = FunctionScope(function, body, unit, in_class, set())
    names = {node.id for node in walk(body, nested=True) if isinstance(node, gast.Name)}
    convert_functions(body, unit, in_class)
    # A dump needs no more. And in a block, to read a variable that is not set is a mere NameError.
    if names.isdisjoint([*unit.dumps.values(), "UnboundLocalError"]):
        names |= scope.locals | scope.globals | scope.nonlocals
        body = NestAfterExits(scope).run(FlattenLadders(scope).run(body))
        function.body = docstring + OutlineControlFlow(scope, names).run(body)


def _restore(function: Node, unit: Unit, in_class: bool) -> None:
    """Give a function of a readable dump its statements back. Someone may have edited it."""
    dumped = gast.dump(function)
    with contextlib.suppress(LookupError, AttributeError, ValueError):
        again = copy.deepcopy(RestoreControlFlow(unit.dumps[CONTROL_FLOW_MODULE]).visit(function))
        if gast.dump(again) == dumped:
            return
        outlining = Unit("", full=False)
        outlining.prefix = unit.dumps[CONTROL_FLOW_MODULE]
        convert_functions([again], outlining, in_class=in_class)
        if gast.dump(again) == dumped:
            return
    raise NoSource(
        f"the blocks of `{function.name}` are not as `dy2st convert` writes them; "
        "make the change in the original file, and convert that again"
    )
