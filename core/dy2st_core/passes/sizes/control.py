"""Names the sizes that depend on the way through a conditional or a loop.

    Before:  k: f32[?], v: f32[?] = while(k: f32[3], v: f32[3]):  concat(k, a), concat(v, b)
    After:   k: f32[t], v: f32[t] = while(...):  yield f32[t + 1], f32[t + 1]

Dims that are equal on every way in share a symbol. A list's elements keep None for such a dim.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from dy2st_core.ir import ListType, Op, Type, Variable, constant_of, extents, join
from dy2st_core.ir.types import with_shape
from dy2st_core.ops.markers import undefined
from dy2st_core.passes.rewrite import OpenBlock, made_by
from dy2st_core.passes.sizes.knowledge import LIKELY_SIZE
from dy2st_core.passes.sizes.tensors import TensorSizer


class ControlSizer(TensorSizer):
    def _outside(self, type: Type, scope: OpenBlock, unknown: Any) -> Type:
        """With `unknown` for the sizes that mean nothing outside `scope`."""
        return with_shape(type, (unknown if self.is_local(n, scope) else n for n in type.shape))

    def _list_type(self, types: Sequence[Type], scopes: Sequence[OpenBlock]) -> Type:
        joined = join(*(self._outside(t, s, None) for t, s in zip(types, scopes, strict=True)))
        assert joined is not None  # they joined before they were sized
        return joined

    # ---- Conditionals ----

    def alike(
        self, arms: Sequence[OpenBlock], first: Variable, second: Variable
    ) -> tuple[Variable, Variable]:
        pair = [first, second]
        for side, other in ((0, 1), (1, 0)):
            if made_by(pair[side], undefined) and not isinstance(first.type, ListType):
                type = self._outside(pair[other].type, arms[other], 0)
                pair[side] = self.make(undefined, type=type)
                break
        return pair[0], pair[1]

    def merged_types(
        self, arms: Sequence[OpenBlock], results: Sequence[tuple[Variable, Variable]]
    ) -> list[Type]:
        names: dict[tuple[Any, Any], Any] = {}

        def merged(first: Any, second: Any) -> Any:
            if first == second and not any(self.is_local(first, arm) for arm in arms):
                return first
            if (first, second) not in names:
                names[first, second] = self.new_symbol(max(map(extents.estimate, (first, second))))
            return names[first, second]

        return [
            self._list_type([first.type, second.type], arms)
            if isinstance(first.type, ListType)
            else with_shape(first.type, map(merged, first.shape, second.shape))
            for first, second in results
        ]

    # ---- Loops ----

    def loop(self, op: Op, enter: Variable, *operands: Variable) -> Sequence[Variable]:
        count, [old], outer = op.carried, op.blocks, self.scope
        if not any(None in param.shape for param in old.params[:count]):
            return super().loop(op, enter, *operands)
        starts = [*map(self.renamed, operands[:count])]
        if (known := constant_of(enter)) is not None and not known:
            return starts
        types, own = [start.type for start in starts], set[Any]()
        blanks = {index for index, start in enumerate(starts) if made_by(start, undefined)}
        while True:  # This ends: dims only split into more classes, and a blank is retyped once.
            self.scope = body = OpenBlock(outer, is_loop=True)
            for symbol in own:
                self.define(body, symbol)
            params = [*map(body.param, types, old.params)]
            repeat, *ends = self.block(old, [*params, *operands[count:]])
            widened = self._widened(types, ends, own)
            if widened == types:
                ends = [self._as_carried(*pair, own) for pair in zip(ends, types, strict=True)]
                break
            self.scope, self.location = outer, op.location
            for index in sorted(blanks):
                if not isinstance(types[index], ListType):
                    widened[index] = self._outside(ends[index].type, body, 0)
                    starts[index] = self.make(undefined, type=widened[index])
            types, blanks = widened, set()
        self.scope, self.location = outer, op.location
        for symbol in own:
            self.define(outer, symbol)
        body.block.results = [body.lift(variable) for variable in (repeat, *ends)]
        inputs = [enter, *starts, *body.captures]
        return outer.append(
            op.primitive, inputs, op.attrs, types, op.location, [body.block]
        ).outputs

    def _widened(
        self, types: Sequence[Type], ends: Sequence[Variable], own: set[Any]
    ) -> list[Type]:
        """Give a symbol of the loop's `own` to each class of dims that a trip changes alike."""
        outcomes: defaultdict[Any, dict[Any, Any]] = defaultdict(dict)

        def widened(size: Any, end: Any) -> Any:
            end, seen = self.canonical(end), outcomes[size]
            if size not in own and self.canonical(size) == end:
                return size
            if end not in seen:
                is_first = size in own and not seen
                likely = max(extents.estimate(size), LIKELY_SIZE)
                seen[end] = size if is_first else extents.symbol(likely)
                own.add(seen[end])
            return seen[end]

        return [
            self._list_type([type, end.type], [self.scope] * 2)
            if isinstance(type, ListType)
            else with_shape(type, [*map(widened, type.shape, end.shape)])
            for type, end in zip(types, ends, strict=True)
        ]

    def _as_carried(self, end: Variable, type: Type, own: set[Any]) -> Variable:
        pairs = zip(end.shape, type.shape, strict=True)
        return self.with_sizes(
            end, [self.canonical(now) if was in own else was for now, was in pairs]
        )
