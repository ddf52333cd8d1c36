"""Sizes that only the run knows, as formulas of symbols.

An Extent is an int times a product of *atoms*. An atom is a symbol, or a formula that does not
factor, such as `n + 1` or `min(n, 8)`. So loop nests can multiply, divide and compare sizes as they
do ints, with each atom for an unknown prime. Equal formulas are mostly one object, and two that
differ may still be equal at run time: `==` means "surely equal".

    (n * 4 + 4) // (n + 1)  is 4          minimum(n, n + 1)  is n          n < 8  raises TypeError

Sizes are ordered only where `at_most` can prove it. A cost model asks for an `estimate`.
"""

from __future__ import annotations

import enum
import functools
import itertools
import math
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

MAX_DIM = 2**40  # A larger run-time size is refused, so that formulas rarely overflow.
MAX_BOUND = 2**56  # A formula that may exceed this is checked before it is used.
_PROOF_STEPS = 40
_MOST_TERMS = 64


class Formula(enum.Enum):
    """How an atom follows from its operands. Generated code has `dy2st_size_<name>` for each."""

    SYMBOL = enum.auto()
    SUM = enum.auto()
    MIN = enum.auto()
    MAX = enum.auto()
    QUOTIENT = enum.auto()  # rounded down, and 0 for a divisor of 0
    BROADCAST = enum.auto()  # the first that is not 1
    POWER = enum.auto()  # the least power of two that is not below it


EVALUATE: dict[Formula, Callable[..., int]] = {
    Formula.SUM: lambda *terms: sum(terms),
    Formula.MIN: min,
    Formula.MAX: max,
    Formula.QUOTIENT: lambda x, y: x // y if y else 0,
    Formula.BROADCAST: lambda *dims: next((dim for dim in dims if dim != 1), 1),
    Formula.POWER: lambda x: 1 << max(x - 1, 0).bit_length(),
}
_serials = itertools.count()


class Atom:
    """A factor of a size. Those with one formula and equal operands are one object."""

    bound: int  # of its magnitude, and of all that it is computed from
    estimate: int
    is_natural: bool  # it is never negative
    symbols: frozenset[Atom]
    weight: int  # how many atoms it takes to spell it out

    def __init__(self, formula: Formula, operands: tuple[Size, ...] = ()) -> None:
        self.formula, self.operands, self.serial = formula, operands, next(_serials)

    def __repr__(self) -> str:
        if self.formula is Formula.SYMBOL:
            return f"s{self.serial}"
        if self.formula is Formula.SUM:
            return f"({' + '.join(map(str, self.operands))})"
        return f"{self.formula.name.lower()}({', '.join(map(str, self.operands))})"


class Extent:
    __slots__ = ("_hash", "atoms", "coefficient")

    def __init__(self, coefficient: int, atoms: tuple[Atom, ...]) -> None:
        self.coefficient, self.atoms = coefficient, atoms
        self._hash = hash((coefficient, *(atom.serial for atom in atoms)))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is Extent
            and self.coefficient == other.coefficient
            and self.atoms == other.atoms
        )

    def __repr__(self) -> str:
        return "*".join(map(str, [self.coefficient] * (self.coefficient != 1) + [*self.atoms]))

    def __mul__(self, other: Size) -> Size:
        coefficient, atoms = factors(other)
        return _product(self.coefficient * coefficient, (*self.atoms, *atoms))

    def __add__(self, other: Size) -> Size:
        return _sum(self, other)

    __rmul__, __radd__ = __mul__, __add__

    def __neg__(self) -> Size:
        return Extent(-self.coefficient, self.atoms)

    def __sub__(self, other: Size) -> Size:
        return _sum(self, -other)

    def __rsub__(self, other: Size) -> Size:
        return _sum(other, -self)

    def __floordiv__(self, other: Size) -> Size:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Size) -> Size:
        return _quotient(other, self)

    def __mod__(self, other: Size) -> Size:
        return self - _quotient(self, other) * other

    def __rmod__(self, other: Size) -> Size:
        return other - _quotient(other, self) * self

    def __le__(self, other: Size) -> bool:
        return _decided(self, other)

    def __lt__(self, other: Size) -> bool:
        return not _decided(other, self)

    def __ge__(self, other: Size) -> bool:
        return _decided(other, self)

    def __gt__(self, other: Size) -> bool:
        return not _decided(self, other)


Size: TypeAlias = int | Extent
Sizes: TypeAlias = tuple[Size, ...]


def symbol(estimate: int, *, is_dim: bool = True) -> Extent:
    """A new unknown: the size of a dim, or else any int64."""
    atom = Atom(Formula.SYMBOL)
    atom.estimate, atom.symbols, atom.weight = estimate, frozenset([atom]), 1
    atom.is_natural, atom.bound = is_dim, MAX_DIM if is_dim else 2**63
    return Extent(1, (atom,))


# ---- Questions ----


def factors(size: Size) -> tuple[int, tuple[Atom, ...]]:
    return (size.coefficient, size.atoms) if isinstance(size, Extent) else (size, ())


def is_symbolic(*sizes: Any) -> bool:
    return Extent in map(type, sizes)


def symbols_of(*sizes: Any) -> frozenset[Atom]:
    """Those of every Extent among `sizes`, and within tuples there."""
    return frozenset().union(*(atom.symbols for atom in atoms_of(sizes)))


def atoms_of(sizes: Iterable[Any]) -> Iterator[Atom]:
    for size in sizes:
        if isinstance(size, Extent):
            yield from size.atoms
        elif isinstance(size, tuple):
            yield from atoms_of(size)


def estimate(size: Size) -> int:
    """A likely value. A multiple's is larger, so that it sorts the cuts of a loop nest."""
    if not isinstance(size, Extent):
        return size
    return size.coefficient * math.prod(max(atom.estimate, 2) for atom in size.atoms)


def weight(*sizes: Size) -> int:
    return sum(atom.weight for atom in atoms_of(sizes))


def rounded(size: int) -> int:
    """The nearest power of two, so that other data mostly gives the same code."""
    return size and 1 << (size + size // 2).bit_length() - 1


def bound(size: Size) -> int:
    coefficient, atoms = factors(size)
    return abs(coefficient) * math.prod(atom.bound for atom in atoms)


def evaluate(size: Size, known: dict[Atom, int]) -> int:
    """Its value, given those of its symbols. The formulas that this takes are added to `known`."""
    value, atoms = factors(size)
    for atom in atoms:
        if atom not in known:
            known[atom] = EVALUATE[atom.formula](*(evaluate(x, known) for x in atom.operands))
        value *= known[atom]
    return value


def evaluated(item: Any, known: dict[Atom, int]) -> Any:
    """With numbers for the Extents, also within tuples such as types."""
    if isinstance(item, Extent):
        return evaluate(item, known)
    if not isinstance(item, tuple):
        return item
    return getattr(item, "_make", tuple)(evaluated(each, known) for each in item)


def divides(divisor: Size, size: Size) -> bool:
    if isinstance(divisor, int) and isinstance(size, int):
        return divisor != 0 and size % divisor == 0
    (small, some), (large, every) = factors(divisor), factors(size)
    return small != 0 and (large == 0 or large % small == 0 and Counter(some) <= Counter(every))


def gcd(*sizes: Size) -> Size:
    if not is_symbolic(*sizes):
        return math.gcd(*sizes)  # type: ignore[arg-type]
    coefficients, atoms = zip(*(factors(size) for size in sizes if size != 0), strict=True)
    shared: Counter[Atom] = functools.reduce(operator.and_, map(Counter, atoms))
    return _product(math.gcd(*coefficients), shared.elements())


def is_dim(size: Size) -> bool:
    """Whether no factor can be negative, so that each may be the trip count of a loop."""
    coefficient, atoms = factors(size)
    return coefficient >= 0 and all(atom.is_natural for atom in atoms)


def at_most(low: Size, high: Size) -> bool:
    """Whether `low <= high` can be proved."""
    if isinstance(low, int) and isinstance(high, int):
        return low <= high
    return _is_natural(high - low)


def _decided(low: Size, high: Size) -> bool:
    if (holds := at_most(low, high)) or at_most(high + 1, low):
        return holds
    raise TypeError(f"only the run knows whether {low} <= {high}")


# ---- Making formulas ----


def minimum(x: Size, y: Size) -> Size:
    return x if at_most(x, y) else y if at_most(y, x) else _extreme(Formula.MIN, x, y)


def maximum(x: Size, y: Size) -> Size:
    return y if at_most(x, y) else x if at_most(y, x) else _extreme(Formula.MAX, x, y)


def as_dim(size: Size) -> Size:
    """`max(size, 0)`, in a form that `is_dim`."""
    if isinstance(size, int) or is_dim(size):
        return maximum(size, 0)
    natural = _product(1, (atom for atom in size.atoms if atom.is_natural))
    rest = _exactly(size, natural)
    return 0 if isinstance(rest, int) else natural * _extreme(Formula.MAX, rest, 0)


def ceil_divide(x: Size, y: Size) -> Size:
    """For an `x` that is not negative, and a positive `y`."""
    return x // y if divides(y, x) else (x + y - 1) // y


def broadcast(*dims: Extent) -> Size:
    """The size to which these broadcast, if they do."""
    members = {member for dim in dims for member in broadcast_members(dim)}
    return members.pop() if len(members) == 1 else _atom(Formula.BROADCAST, *_sorted(members))


def broadcast_members(dim: Size) -> Sizes:
    coefficient, atoms = factors(dim)
    is_one = coefficient == len(atoms) == 1 and atoms[0].formula is Formula.BROADCAST
    return atoms[0].operands if is_one else (dim,)


def capacity(size: Size) -> Size:
    """Room for `size`, which changes only when that doubles."""
    # The maximum lets proofs see the bound.
    return _power(size) if isinstance(size, int) else _atom(Formula.MAX, size, _power(size))


def _power(size: Size) -> Size:
    return EVALUATE[Formula.POWER](size) if isinstance(size, int) else _atom(Formula.POWER, size)


def substitute(size: Size, equals: Mapping[Atom, Size], memo: dict[Atom, Size]) -> Size:
    """`size` with atoms replaced by what they equal, and simplified."""
    result, atoms = factors(size)
    product: Size = result
    for atom in atoms:
        if atom not in memo:
            if atom in equals:
                memo[atom] = substitute(equals[atom], equals, memo)
            else:
                operands = tuple(substitute(x, equals, memo) for x in atom.operands)
                is_same = operands == atom.operands
                new = Extent(1, (atom,)) if is_same else _REBUILD[atom.formula](*operands)
                # It is still the same number, even if that is now harder to see.
                memo[atom] = as_dim(new) if atom.is_natural else new
        product *= memo[atom]
    return product


def _rebroadcast(*dims: Size) -> Size:
    known = [dim for dim in dims if isinstance(dim, int) and dim != 1]
    unknown = [dim for dim in dims if isinstance(dim, Extent)]
    return known[0] if known else broadcast(*unknown) if unknown else 1


_REBUILD: dict[Formula, Callable[..., Size]] = {
    Formula.SUM: lambda *terms: sum(terms),
    Formula.MIN: minimum,
    Formula.MAX: maximum,
    Formula.QUOTIENT: lambda *pair: _quotient(*pair),
    Formula.BROADCAST: _rebroadcast,
    Formula.POWER: _power,
}
_interned: weakref.WeakValueDictionary[Any, Atom] = weakref.WeakValueDictionary()


def _product(coefficient: int, atoms: Iterable[Atom]) -> Size:
    ordered = tuple(sorted(atoms, key=lambda atom: atom.serial))
    return Extent(coefficient, ordered) if coefficient and ordered else coefficient


def _sorted(sizes: Iterable[Size]) -> list[Size]:
    def key(size: Size) -> tuple[list[int], int]:
        coefficient, atoms = factors(size)
        return [-atom.serial for atom in atoms] or [1], coefficient

    return sorted(sizes, key=key)


def _exactly(x: Size, divisor: Size) -> Size:
    (large, every), (small, some) = factors(x), factors(divisor)
    return _product(large // small, (Counter(every) - Counter(some)).elements())


def _sum(x: Size, y: Size) -> Size:
    if x == 0 or y == 0:
        return y if x == 0 else x
    shared = gcd(x, y)
    totals: Counter[tuple[Atom, ...]] = Counter()
    for coefficient, atoms in (factors(_exactly(x, shared)), factors(_exactly(y, shared))):
        is_sum = len(atoms) == 1 and atoms[0].formula is Formula.SUM
        for own, inner in map(factors, atoms[0].operands) if is_sum else [(1, atoms)]:
            totals[inner] += coefficient * own
    terms = _sorted(_product(count, atoms) for atoms, count in totals.items() if count)
    if len(terms) < 2:
        return shared * terms[0] if terms else 0
    more = gcd(*terms)
    if is_symbolic(more):  # what is left of a term may be a sum, and cancel
        return shared * more * sum(_exactly(term, more) for term in terms)
    terms = [_exactly(term, more) for term in terms]
    # x - y and y - x are one atom, with the sign that makes it natural if either does.
    sign = 1 if factors(terms[0])[0] > 0 else -1
    atom = _atom(Formula.SUM, *(sign * term for term in terms))
    if not is_dim(atom) and is_dim(other := _atom(Formula.SUM, *(-sign * t for t in terms))):
        sign, atom = -sign, other
    return shared * more * sign * atom


def _quotient(x: Size, y: Size) -> Size:
    if y == 0 or divides(y, x):
        return y and _exactly(x, y)
    if isinstance(x, int) and isinstance(y, int):
        return x // y
    shared = math.gcd(factors(x)[0], factors(y)[0]) * (1 if factors(y)[0] > 0 else -1)
    x, y = _exactly(x, shared), _exactly(y, shared)
    if factors(x)[0] < 0 and isinstance(y, int):  # as in -(-n // 4), which rounds up
        return -_atom(Formula.QUOTIENT, y - 1 - x, y)
    return _atom(Formula.QUOTIENT, x, y)


def _extreme(formula: Formula, x: Size, y: Size) -> Size:
    shared = math.gcd(factors(x)[0], factors(y)[0])
    return shared * _atom(formula, *_sorted([_exactly(x, shared), _exactly(y, shared)]))


def _atom(formula: Formula, *operands: Size) -> Extent:
    if (atom := _interned.get((formula, operands))) is None:
        atom, apply = Atom(formula, operands), EVALUATE[formula]
        atom.estimate = apply(*map(_likely, operands))
        atom.symbols, atom.weight = symbols_of(*operands), 1 + weight(*operands)
        atom.bound = sum(map(bound, operands)) * (2 if formula is Formula.POWER else 1)
        if formula is Formula.SUM:
            atom.is_natural = _Proof().is_natural(_Polynomial.of(*operands))
        else:
            natural = (at_most(0, operand) for operand in operands)
            either = formula is Formula.MAX
            atom.is_natural = formula is Formula.POWER or (any if either else all)(natural)
        _interned[formula, operands] = atom
    return Extent(1, (atom,))


def _likely(size: Size) -> int:
    coefficient, atoms = factors(size)
    return coefficient * math.prod(atom.estimate for atom in atoms)


# ---- Proofs ----


@functools.lru_cache(4096)
def _is_natural(size: Size) -> bool:
    return is_dim(size) or _Proof().is_natural(_Polynomial.of(size))


class _Polynomial(Counter[tuple[Atom, ...]]):
    """A coefficient for each product of atoms. Sums are multiplied out, up to a limit."""

    @classmethod
    def of(cls, *sizes: Size) -> _Polynomial:
        total, pending = cls(), [*sizes]
        for step in itertools.count():
            if not pending:
                break
            coefficient, atoms = factors(size := pending.pop())
            inner = next((atom for atom in atoms if atom.formula is Formula.SUM), None)
            if inner is None or step > _MOST_TERMS:
                total[atoms] += coefficient
            else:
                rest = _exactly(size, Extent(1, (inner,)))
                pending += [rest * term for term in inner.operands]
        return total

    def replaced(self, atom: Atom, value: Size) -> _Polynomial:
        return self.of(
            *(
                math.prod((value if x is atom else Extent(1, (x,)) for x in atoms), start=count)
                for atoms, count in self.items()
            )
        )

    def slope(self, atom: Atom) -> int:
        """1 if it surely grows with `atom`, -1 if it surely falls, and else 0."""
        terms = [(atoms, count) for atoms, count in self.items() if count and atom in atoms]
        for atoms, _ in terms:
            if atoms.count(atom) > 1 or not all(x.is_natural for x in atoms if x is not atom):
                return 0
        signs = {1 if count > 0 else -1 for _, count in terms}
        return signs.pop() if len(signs) == 1 else 0


class _Proof:
    """Takes minima and maxima apart, the outermost first, for a limited number of steps."""

    def __init__(self) -> None:
        self.steps = _PROOF_STEPS

    def is_natural(self, total: _Polynomial) -> bool:
        terms = [(atoms, count) for atoms, count in total.items() if count]
        if all(count > 0 and all(x.is_natural for x in atoms) for atoms, count in terms):
            return True
        self.steps -= 1
        formulas = [x for atoms, _ in terms for x in atoms if x.formula in _OPENED]
        if not formulas or self.steps < 0:
            return False
        atom = max(formulas, key=lambda atom: atom.serial)
        slope = total.slope(atom)
        if atom.formula is Formula.QUOTIENT:  # it lies between 0 and its dividend
            limit = 0 if slope > 0 else atom.operands[0]
            return slope != 0 and atom.is_natural and self.is_natural(total.replaced(atom, limit))
        cases = (self.is_natural(total.replaced(atom, operand)) for operand in atom.operands)
        return any(cases) if slope == (1 if atom.formula is Formula.MAX else -1) else all(cases)


_OPENED = (Formula.MIN, Formula.MAX, Formula.QUOTIENT)
