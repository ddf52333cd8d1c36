"""What a Program with open dims takes for granted about the sizes of a call's inputs."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dy2st_core.ir import Value, extents
from dy2st_core.ir.extents import Atom, Extent, Formula, Size, at_most, atoms_of, symbols_of

_LEAST_LIKELY_SIZE = 8
_MOST_REWRITES = 4


class Unfit(Exception):
    """No formulas describe the Program at these sizes. Code for just them tells what is wrong."""


class _Source(NamedTuple):
    param: int
    axis: int | None  # None for the value of a scalar

    def read(self, inputs: Sequence[Any]) -> int:
        given = inputs[self.param]
        return int(given.data) if self.axis is None else given.shape[self.axis]


class Assumptions:
    """They are made to suit one call, the example, and any call that meets them can share its code.

    They speak of global sizes alone, so all ranks come to the same verdict, before any runs.
    """

    def __init__(self, example: Sequence[Value]) -> None:
        self.labels: dict[Atom, str] = {}
        self._example: Sequence[Value] = example
        self._sources: dict[_Source, Extent] = {}
        self._quotients: dict[Atom, Size] = {}
        self._values: dict[Atom, int] = {}
        self._equals: dict[Atom, Size] = {}
        self._conditions: dict[tuple[Callable[[int, int], bool], Size, Size], None] = {}

    def read(self, inputs: Sequence[Value]) -> tuple[int, ...]:
        """All that matters of a call."""
        return tuple([source.read(inputs) for source in self._sources])

    def solve(self, given: Sequence[int]) -> dict[Atom, int] | None:
        """The value of each symbol, from what `read` gave; None if an assumption is not met."""
        known = dict(zip((size.atoms[0] for size in self._sources.values()), given, strict=True))
        if not all(value is not None and 0 <= value <= extents.MAX_DIM for value in given):
            return None
        for symbol, quotient in self._quotients.items():
            known[symbol] = extents.evaluate(quotient, known)
        met = (
            holds(extents.evaluate(x, known), extents.evaluate(y, known))
            for holds, x, y in self._conditions
        )
        return known if all(met) else None

    def forget_example(self) -> None:
        self._example = ()

    @property
    def symbols(self) -> list[Atom]:
        """Those that no other size has replaced."""
        return [symbol for symbol in self.labels if symbol not in self._equals]

    @property
    def progress(self) -> int:
        """It grows whenever sizes get another spelling."""
        return len(self._equals)

    def value(self, size: Size) -> int:
        """In the example."""
        return extents.evaluate(size, self._values)

    def given(self, param: int, axis: int | None, label: str) -> Size | None:
        """A dim of an input, or with no `axis` its value, if that could be the size of a dim."""
        if (source := _Source(param, axis)) not in self._sources:
            if not 0 <= (value := source.read(self._example)) <= extents.MAX_DIM:
                return None
            self._sources[source] = self._symbol(value, label)
        return self.canonical(self._sources[source])  # type: ignore[no-any-return]

    def _symbol(self, value: int, label: str) -> Extent:
        made = extents.symbol(extents.rounded(max(value, _LEAST_LIKELY_SIZE)))
        self._values[made.atoms[0]], self.labels[made.atoms[0]] = value, label
        return made

    def canonical(self, size: Any) -> Any:
        """One spelling for the sizes that are assumed equal, as far as there is one."""
        for _ in range(_MOST_REWRITES if isinstance(size, Extent) and self._equals else 0):
            size, before = extents.substitute(size, self._equals, {}), size
            if size == before:
                break
        return size

    def observe(self, holds: Callable[[int, int], bool], x: Size, y: Size) -> bool:
        """Whether a relation holds in the example. It is assumed to stay so."""
        outcome = holds(self.value(x), self.value(y))
        self._conditions[(holds, x, y) if outcome else (_OPPOSITES[holds], x, y)] = None
        return outcome

    def at_most(self, low: Size, high: Size) -> None:
        if not (at_most(low, high) or self.observe(operator.le, low, high)):
            raise Unfit

    def equate(self, first: Size, second: Size) -> None:
        if (first := self.canonical(first)) == (second := self.canonical(second)):
            return
        if not self.observe(operator.eq, first, second):
            raise Unfit
        for atom in atoms_of([first, second]):  # as in n == 4 * (n // 4)
            if atom.formula is Formula.QUOTIENT and isinstance(divisor := atom.operands[1], int):
                if self.divide(atom.operands[0], divisor):
                    return self.equate(first, second)
        pairs = sorted([(first, second), (second, first)], key=lambda pair: _yields(pair[0]))
        for replaced, kept in reversed(pairs):
            coefficient, atoms = extents.factors(replaced)
            if len(atoms) == 1 and extents.divides(coefficient, kept):
                if not _mentions(kept, atoms[0]):
                    self._equals[atoms[0]] = kept // coefficient
                    return None
        return None

    def divide(self, size: Size, divisor: int) -> bool:
        """Spell `size` as a multiple of `divisor`, if it is one. Returns whether that is news."""
        coefficient, atoms = extents.factors(size := self.canonical(size))
        lacking = divisor // math.gcd(coefficient, divisor)
        if not atoms or lacking <= 1:
            return False
        whole = Extent(1, atoms)
        is_multiple = self.observe(operator.eq, whole % lacking, 0)
        if not is_multiple or len(atoms) > 1 or not atoms[0].is_natural:
            return False
        label = next(text for symbol, text in self.labels.items() if symbol in symbols_of(size))
        part = self._symbol(self.value(whole) // lacking, label)
        self._quotients[part.atoms[0]], self._equals[atoms[0]] = whole // lacking, part * lacking
        return True


_OPPOSITES: dict[Any, Any] = {operator.eq: operator.ne, operator.le: operator.gt}
_OPPOSITES |= {operator.ne: operator.eq, operator.lt: operator.ge}


def _yields(size: Size) -> tuple[bool, int]:
    """Of two equal sizes, a symbol gives way to a formula, and a younger one to an older."""
    atoms = extents.factors(size)[1]
    return (atoms[0].formula is Formula.SYMBOL, atoms[0].serial) if atoms else (False, -1)


def _mentions(size: Size, atom: Atom) -> bool:
    return any(x is atom or any(_mentions(y, atom) for y in x.operands) for x in atoms_of([size]))
