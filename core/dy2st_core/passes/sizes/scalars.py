"""Reads the int64 arithmetic of a Program as formulas of sizes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container

from dy2st_core.ir import SIZE, Body, Op, Primitive, Variable, constant_of, extents
from dy2st_core.ir.extents import Size, at_most
from dy2st_core.ops import elementwise as ops
from dy2st_core.ops.extents import define_symbol, extent
from dy2st_core.ops.shapes import iota
from dy2st_core.passes.rewrite import OpenBlock, made_by
from dy2st_core.passes.sizes.knowledge import GUESS, LIKELY_SIZE, Guessing, SizeKnowledge

FORMULAS: dict[Primitive, Callable[..., Size]] = {
    ops.add: operator.add,
    ops.subtract: operator.sub,
    ops.multiply: operator.mul,
    ops.negative: operator.neg,
    ops.minimum: extents.minimum,
    ops.maximum: extents.maximum,
}
DIVISIONS: dict[Primitive, Callable[..., Size]] = {
    ops.floor_divide: operator.floordiv,
    ops.remainder: operator.mod,
}
_DEEPEST = 24
_HEAVIEST = 32


class ScalarSizer(SizeKnowledge):
    def __init__(self, shared: Container[Body], guessing: Guessing) -> None:
        super().__init__(shared, guessing)
        self._formulas: dict[Variable, Size | None] = {}
        self._named: dict[Variable, Size] = {}
        self._short: dict[tuple[OpenBlock, Size], Size] = {}

    def scalar(self, size: Size) -> Variable:
        if isinstance(size, int):
            return self.constant(size, SIZE.dtype)
        return self.make(extent, value=size)

    def size_from(self, x: Variable, depth: int = 0) -> Size:
        """What the scalar `x` holds. What only the data decides gets a symbol."""
        if (size := self.formula(x)) is not None:
            return self.canonical(size)
        if x not in self._named:
            if (op := x.producer) and depth < _DEEPEST and (rule := self._rule(op)):
                self._named[x] = rule(*(self.size_from(v, depth + 1) for v in op.inputs))
            else:
                self._named[x] = self._symbol_for(x)
        return self.canonical(self._named[x])

    def _symbol_for(self, x: Variable) -> Size:
        home = next(scope for scope in self.scopes() if scope.block is x.block)
        symbol = extents.symbol(LIKELY_SIZE, is_dim=False)
        home.append(define_symbol, [x], {"symbol": symbol}, [SIZE], self.location)
        self.define(home, symbol)
        return symbol

    def formula(self, x: Variable, depth: int = 0) -> Size | None:
        """What `x` holds, if that follows from the sizes of tensors."""
        if x.type != SIZE or (op := x.producer) is None:
            return None
        if x not in self._formulas:
            found: Size | None = None
            if (known := constant_of(x)) is not None:
                found = int(known)
            elif op.primitive is extent:
                found = op.attrs["value"]
            elif depth < _DEEPEST and (rule := self._rule(op)):
                operands = [self.formula(v, depth + 1) for v in op.inputs]
                found = None if None in operands else rule(*operands)
            self._formulas[x] = found
        return self._formulas[x]

    def _rule(self, op: Op) -> Callable[..., Size] | None:
        if op.primitive in DIVISIONS:  # An integer over zero is zero, and leaves no remainder.
            divisor = self.formula(op.inputs[1])
            if divisor is not None and at_most(1, divisor):
                return DIVISIONS[op.primitive]
        return FORMULAS.get(op.primitive)

    def decide(self, comparison: Primitive, x: Variable, y: Variable) -> bool | None:
        """The outcome of comparing two scalars, if it is the same for all sizes."""
        first, second = self.formula(x), self.formula(y)
        if first is None or second is None:
            return None
        first, second = self.canonical(first), self.canonical(second)
        is_below, is_above = at_most(first + 1, second), at_most(second + 1, first)
        if comparison in (ops.equal, ops.not_equal):
            is_known = first == second or is_below or is_above
            return (first == second) is (comparison is ops.equal) if is_known else None
        if comparison is ops.less_than:
            return True if is_below else False if at_most(second, first) else None
        return True if at_most(first, second) else False if is_above else None

    def length_from(self, x: Variable) -> Size:
        """What the scalar `x` holds, as a dim. `x[i:i + n]` is guessed not to reach past the end.

        A loop over chunks does in its last trip, so a start that the data decides needs n = 1.
        So does one that may lie before the first element, as that of `tokens[-context:]`.
        """
        size = self._shortened(self.as_dim(self.size_from(x)))
        difference = made_by(_unclamped(x), ops.subtract)
        if difference is None or isinstance(size, int):
            return size
        stop, start = (self.size_from(_unclamped(end)) for end in difference.inputs)
        length = stop - start
        follows_dims = not isinstance(start, int) and self.formula(_unclamped(difference.inputs[1]))
        is_inside = follows_dims and at_most(0, start)
        is_likely = length == 1 or (is_inside and length != 0 and extents.is_dim(length))
        if is_likely and size != length and self.may_guess(size, length):
            self.equate(size, length, GUESS)
            return length
        return size

    def _shortened(self, size: Size) -> Size:
        """A long formula becomes a symbol, or a chain of slices would make ever longer proofs."""
        if extents.weight(size) <= _HEAVIEST:
            return size
        for scope in self.scopes():
            if (scope, size) in self._short:
                return self._short[scope, size]
        coefficient, _ = extents.factors(size)
        symbol = self.new_symbol(extents.estimate(rest := size // coefficient))
        self.scope.append(define_symbol, [self.scalar(rest)], {"symbol": symbol}, [SIZE], None)
        self._short[self.scope, size] = coefficient * symbol
        return coefficient * symbol

    def window(self, index: Variable) -> tuple[Size, Size] | None:
        """The start and the length, if `index` is `start, start + 1, ...`."""
        op = index.producer
        if index.ndim != 1 or op is None:
            return None
        if op.primitive is iota:
            return 0, index.shape[0] or 0
        if op.primitive is ops.add:
            for counted, shift in (op.inputs, op.inputs[::-1]):
                if shift.type == SIZE and (found := self.window(counted)):
                    return found[0] + self.size_from(shift), found[1]
        return None


def _unclamped(x: Variable) -> Variable:
    """An end of a slice, before it was counted from the back and kept within the axis."""
    while (op := x.producer) and op.primitive in (ops.minimum, ops.maximum, ops.where):
        x = op.inputs[2 if op.primitive is ops.where else 0]
    return x
