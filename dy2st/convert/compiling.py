"""From the definition of one function to converted code, with the user's file name and lines."""

from __future__ import annotations

import itertools
import re
import warnings
from inspect import CO_NEWLOCALS
from types import CodeType

import gast

from dy2st.convert.pipeline import convert_functions
from dy2st.convert.printing import print_lines
from dy2st.convert.scope import Unit
from dy2st.convert.sources import FunctionSource, Listing, all_code, future_flags
from dy2st.convert.templates import instantiate
from dy2st.convert.tree import Node, parameters


def converted_listing(definition: FunctionSource, file: str, full: bool) -> Listing:
    """The converted function as source, beside the source that was written."""
    lines = print_lines([_as_statement(_convert(definition, full)[0])], definition.text)
    converted = list(itertools.dropwhile(lambda line: line[0][:1] in ("", "#"), lines))
    first, last = definition.node.lineno, definition.node.end_lineno
    # Not splitlines(), which also breaks at characters that Python's own parser does not.
    return Listing(file, first, definition.text.split("\n")[first - 1 : last], converted)


def converted_code(definition: FunctionSource, original: CodeType) -> CodeType:
    """Code to run in place of `original`. It has one more free variable: the operators."""
    function, unit = _convert(definition, full=True)
    # The header was evaluated when the function was defined, and may name what is out of reach now.
    function.args.defaults = []
    function.args.kw_defaults = [None] * len(function.args.kwonlyargs)
    for parameter in parameters(function):
        parameter.annotation = None
    if isinstance(function, gast.FunctionDef):
        function.returns, function.type_params = None, []

    # The surroundings never run. They tell the compiler which names are free, and which to mangle.
    body = _as_statement(function)
    if definition.class_name is not None:
        owner = gast.ClassDef(definition.class_name, [], [], [body], [], [])
        body = gast.copy_location(owner, body)
    name = getattr(body, "name", None)
    declarations = []
    if name is not None and name not in original.co_freevars:
        declarations.append(gast.copy_location(gast.Global([name]), body))
    free = [unit.prefix, *original.co_freevars]
    holes = {"NAME": unit.variable("closure"), "FREE": free, "BODY": [*declarations, body]}
    module = gast.gast_to_ast(gast.Module(instantiate("def NAME(FREE): BODY", body, holes), []))
    with warnings.catch_warnings(action="ignore"):  # the user saw them at import
        flags = future_flags(original)
        compiled = compile(module, original.co_filename, "exec", flags, dont_inherit=True)
    code = list(all_code(compiled))[2 if definition.class_name is None else 3]
    generated = re.compile(rf"{unit.prefix}_\w+\.<locals>\.")
    return _requalify(code, code.co_qualname, original.co_qualname, generated)


def _convert(definition: FunctionSource, full: bool) -> tuple[Node, Unit]:
    function = gast.ast_to_gast(definition.node)
    if isinstance(function, gast.FunctionDef):
        function.decorator_list = []
    unit = Unit(definition.text, full=full)
    convert_functions([function], unit, in_class=definition.class_name is not None)
    return function, unit


def _as_statement(function: Node) -> Node:
    if isinstance(function, gast.Lambda):
        return gast.copy_location(gast.Expr(function), function)
    return function


def _requalify(code: CodeType, old: str, new: str, generated: re.Pattern[str]) -> CodeType:
    """Give `code` and all that it defines the qualified names that they had before conversion."""
    qualname = code.co_qualname
    if qualname == old or qualname.startswith(old + "."):
        qualname = new + generated.sub("", qualname.removeprefix(old))
    is_class_body = "__qualname__" in code.co_names and not code.co_flags & CO_NEWLOCALS
    constants = []
    for value in code.co_consts:
        if isinstance(value, CodeType):
            value = _requalify(value, old, new, generated)
        elif is_class_body and isinstance(value, str) and value == code.co_qualname:
            value = qualname
        constants.append(value)
    return code.replace(co_qualname=qualname, co_consts=tuple(constants))
