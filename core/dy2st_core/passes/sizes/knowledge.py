"""What is known of sizes at a point of the Program, and the checks that establish it."""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

from dy2st_core.ir import (
    Body,
    Location,
    Primitive,
    Purity,
    Shape,
    TensorType,
    Type,
    Variable,
    extents,
)
from dy2st_core.ir.extents import Atom, Extent, Size, Sizes, at_most, atoms_of, symbols_of
from dy2st_core.ir.types import VACANT, with_shape
from dy2st_core.ops.effects import check
from dy2st_core.ops.extents import WrongGuess, require, resized
from dy2st_core.ops.indexing import gather, scatter
from dy2st_core.passes.rewrite import OpenBlock, made_by
from dy2st_core.passes.simplify import Simplifier

LIKELY_SIZE = 64  # of a dim about which nothing is known
_LEAST_LIKELY_SIZE = 8

_Dim = TypeVar("_Dim", bound=Size | None)


class Guessing(enum.Enum):
    NEVER = enum.auto()
    AT_THE_START = enum.auto()  # since a print or a collective cannot be taken back
    ANYWHERE = enum.auto()


@dataclass(frozen=True)
class SizeError:
    """The `error` of a `require`. Its message has a `{}` for each size that is shown."""

    kind: type[Exception]
    message: str
    guessed_no_one: bool = False  # so it is only a wrong guess if one of the sizes is 1

    def __call__(self, *sizes: int) -> Exception:
        if self.guessed_no_one and 1 in sizes:
            return WrongGuess()
        return self.kind(self.message.format(*sizes))

    def __str__(self) -> str:
        return self.kind.__name__


GUESS = SizeError(WrongGuess, "")
_NEGATIVE = SizeError(ValueError, "a size cannot be negative, but one is {}")
_TOO_LARGE = SizeError(ValueError, "a size is too large")


@dataclass
class _Facts:
    """Of one block, and so of those within it."""

    defined: set[Atom] = field(default_factory=set)  # symbols, and formulas found to be in range
    equals: dict[Atom, Size] = field(default_factory=dict)
    required: set[tuple[Size, Size, bool]] = field(default_factory=set)
    rewritten: dict[Atom, Size] = field(default_factory=dict)  # by all the `equals` that hold


class SizeKnowledge(Simplifier):
    def __init__(self, shared: Container[Body], guessing: Guessing) -> None:
        super().__init__(shared)
        self._guessing = guessing
        self._facts: defaultdict[OpenBlock, _Facts] = defaultdict(_Facts)
        self._given: set[Atom] = set()  # the symbols of the params
        self._ones: set[Atom] = set()  # those of them that are likely to be 1
        self._opening = 0  # where the next check of the params' sizes goes
        self.keeps_order = False  # whether that is behind the Program's own checks of sizes
        self._scanned = 0  # how many ops of the root have been searched for those
        self._is_held_back = self._has_effects = self._is_after_effects = False
        self.equal_params: list[tuple[Size, Size, Callable[..., Exception], Location | None]] = []

    def again(self) -> Self:
        """One for the same params, which knows from the start what this has learnt of them."""
        sizer = type(self)(self._shared, self._guessing)
        sizer._given, sizer._ones, sizer.keeps_order = self._given, self._ones, self.keeps_order
        for first, second, error, sizer.location in self.equal_params:
            sizer.equate(first, second, error)
        return sizer

    def param_types(self, params: Sequence[Variable], likely: Sequence[Shape]) -> list[Type]:
        types = [param.type for param in params]
        self._given.update(symbols_of(*(type.shape for type in types)))  # see passes/opening.py
        for index, type in enumerate(types):
            if isinstance(type, TensorType) and not type.is_static:
                seen = likely[index] if index < len(likely) else type.shape
                shape = [*map(self._param_size, type.shape, seen)]
                types[index] = with_shape(type, shape)
        return types

    def _param_size(self, size: int | None, seen: int | None) -> Size:
        if size is not None:
            return size
        made = self.new_symbol(LIKELY_SIZE if seen is None else max(seen, _LEAST_LIKELY_SIZE))
        self._given.update(made.atoms)
        self._ones.update(made.atoms if seen == 1 else ())
        return made

    # ---- Where a size can be used ----

    def scopes(self) -> Iterator[OpenBlock]:
        """From the current one outwards."""
        scope: OpenBlock | None = self.scope
        while scope is not None:
            yield scope
            scope = scope.parent

    def new_symbol(self, estimate: int, *, is_dim: bool = True) -> Extent:
        made = extents.symbol(estimate, is_dim=is_dim)
        self.define(self.scope, made)
        return made

    def define(self, scope: OpenBlock, size: Size) -> None:
        self._facts[scope].defined.update(atoms_of([size]))

    def is_local(self, size: Any, scope: OpenBlock) -> bool:
        """Whether it means nothing outside `scope`."""
        defined, seen = self._facts[scope].defined, set[Atom]()
        pending = [*atoms_of([size])] if defined else []
        while pending:
            if (atom := pending.pop()) in defined:
                return True
            pending += () if atom in seen else atoms_of(atom.operands)
            seen.add(atom)
        return False

    def outermost(
        self,
        primitive: Primitive,
        inputs: Sequence[Variable],
        attrs: dict[str, Any],
        types: Sequence[Type],
    ) -> OpenBlock:
        home = super().outermost(primitive, inputs, attrs, types)
        sizes = (*attrs.values(), *(type.shape for type in types))
        # These count on a `require`, and must stay behind it.
        is_checked = primitive is resized or (
            primitive in (gather, scatter) and extents.is_symbolic(inputs[0].shape[attrs["axis"]])
        )
        return next(s for s in self.scopes() if is_checked or s is home or self.is_local(sizes, s))

    # ---- Equal sizes ----

    def canonical(self, size: _Dim) -> _Dim | Size:
        """One spelling for all the sizes that are known to be equal here."""
        if not isinstance(size, Extent) or size is VACANT:
            return size
        equals = {k: v for scope in self.scopes() for k, v in self._facts[scope].equals.items()}
        return (
            extents.substitute(size, equals, self._facts[self.scope].rewritten) if equals else size
        )

    def with_sizes(self, x: Variable, shape: Sequence[Any], stretched: Sizes = ()) -> Variable:
        """`x`, under other names for its sizes."""
        if (op := made_by(x, resized)) and not (stretched or op.attrs["stretched"]):
            x = op.inputs[0]
        if tuple(shape) == x.shape or not isinstance(x.type, TensorType):
            return x
        return self.make(resized, x, shape=tuple(shape), stretched=stretched)

    def renamed(self, x: Variable) -> Variable:
        return self.with_sizes(x, [*map(self.canonical, x.shape)]) if x.type.is_symbolic else x

    def equate(self, first: Size, second: Size, error: Callable[..., Exception]) -> Size:
        """Require two dims to be equal, and return the one by which both go from now on."""
        self.require(first, second, error, first, second, equal=True)
        if self._is_opening(first, second) and not self._is_held_back:
            self.equal_params.append((first, second, error, self.location))
        kept, replaced = sorted((first, second), key=_complexity)
        coefficient, atoms = extents.factors(replaced)
        if len(atoms) == 1 and extents.divides(coefficient, kept) and not _mentions(kept, atoms[0]):
            facts = self._facts[self.scope]
            facts.equals[atoms[0]] = kept // coefficient
            facts.rewritten.clear()
        return kept

    # ---- Checks ----

    def require(
        self,
        low: Size,
        high: Size,
        error: Callable[..., Exception],
        *shown: Any,
        equal: bool = False,
        overflows: bool = False,
    ) -> bool:
        """Returns whether that took a check. What `overflows` needs one even if it is proved."""
        key = low, high, equal
        if not overflows and (low == high if equal else at_most(low, high)):
            return False
        if any(key in self._facts[scope].required for scope in self.scopes()):
            return False
        self._facts[self.scope].required.add(key)
        attrs = {"sizes": (low, high), "equal": equal, "shown": shown, "error": error}
        self.scope.append(require, (), attrs, (), self.location)
        if self._is_opening(low, high, *shown):  # There it keeps no two kernels apart.
            ops = self.root.block.ops
            ops.insert(self._opening, ops.pop())
            self._opening += 1
        return True

    def _is_opening(self, *sizes: Any) -> bool:
        if self.keeps_order:
            self._follow_own_checks()
        return self.scope is self.root and symbols_of(*sizes) <= self._given

    def _follow_own_checks(self) -> None:
        """An `assert` on shapes must fail before the op that it protects does."""
        ops = self.root.block.ops
        for end, op in enumerate(ops[self._scanned :], self._scanned + 1):
            within = [op, *(o for block in op.blocks for b in block.nested() for o in b.ops)]
            kinds = {o.primitive for o in within if o.primitive.purity is Purity.EFFECT}
            self._has_effects |= bool(kinds - {check, require})
            if check in kinds and _follows_from_sizes(op.inputs[0]):
                self._opening, self._is_held_back = end, True
                self._is_after_effects = self._has_effects
        self._scanned = len(ops)

    def may_guess(self, *sizes: Size) -> bool:
        if self._guessing is Guessing.AT_THE_START:
            return self._is_opening(*sizes) and not self._is_after_effects
        return self._guessing is Guessing.ANYWHERE

    def is_likely_one(self, size: Size) -> bool:
        coefficient, atoms = extents.factors(size)
        return coefficient == 1 and self._ones.issuperset(atoms)

    def in_range(self, size: Size) -> None:
        """From here on, generated code gets `size` right, and may add others to it."""
        may_overflow = extents.bound(size) > extents.MAX_BOUND
        if may_overflow and self.require(size, extents.MAX_DIM, _TOO_LARGE, overflows=True):
            risky = (a for a in atoms_of([size]) if a.bound > extents.MAX_BOUND)
            self._facts[self.scope].defined.update(risky)

    def as_dim(self, size: Size) -> Size:
        """A number that the Program has computed, as the size of a new tensor."""
        if not extents.is_dim(size):
            self.require(0, size, _NEGATIVE, size)
            size = extents.as_dim(size)
        self.in_range(size)
        return size


def _follows_from_sizes(x: Variable) -> bool:
    """Whether it is made of scalars that read no tensor."""
    seen, pending = {x}, [x]
    while pending:
        if (x := pending.pop()).producer is None or x.shape:
            return False
        pending += {*x.producer.inputs} - seen
        seen.update(x.producer.inputs)
    return True


def _complexity(size: Size) -> tuple[int, int]:
    atoms = extents.factors(size)[1]
    return max((atom.serial for atom in atoms), default=-1), len(atoms)


def _mentions(size: Size, atom: Atom) -> bool:
    # An atom is younger than its operands.
    return any(other.serial >= atom.serial for other in atoms_of([size]))
