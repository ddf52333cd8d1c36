"""Logical lines of source as tokens, which can be indented anew and wrapped."""

from __future__ import annotations

import functools
import io
import itertools
import re
import textwrap
import tokenize
from typing import NamedTuple

DECLARING = ("global", "nonlocal")
_WIDTH = 100
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT)
_OPENING, _CLOSING, _QUOTES = ("(", "[", "{"), (")", "]", "}"), ("'", '"')
# The loosest first. A line breaks after a comma, and before the others.
_OPERATORS = ("for", ",", "if else", "or", "and", "< > <= >= == !=", "| &", "+ -", "* / // % @")
_BINDING = {text: rank for rank, texts in enumerate(_OPERATORS) for text in texts.split()}
_BEFORE_VALUE = re.compile(r"return|lambda|([-+*/%@&|^]|\*\*|//|<<|>>)?=")


class Token(NamedTuple):
    gap: str  # the white space and comments before it
    text: str


class Line(NamedTuple):
    """A simple statement, or the header of a compound one."""

    number: int
    above: list[str]  # comments and blank lines
    indent: str
    tokens: list[Token]
    remark: str  # the comment at its end


@functools.lru_cache(8)
def logical_lines(text: str) -> list[Line]:
    """The lines of `text`, and a last one with no code for the comments at its end."""
    lines: list[Line] = []
    tokens: list[Token] = []
    text = text.rstrip() + "\n" if text.strip() else ""
    first = end = cursor = open_strings = 0
    for kind, string, (number, _), *_ in tokenize.generate_tokens(io.StringIO(text).readline):
        start = text.index(string, cursor)
        cursor = start + len(string)
        if kind in _LAYOUT:
            continue
        first = first if tokens else number
        if open_strings:  # from Python 3.12 on, an f-string comes in pieces
            tokens[-1] = Token(tokens[-1].gap, tokens[-1].text + text[end:cursor])
        else:
            tokens.append(Token(text[end:start], string))
        name, end = tokenize.tok_name[kind], cursor
        open_strings += name.endswith("STRING_START") - name.endswith("STRING_END")
        if kind in (tokenize.NEWLINE, tokenize.ENDMARKER):
            *above, indent = tokens[0].gap.split("\n")
            code = [Token("", tokens[0].text), *tokens[1:-1]]
            lines.append(Line(first, above, indent, code, tokens[-1].gap.strip(" \t\\\n")))
            tokens = []
    return lines


def join(tokens: list[Token]) -> str:
    return "".join(gap + text for gap, text in tokens).lstrip()


def lay_out(line: Line, indent: str) -> str:
    """`line` at another depth: broken as it was if that fits or holds comments, or else afresh."""
    tokens = [Token(gap.replace(f"\n{line.indent}", f"\n{indent}"), t) for gap, t in line.tokens]
    if fits(text := indent + join(tokens)) or any("#" in gap or "\n" in t for gap, t in tokens):
        return text
    if tokens[0].text in DECLARING:  # these allow no brackets
        width = max(_WIDTH - len(indent) - 6, 1)
        rows = textwrap.wrap(join(flat(tokens)), width, break_long_words=False)
        return indent + f" \\\n{indent}    ".join(rows)
    return _wrap(_with_brackets(flat(tokens)), indent, in_brackets=False)


def flat(tokens: list[Token]) -> list[Token]:
    """The tokens on one line, with no comments."""
    found = tokens[:1]
    for (_, before), (gap, text) in itertools.pairwise(tokens):
        is_tight = before in _OPENING or text in (*_CLOSING, ".")
        found.append(Token(gap if "\n" not in gap else "" if is_tight else " ", text))
    return found


def fits(text: str) -> bool:
    return max(map(len, text.split("\n"))) <= _WIDTH


def _with_brackets(tokens: list[Token]) -> list[Token]:
    """Bracket the value of a statement, unless the brackets that it has are the place to break."""
    pattern = re.compile(",") if tokens[0].text == "assert" else _BEFORE_VALUE
    starts = [i + 1 for i in outermost(tokens) if pattern.fullmatch(tokens[i].text)]
    if len(starts) != 1 or tokens[starts[0] - 1].text == "lambda":
        return tokens
    value = tokens[starts[0] :]
    if not _breaks(value) and tokens[-1].text in _CLOSING:
        return tokens
    return [*tokens[: starts[0]], Token(" ", "("), *value, Token("", ")")]


def _wrap(tokens: list[Token], indent: str, *, in_brackets: bool) -> str:
    """Break at the loosest operators if in brackets, or else open the widest pair of these."""
    line = indent + join(tokens)
    pairs = [(i + 1, j) for i, j in itertools.pairwise(outermost(tokens)) if j > i + 1]
    if not fits(line) and in_brackets and (breaks := _breaks(tokens)):
        parts = [tokens[start:stop] for start, stop in itertools.pairwise([0, *breaks, None])]
        return "\n".join(_wrap(part, indent, in_brackets=True) for part in parts)
    if fits(line) or not pairs:
        return line
    start, stop = max(pairs, key=lambda pair: len(join(tokens[slice(*pair)])))
    head = _wrap(tokens[:start], indent, in_brackets=False)
    inside = _wrap(tokens[start:stop], indent + "    ", in_brackets=True)
    return f"{head}\n{inside}\n{_wrap(tokens[stop:], indent, in_brackets=False)}"


def _breaks(tokens: list[Token]) -> list[int]:
    """The tokens that begin a line if the loosest operators are broken at."""
    ranks: dict[int, int] = {}
    for index in outermost(tokens[:-1]):
        text, following = tokens[index].text, tokens[index + 1]
        if index and text in _BINDING and following.gap:  # not `-x` or `*rest`
            ranks.setdefault(index + (text == ","), _BINDING[text])
        elif text.endswith(_QUOTES) and following.text.endswith(_QUOTES):
            ranks[index + 1] = len(_OPERATORS)
    return [index for index, rank in ranks.items() if rank == min(ranks.values())]


def outermost(tokens: list[Token]) -> list[int]:
    """The tokens that are in none of the brackets that `tokens` open."""
    found, depth = [], 0
    for index, (_, text) in enumerate(tokens):
        depth = max(depth - (text in _CLOSING), 0)
        found += [] if depth else [index]
        depth += text in _OPENING
    return found
