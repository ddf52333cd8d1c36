"""Renders a Reduction: each team runs the nests on one line after another."""

from __future__ import annotations

from dy2st_core.codegen.cuda.chains import reads_own
from dy2st_core.codegen.cuda.launches import THREADS, Reduction, folds_of
from dy2st_core.codegen.cuda.points import Arguments, Point, counter_for
from dy2st_core.codegen.loops.expressions import Term, braced, combiner, literal, value_type
from dy2st_core.codegen.loops.nests import Buffer, Nest, Store, cuts_of
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import at_most, ceil_divide
from dy2st_core.ops.reductions import SUM
from dy2st_core.ops.summation import MAX_SERIAL_TERMS


class ReductionRenderer:
    """A value that passes between nests is `r<n>` if a line has one, and else `h<n>[turn]`."""

    def __init__(self, launch: Reduction, arguments: Arguments) -> None:
        self.launch, self.teams, self.arguments = launch, launch.teams, arguments
        self.size, self.across = arguments.size, launch.across
        self.cuts = 1 if self.across else launch.parts  # of a line
        self.counter = counter_for(self.teams.kept * self.teams.terms * self.cuts)
        self.turns = ceil_divide(self.teams.terms, self.teams.size)
        self.known: dict[Buffer, str] = {}
        self.unseen: set[Buffer] = set()  # written since the last barrier
        self.prologue: list[str] = []
        self.epilogue: list[str] = []

    def lines(self) -> list[str]:
        (_, team, stride), counter = self.teams, self.counter
        groups = self.size(self.teams.groups)
        work = self.size(self.teams.groups * self.cuts)
        body = [
            f"const {counter} part = work / {groups};",
            f"const {counter} kept = work % {groups} * {THREADS // team} + team;",
            f"const bool inside = kept < {self.size(self.teams.kept)};",
            *(line for nest in self.launch.nests for line in self._nest(nest)),
        ]
        return [
            f"const u32 member = threadIdx.x / {stride} % {team};",
            f"const u32 team = threadIdx.x / {stride * team} * {stride} + threadIdx.x % {stride};",
            *self.prologue,
            # All the threads of a block take the same trips, as barriers and shuffles need.
            *braced(f"for ({counter} work = block; work < {work}; work += blocks)", body),
            *self.epilogue,
        ]

    def _nest(self, nest: Nest) -> list[str]:
        is_whole = nest.size != self.teams.kept
        point = Point(nest, self.arguments, cuts_of(self.teams.runs) if is_whole else ())
        before, inside, after = self._take_over(nest, point), list[str](), list[str]()
        point.compute()
        writes = []
        for store in nest.stores:
            buffer, name = store.access.buffer, f"r{len(self.known)}"
            if store in self.across:
                inside.append(self._across(store, point.value(store)))
            elif store in folds_of(nest):
                inside.append(self._along(store, point.value(store), before, after))
            elif buffer in nest.writes and (not is_whole or buffer in self.launch.held):
                held = f"h{len(self.known)}"
                self.known[buffer] = f"{held}[turn]" if is_whole else name
                declared = f"{held}[{self.turns}]" if is_whole else name
                before.append(f"{value_type(buffer.dtype)} {declared} = {{}};")
                inside.append(f"{self.known[buffer]} = {point.value(store)};")
            if buffer in self.launch.writes and store not in folds_of(nest):
                writes.append(f"{'' if is_whole else 'if (member == 0) '}{point.write(store)}")
        self.unseen |= nest.writes
        body = [*point.statements(), *inside, *writes]
        if not is_whole:
            body = [*point.counters("kept", range(point.depth)), *body]
        else:
            kept, folded = point.axes(self.teams.runs)
            terms = self._over_terms([*point.counters("term", folded), *body])
            body = [*point.counters("kept", kept), *terms]
        return [*before, *braced("if (inside)", body), *after]

    def _take_over(self, nest: Nest, point: Point) -> list[str]:
        """Have `point` find what earlier nests made. Gives the barrier, if that takes one."""
        earlier = self.launch.nests[: self.launch.nests.index(nest)]
        others = set()
        for buffer in nest.reads & {buffer for each in earlier for buffer in each.writes}:
            if not reads_own(nest, buffer, self.teams):
                others.add(buffer)
            elif buffer in self.known:
                point.stored[buffer] = Term(self.known[buffer], 0)
        self.arguments.exchange(others)
        if others.isdisjoint(self.unseen):
            return []
        self.unseen.clear()
        return ["__syncthreads(); /* the row is written */"]

    def _over_terms(self, body: list[str]) -> list[str]:
        team, count = self.teams.size, self.size(self.teams.terms)
        if not (self.launch.held or self.across):
            step = self.size(self.cuts * team)
            trips = f"term = part * {team} + member; term < {count}; term += {step}"
            return ["#pragma unroll 4", *braced(f"for ({self.counter} {trips})", body)]
        return self._over_turns(braced(f"if (term < {count})", body))

    def _over_turns(self, body: list[str]) -> list[str]:
        """Unrolled, so that what `turn` indexes can be registers."""
        body = [f"const u32 term = turn * {self.teams.size} + member;", *body]
        return ["#pragma unroll", *braced(f"for (int turn = 0; turn < {self.turns}; turn++)", body)]

    def _along(self, store: Store, value: str, before: list[str], after: list[str]) -> str:
        buffer, name, (_, team, stride) = store.access.buffer, f"r{len(self.known)}", self.teams
        is_short = at_most(self.teams.terms, self.cuts * team * MAX_SERIAL_TERMS)
        type, start, combine = _accumulator(store, is_short)
        before.append(f"{type} {name} = {start};")
        after.append(f"{name} = dy_reduce<{stride}, {team}>({name}, {combine});")
        if buffer in self.launch.writes or buffer in self.launch.partials:
            after.append(
                f"if (inside && member == 0) {self._total(buffer, 'part', 'kept')} = {name};"
            )
        self.known[buffer] = f"(({value_type(buffer.dtype)}){name})"
        return f"{name} = {combine}({name}, ({type}){value});"

    def _across(self, store: Store, value: str) -> str:
        """Each thread sums its columns over its rows. At the end the teams of a block add up."""
        buffer, name, team = store.access.buffer, f"c{self.across.index(store)}", self.teams.size
        is_short = at_most(self.teams.groups, self.launch.parts * MAX_SERIAL_TERMS)
        type, start, combine = _accumulator(store, is_short)
        self.prologue += [f"{type} {name}[{self.turns}];"]
        self.prologue += self._over_turns([f"{name}[turn] = {start};"])
        total = self._total(buffer, "block", "term")
        self.epilogue += self._over_turns(
            [
                f"const {type} x = dy_reduce<{team}, {THREADS // team}>({name}[turn], {combine});",
                f"if (team == 0 && term < {self.size(self.teams.terms)}) {total} = x;",
            ]
        )
        return f"{name}[turn] = {combine}({name}[turn], ({type}){value});"

    def _total(self, buffer: Buffer, part: str, at: str) -> str:
        """Where a part writes its share of a reduction."""
        pointer, parts = self.arguments.pointer, self.launch.parts
        if buffer not in self.launch.partials:
            return f"{pointer(buffer)}[{at}]"
        start = pointer(self.launch.partials[buffer])
        if not isinstance(parts, int):
            start = f"({self.size(parts)} > 1 ? {start} : {pointer(buffer)})"
        return f"{start}[(i64){part} * {self.size(buffer.size)} + {at}]"


def _accumulator(store: Store, is_short: bool) -> tuple[str, str, str]:
    """Its type, its first value, and what combines a term with it."""
    dtype, how = store.access.buffer.dtype, store.combine
    assert how is not None
    type = "f64" if c_type(dtype) == "f32" and how is SUM and not is_short else c_type(dtype)
    return type, literal(how.identity(dtype), dtype), f"{combiner(how, dtype)}()"
