"""Renders the expressions of a loop nest as statements, in what C and CUDA C have in common."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from dy2st_core.codegen.loops.nests import (
    Buffer,
    Compute,
    Expr,
    Indirect,
    Literal,
    Load,
    Runs,
    strides_on,
)
from dy2st_core.ir import REGISTRY, Monoid
from dy2st_core.ir.dtypes import (
    BOOL,
    INT64,
    DType,
    c_type,
    computed_in,
    is_complex,
    is_differentiable,
    is_float,
    is_half,
    real_of,
    rounded,
)
from dy2st_core.ir.extents import Atom, Extent, Size, Sizes


class Term(NamedTuple):
    text: str
    level: int  # how many loops it must be inside of


def value_type(dtype: DType) -> str:
    """What generated code calls an element in a register."""
    return "_Bool" if dtype == BOOL else c_type(computed_in(dtype))


def loaded(place: str, dtype: DType) -> str:
    """The value of the element at `place` in memory."""
    if is_half(dtype):
        return f"dy_widen_{c_type(dtype)}({place})"
    return f"{place} != 0" if dtype == BOOL else place


def assignment(place: str, value: str, dtype: DType) -> str:
    """The statement that stores a value of `dtype`."""
    return f"{place} = {f'dy_narrow_{c_type(dtype)}({value})' if is_half(dtype) else value};"


def combination(place: str, combine: str, value: str, dtype: DType) -> str:
    """The statement that combines a value with the element at `place`."""
    if not is_half(dtype):
        return f"{place} = {combine}({place}, ({c_type(dtype)}){value});"
    total = f"dy_round_{c_type(dtype)}({combine}({loaded(place, dtype)}, {value}))"
    return assignment(place, total, dtype)


def literal(value: Any, dtype: DType) -> str:
    """The exact value, in C."""
    type = value_type(dtype)
    if is_complex(dtype):
        parts = (literal(part, real_of(dtype)) for part in (value.real, value.imag))
        return f"dy_complex_{type}({', '.join(parts)})"
    if not is_float(dtype):
        number = int(value)
        return f"(({type}){number if abs(number) < 2**31 else f'{number % 2**64}ull'})"
    value = float(rounded(value, dtype))
    if not math.isfinite(value):
        return f"(({type}){'DY_NAN' if math.isnan(value) else '-' * (value < 0) + 'DY_INFINITY'})"
    return f"({value!r}{'f' if type == 'f32' else ''})"


def has_complex(sources: Iterable[str]) -> bool:
    """Whether generated code needs complex_types.h, which would slow every other build."""
    return any("c64" in text or "c128" in text for text in sources)


def size_text(size: Size, name: Callable[[Atom], str]) -> str:
    if not isinstance(size, Extent):
        return str(size)
    parts = [*map(name, size.atoms), *[str(size.coefficient)] * (size.coefficient != 1)]
    return parts[0] if len(parts) == 1 else f"({' * '.join(parts)})"


class Expressions:
    """Turns expressions into statements on the counters i0, i1, ... of loops with these extents.

    `before` has, for each level, the statements that come before the next loop in.
    """

    def __init__(self, extents: Sizes) -> None:
        self.extents, self.depth = extents, len(extents)
        self.before: list[list[str]] = [[] for _ in range(self.depth + 1)]
        self.pointers: dict[Buffer, str] = {}
        self.atoms: dict[Atom, str] = {}  # the names of the int64 params that give sizes
        self.terms: dict[Expr, Term] = {}
        self.named: dict[str, Term] = {}
        self.stored: dict[Buffer, Term] = {}

    def _term(self, expr: Expr) -> Term:
        if expr not in self.terms:
            self.terms[expr] = self._render(expr)
        return self.terms[expr]

    def _render(self, expr: Expr) -> Term:
        if isinstance(expr, Literal) and isinstance(expr.value, Extent):
            return Term(self._size(expr.value), 0)
        if isinstance(expr, Literal):
            text = literal(expr.value, expr.dtype)
            varies = is_differentiable(expr.dtype) and expr.value not in (0, 1)
            return Term(self._number(computed_in(expr.dtype), text) if varies else text, 0)
        if isinstance(expr, Compute):
            operands = [self._term(operand) for operand in expr.operands]
            names = dict(zip("xyz", (operand.text for operand in operands), strict=False))
            text = expr.template.format(T=value_type(expr.dtype), **names)
            return self._name(expr.dtype, Term(text, max(term.level for term in operands)))
        if not isinstance(expr, Load):
            return self._name(INT64, self._address(expr.offset, expr.runs, expr.indirect))
        buffer, offset, runs = expr.access
        if buffer in self.stored:
            return self.stored[buffer]
        address, level = self._address(offset, runs, expr.indirect)
        text = loaded(f"{self._pointer(buffer)}[{address}]", buffer.dtype)
        return self._name(buffer.dtype, Term(text, level))

    def _name(self, dtype: DType, term: Term) -> Term:
        definition = f"{value_type(dtype)} %s = {term.text.replace('%', '%%')};"
        if definition not in self.named:
            named = self.named[definition] = Term(f"v{len(self.named)}", term.level)
            self.before[term.level].append(definition % named.text)
        return self.named[definition]

    def _number(self, dtype: DType, text: str) -> str:
        """How to write a constant that code gains nothing by knowing."""
        return text

    def _size(self, size: Size) -> str:
        """Its coefficient is spelt out, so that the compiler knows what it is a multiple of."""
        return size_text(size, lambda atom: self.atoms.setdefault(atom, f"s{len(self.atoms)}"))

    def _pointer(self, buffer: Buffer) -> str:
        return self.pointers.setdefault(buffer, f"p{len(self.pointers)}")

    def _strides(self, runs: Runs) -> Sizes:
        strides = strides_on(runs, self.extents)
        assert strides is not None  # the nest is cut wherever a run starts
        return strides

    def _address(self, offset: Size, runs: Runs, indirect: Indirect = ()) -> Term:
        parts = [(self._term(index), stride) for index, stride in indirect]
        parts += [
            (Term(f"i{axis}", axis + 1), n) for axis, n in enumerate(self._strides(runs)) if n
        ]
        texts = [t.text if step == 1 else f"{t.text} * {self._size(step)}" for t, step in parts]
        level = max((term.level for term, _ in parts), default=0)
        if isinstance(offset, Extent):
            texts.append(self._size(offset))
        elif offset:
            texts.append(self._number(INT64, str(offset)))
        return Term(" + ".join(texts) or "0", level)


def combiner(monoid: Monoid, dtype: DType) -> str:
    """What the generated source calls the monoid."""
    return f"DY_{monoid.on(dtype).name.upper()}"


def known_monoids() -> dict[str, Monoid]:
    """Every monoid that a primitive has, by its name in the generated source."""
    monoids = (primitive.reduces or primitive.scans for primitive in REGISTRY.values())
    return {combiner(f, dtype): f.on(dtype) for f in monoids if f for dtype in (INT64, BOOL)}


def indented(lines: Sequence[str]) -> list[str]:
    return ["  " + line for line in lines]


def braced(heading: str, body: Sequence[str]) -> list[str]:
    return [heading + " {", *indented(body), "}"]
