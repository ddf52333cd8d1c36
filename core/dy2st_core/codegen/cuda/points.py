"""The arguments of a kernel, and the statements that run one point of a nest in it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable, Sequence

from dy2st_core.codegen.cuda.batches import memory_of
from dy2st_core.codegen.loops.expressions import (
    Expressions,
    assignment,
    combination,
    combiner,
    size_text,
)
from dy2st_core.codegen.loops.nests import Buffer, Indirect, Nest, Runs, Store, extents_of
from dy2st_core.ir.dtypes import c_type
from dy2st_core.ir.extents import Atom, Size

_MOST_32_BIT_POINTS = 2**30  # leaves a counter room to step past its end


class Arguments:
    """Pointers and then sizes. Buffers that share memory share a pointer, so none has an alias."""

    def __init__(self, writes: Iterable[Buffer]) -> None:
        self._written = set(map(memory_of, writes))
        self._pointers: dict[Hashable, tuple[str, Buffer]] = {}
        self._exchanged: set[Hashable] = set()
        self.atoms: dict[Atom, str] = {}

    @property
    def buffers(self) -> list[Buffer]:
        return [buffer for _, buffer in self._pointers.values()]

    def pointer(self, buffer: Buffer) -> str:
        return self._pointers.setdefault(memory_of(buffer), (f"p{len(self._pointers)}", buffer))[0]

    def size(self, size: Size) -> str:
        return size_text(size, self.atom)

    def atom(self, atom: Atom) -> str:
        return self.atoms.setdefault(atom, f"s{len(self.atoms)}")

    def exchange(self, buffers: Iterable[Buffer]) -> None:
        """Threads read each other's writes to these, which `__restrict__` lets pass a barrier."""
        self._exchanged.update(map(memory_of, buffers))

    def declarations(self) -> list[str]:
        pointers = [
            f"{'const ' * (memory not in self._written)}{c_type(buffer.dtype)} "
            f"*{'__restrict__ ' * (memory not in self._exchanged)}{name}"
            for memory, (name, buffer) in self._pointers.items()
        ]
        return pointers + [f"i64 {name}" for name in self.atoms.values()]


class Point(Expressions):
    """Renders a nest, whose loops are also cut at `cuts`."""

    def __init__(self, nest: Nest, arguments: Arguments, cuts: Iterable[Size] = ()) -> None:
        super().__init__(extents_of(nest.size, {*nest.cuts, *cuts}))
        self.nest, self.arguments, self.atoms = nest, arguments, arguments.atoms

    def counters(self, flat: str, axes: Sequence[int]) -> list[str]:
        """Take a row-major position among `axes` apart."""
        lines = []
        for order, axis in enumerate(axes):
            inner = math.prod(self.extents[later] for later in axes[order + 1 :])
            value = flat if inner == 1 else f"{flat} / {self._size(inner)}"
            value += f" % {self._size(self.extents[axis])}" if order else ""
            lines.append(f"const i64 i{axis} = {value};")
        return lines

    def position(self, axes: Sequence[int]) -> str:
        """The inverse of `counters`."""
        inner = (math.prod(self.extents[a] for a in axes[n + 1 :]) for n in range(len(axes)))
        terms = (f"i{a} * {self._size(n)}" for a, n in zip(axes, inner, strict=True))
        return " + ".join(terms) or "0"

    def compute(self) -> None:
        """Make the statements that give the value of each store."""
        for store in self.nest.stores:
            self.stored[store.access.buffer] = self._term(store.value)

    def value(self, store: Store) -> str:
        return self.stored[store.access.buffer].text

    def total(self, indices: Indirect) -> str:
        return " + ".join(f"{self._term(index).text} * {self._size(n)}" for index, n in indices)

    def target(self, store: Store, place: str | None = None) -> str:
        """`place` stands for what the computed indices add to the address."""
        buffer, offset, runs = store.access
        address = self._address(offset, runs, () if place else store.indirect).text
        return f"{self._pointer(buffer)}[{address}{f' + {place}' if place else ''}]"

    def write(self, store: Store) -> str:
        target, value, dtype = self.target(store), self.value(store), store.access.buffer.dtype
        if store.combine and store.indirect:
            return combination(target, f"{combiner(store.combine, dtype)}()", value, dtype)
        return assignment(target, value, dtype)

    def statements(self, levels: int | None = None) -> list[str]:
        """Those made since the last call, or only those that are outside so many loops."""
        lines = [line for level in self.before[:levels] for line in level]
        for level in self.before[:levels]:
            level.clear()
        return lines

    def axes(self, runs: Runs) -> tuple[list[int], list[int]]:
        """The loops along which `runs` moves, and the others."""
        strides = self._strides(runs)
        moving = [axis for axis, stride in enumerate(strides) if stride]
        return moving, [axis for axis in range(self.depth) if axis not in moving]

    def _pointer(self, buffer: Buffer) -> str:
        return self.arguments.pointer(buffer)


def counter_for(points: Size) -> str:
    """Dividing 32 bits is several times quicker."""
    return "u32" if isinstance(points, int) and points <= _MOST_32_BIT_POINTS else "u64"
