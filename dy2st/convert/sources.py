"""Finding the source of a function, and proving that it is the source of the code that runs.

`inspect.getsource` gives the new text of an edited file, and a whole line for a lambda. So the file
is compiled again, and a definition counts only if it gives the function's own bytecode.
"""

from __future__ import annotations
import __future__

import ast
import contextlib
import dis
import functools
import linecache
import os
import re
import warnings
from collections.abc import Iterator
from importlib.util import decode_source
from types import CodeType
from typing import Any, NamedTuple

_VERSIONS_KEPT = 8
_Function = ast.FunctionDef | ast.Lambda


# Converted code knows the operators as `_jst`, or as `_jst1`, `_jst2` and so on if the source
# already holds that text. Generated names begin with it, as `_jst_if_true_3` does.
OPERATORS_MODULE = "dy2st_core.converted.operators"
CONTROL_FLOW_MODULE = "dy2st_core.converted.control_flow"  # all that a readable dump needs
OPERATORS_NAME = re.compile(r"_jst\d*")
DUMP_IMPORT = re.compile(r"^import (dy2st_core\.converted\.\w+) as (_jst\d*)\b", re.MULTILINE)


class NoSource(Exception):
    """A function has no source that is known to match its code. The message says why."""


class Listing(NamedTuple):
    """`converted` pairs each of its lines with the number of the written one that it came from."""

    file: str
    first_line: int
    written: list[str]
    converted: list[tuple[str, int]]


class FunctionSource(NamedTuple):
    """A `def` or `lambda` in a file. The node is shared, and must not be changed."""

    node: _Function
    class_name: str | None  # of the innermost class around it, which mangles its private names
    text: str


class _File:
    """One version of a source file."""

    def __init__(self, filename: str, text: str, stamp: object) -> None:
        self.filename, self.text, self.stamp = filename, text, stamp
        self._compiled: dict[tuple[int, int | None], list[tuple[CodeType, CodeType]]] = {}

    @functools.cached_property
    def _statements(self) -> list[ast.stmt]:
        with contextlib.suppress(SyntaxError, ValueError), warnings.catch_warnings(action="ignore"):
            return ast.parse(self.text, self.filename).body
        return []

    def find(self, code: CodeType, *, rewritten: bool) -> FunctionSource | None:
        """The definition that compiles to `code`, even if it has since moved to another line."""
        # A notebook compiles each statement alone, and gets slightly different bytecode.
        alone = [i for i, node in enumerate(self._statements) if _spans(node, code.co_firstlineno)]
        for part in (None, *alone):
            pairs = self._compile(future_flags(code), part)
            pairs = [pair for pair in pairs if pair[0].co_name == code.co_name]
            pairs.sort(key=lambda p: (p[0] != code, p[0].co_qualname != code.co_qualname))
            for candidate, parent in pairs:
                is_same = candidate == code or _unplaced(candidate) == _unplaced(code)
                if is_same or (rewritten and self._rewrites(candidate, code)):
                    return self._definition(candidate, parent)
        return None

    def _rewrites(self, plain: CodeType, rewritten: CodeType) -> bool:
        """Whether the two differ only as pytest makes them: on the lines of `assert` statements."""
        if plain.co_firstlineno != rewritten.co_firstlineno:
            return False
        asserts = {
            line
            for statement in self._statements
            if _spans(statement, plain.co_firstlineno)
            for node in ast.walk(statement)
            if isinstance(node, ast.Assert)
            for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
        }
        ours, theirs = _operands_by_line(plain), _operands_by_line(rewritten)
        lines = ours.keys() | theirs.keys()
        return bool(lines & asserts) and all(ours.get(n) == theirs.get(n) for n in lines - asserts)

    def _compile(self, flags: int, part: int | None) -> list[tuple[CodeType, CodeType]]:
        """Each code object of the file, or of one statement, with the one that holds it."""
        if (flags, part) not in self._compiled:
            tree = ast.Module(self._statements if part is None else [self._statements[part]], [])
            options = flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            pairs = self._compiled[flags, part] = []
            with contextlib.suppress(SyntaxError), warnings.catch_warnings(action="ignore"):
                module = compile(tree, self.filename, "exec", options, dont_inherit=True)
                pairs += [(code, parent) for parent in all_code(module) for code in _nested(parent)]
        return self._compiled[flags, part]

    def _definition(self, code: CodeType, parent: CodeType) -> FunctionSource | None:
        found = [
            FunctionSource(node, class_name, self.text)
            for node, class_name in _functions(self._statements, code.co_firstlineno)
            if getattr(node, "name", "<lambda>") == code.co_name
        ]
        if len(found) > 1:  # lambdas on one line: the parent knows the column of each
            loads = (i.positions for i in dis.get_instructions(parent) if i.argval is code)
            columns = [position.col_offset for position in loads if position]
            found = [each for each in found if each.node.col_offset in columns]
        return found[0] if found else None


_versions: dict[str, list[_File]] = {}


def remember(code: CodeType, namespace: dict[str, Any]) -> None:
    """Keep the present text of the file that `code` came from."""
    filename = code.co_filename
    versions = _versions.setdefault(filename, [])
    try:
        status = os.stat(filename)
        stamp: object = status.st_mtime_ns, status.st_size, status.st_ino
    except (OSError, ValueError):
        stamp = None
    if stamp is not None and versions and versions[0].stamp == stamp:
        return
    text = _read(code, namespace)
    if text and not (versions and versions[0].text == text):
        versions[:] = [_File(filename, text, stamp), *versions[: _VERSIONS_KEPT - 1]]


def find_definition(code: CodeType, namespace: dict[str, Any]) -> FunctionSource:
    """The definition of `code`, whose globals are `namespace`."""
    remember(code, namespace)
    versions = _versions[code.co_filename]
    for version in list(versions):
        if definition := version.find(code, rewritten="@pytest_ar" in namespace):
            return definition
    name, filename = code.co_qualname, code.co_filename
    if not versions and not filename.startswith("<"):
        raise NoSource(f"the source of `{name}` is not available: {filename} cannot be read")
    if filename.startswith("<"):
        raise NoSource(
            f"the source of `{name}` is not available: it was defined in {filename}, by `exec` "
            "or at a prompt, rather than in a file"
        )
    raise NoSource(f"the source of `{name}` in {filename} has changed since it was imported")


def future_flags(code: CodeType) -> int:
    """The `from __future__` imports in force for `code`, as flags for `compile`."""
    return code.co_flags & __future__.annotations.compiler_flag


def all_code(code: CodeType) -> Iterator[CodeType]:
    """`code`, and the code of everything that is defined inside it."""
    yield code
    for inner in _nested(code):
        yield from all_code(inner)


def _nested(code: CodeType) -> list[CodeType]:
    return [value for value in code.co_consts if isinstance(value, CodeType)]


def _read(code: CodeType, namespace: dict[str, Any]) -> str:
    filename = code.co_filename
    unreadable = (OSError, ValueError, SyntaxError, ImportError, AttributeError)
    with contextlib.suppress(*unreadable), open(filename, "rb") as file:
        return decode_source(file.read())
    with contextlib.suppress(*unreadable):  # in a zip
        return decode_source(getattr(namespace.get("__loader__"), "get_data")(filename))  # noqa: B009
    lines = linecache.getlines(filename, namespace)  # in a notebook
    if not lines and (from_prompt := getattr(linecache, "_getlines_from_code", None)):
        lines = from_prompt(code)
    return "".join(line.rstrip("\n") + "\n" for line in lines)


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))))


def _spans(node: Any, line: int) -> bool:
    return not hasattr(node, "lineno") or _first_line(node) <= line <= node.end_lineno


def _functions(body: list[ast.stmt], line: int) -> Iterator[tuple[_Function, str | None]]:
    """The functions that start on `line`, each with the name of the class around it."""
    pending: list[tuple[ast.AST, str | None]] = [(node, None) for node in body]
    while pending:
        node, class_name = pending.pop()
        if not _spans(node, line):
            continue
        if isinstance(node, _Function) and _first_line(node) == line:
            yield node, class_name
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt):
                pending.append((child, node.name))
            else:
                pending.append((child, class_name))


def _unplaced(code: CodeType) -> CodeType:
    constants = tuple(_unplaced(c) if isinstance(c, CodeType) else c for c in code.co_consts)
    return code.replace(co_firstlineno=1, co_linetable=b"", co_consts=constants)


def _operands_by_line(code: CodeType) -> dict[int, set[str]]:
    """The names, constants and operators on each line, which unlike jumps survive a rewrite."""
    found: dict[int, set[str]] = {}
    named = {*dis.hasname, *dis.haslocal, *dis.hasfree}
    for each in all_code(code):
        for instruction in dis.get_instructions(each):
            value, position = instruction.argval, instruction.positions
            if position is None or position.lineno is None:
                continue
            if instruction.opcode in named:
                operands = list(value) if isinstance(value, tuple) else [value]
            elif instruction.opname in ("BINARY_OP", "COMPARE_OP", "LOAD_CONST", "RETURN_CONST"):
                operands = [] if value is None or isinstance(value, CodeType) else [repr(value)]
            else:
                continue
            if operands:
                found.setdefault(position.lineno, set()).update(operands)
    return found
