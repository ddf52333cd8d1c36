"""Converted code as text. That is for people: `to_static` compiles trees.

astor prints the tree. Then each line that still means what the user's did is replaced by theirs.
"""

from __future__ import annotations

import ast
import bisect
import contextlib
import functools
import re
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import gast

from dy2st.convert import lines
from dy2st.convert.lines import Line, Token, join
from dy2st.convert.tree import Node

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OPERATOR_CALL = re.compile(
    r"(return )?(_jst\d*\.(result|if_|for_|while_|Return)\()+(?P<lambda>lambda:)?"
)
# Every logical line is a whole program in one of these.
_SETTINGS = (
    "{}",
    "{} pass",
    "{}\ndef _(): pass",
    "if _: pass\n{} pass",
    "try: pass\n{} pass",
    "{}\n case _: pass",
    "match _:\n {} pass",
)


class _Printed(NamedTuple):
    line: Line
    origin: Line
    is_quoted: bool  # it is the user's line, or holds the expression of that
    indent: str
    is_set_off: bool  # it begins a definition, or follows one


def print_lines(statements: list[Node], source: str) -> list[tuple[str, int]]:
    """The text of `statements`, each line with the number of the one in `source` behind it."""
    with warnings.catch_warnings(action="ignore"):
        printed = list(_printed(list(map(gast.gast_to_ast, statements)), _written(source)))
    # A comment at the end of a line stays with it, or with the call that took its place.
    heirs = {each.origin.number: each for each in printed}
    heirs |= {each.origin.number: each for each in printed if each.is_quoted}
    seen: set[int] = set()
    numbered: list[tuple[str, int]] = []
    opens_block = True
    for each in printed:
        line, origin, _, indent, is_set_off = each
        above = [] if origin.number in seen else [text.strip() for text in origin.above]
        seen.add(origin.number)
        code = lines.lay_out(line, indent)
        if heirs[origin.number] is each:
            inner = re.findall("#.*", "\n".join(gap for gap, _ in origin.tokens))
            above += [comment for comment in inner if comment not in code]
            if origin.remark and lines.fits(f"{code.splitlines()[-1]}  {origin.remark}"):
                code += f"  {origin.remark}"
            elif origin.remark:
                above.append(origin.remark)
        if is_set_off:
            above[:0] = [""] * ((1 if indent else 2) - above.count(""))
        while opens_block and above[:1] == [""]:
            del above[0]
        opens_block = line.tokens[-1].text == ":"
        texts = [*(text and indent + text for text in above), *code.split("\n")]
        numbered += [(text, origin.number) for text in texts]
    return numbered


def _written(source: str) -> list[Line]:
    """The lines of `source`. No node stands for an `else:`, so the next line gets its comments."""
    written = [Line(0, [], "", [Token("", "")], "")]  # behind what comes from no line
    for line in lines.logical_lines(source):
        if join(written[-1].tokens) in ("else:", "finally:"):
            clause = written.pop()
            line = line._replace(above=[*filter(None, [*clause.above, clause.remark]), *line.above])
        written.append(line)
    return written


def _printed(statements: list[ast.stmt], written: list[Line]) -> Iterator[_Printed]:
    text = "\n".join(_print(ast.Module([statement], [])) for statement in statements)
    numbers: dict[int, int] = {}
    starts, ends = set(), set()
    for new, old in zip(_line_starts(ast.parse(text).body), _line_starts(statements), strict=True):
        numbers.setdefault(new.lineno, old.lineno)
        if isinstance(new, _DEFINITIONS):
            starts.add(min(each.lineno for each in (new, *new.decorator_list)))
            ends.add(new.end_lineno)
    origin, previous = written[0], 0
    for line in lines.logical_lines(text)[:-1]:
        number = numbers.get(line.number, origin.number)
        found = written[bisect.bisect(written, number, key=lambda each: each.number) - 1]
        quoted = _quote(line, found)
        # A declaration that a pass added has the line of the user's `def`, wherever it stands.
        origin = origin if not quoted and line.tokens[0].text in lines.DECLARING else found
        is_set_off = line.number in starts or previous in ends
        yield _Printed(quoted or line, origin, quoted is not None, line.indent, is_set_off)
        previous = line.number + join(line.tokens).count("\n")


def _line_starts(statements: list[ast.stmt]) -> Iterator[Node]:
    """The nodes with which a printed line begins."""
    for node in ast.walk(ast.Module(statements, [])):
        yield from getattr(node, "decorator_list", ())
        if isinstance(node, (ast.stmt, ast.ExceptHandler, ast.match_case)):
            yield getattr(node, "pattern", node)


def _print(module: ast.Module) -> str:
    import astor

    with contextlib.suppress(Exception):  # astor predates `match` and more, and fails in many ways
        text: str = astor.to_source(module, pretty_source="".join).replace("lambda :", "lambda:")
        if ast.dump(ast.parse(text)) == ast.dump(module):
            return text
    return ast.unparse(module)


@functools.lru_cache(64)
def _meaning(code: str) -> str:
    for setting in _SETTINGS:
        with contextlib.suppress(SyntaxError):
            return setting + ast.dump(ast.parse(setting.format(code)))
    return code


def _quote(line: Line, origin: Line) -> Line | None:
    """`line` in the user's own spelling: all of it, or the operand of an operator call."""
    tokens, words = line.tokens, [text for _, text in origin.tokens]
    meaning = _meaning(join(tokens))
    if _meaning(join(origin.tokens)) == meaning:
        return origin
    if not (opening := _OPERATOR_CALL.match(join(tokens))):
        return None
    start = next(i for i in range(len(tokens)) if join(tokens[:i]) == opening[0])
    commas = (start + i for i in lines.outermost(tokens[start:]) if tokens[start + i].text == ",")
    stop = next(commas, -1)
    first = words.index("in") + 1 if words[0] == "for" else 1
    own = origin.tokens[first : -1 if words[-1] == ":" else None]
    # The user's outer brackets may be needless in a call, and a tuple needs the printed ones.
    for operand, kept in ((lines.flat(own[1:-1]), 0), (own, 0), (own, 1)):
        joined = [Token(" " if opening["lambda"] else "", text) for _, text in operand[:1]]
        spelt = [*tokens[: start + kept], *joined, *operand[1:], *tokens[stop - kept :]]
        if _meaning(join(spelt)) == meaning:
            return origin._replace(tokens=spelt)
    return None
