"""What a driver does besides nests: products, routines, copies, lists, callbacks, control flow."""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dy2st_core.codegen import tuning
from dy2st_core.codegen.loops.nests import Access, Buffer, Stage, Step, collapse
from dy2st_core.ir import Monoid, Op, TensorType, Type
from dy2st_core.ir.extents import Atom, Size, Sizes, ceil_divide, divides, estimate, factors, gcd
from dy2st_core.ops.collectives import all_reduce
from dy2st_core.ops.reductions import SUM

PACKED_COLUMNS = 64  # a multiple of the panel width in tiles.h, on every CPU


class View(NamedTuple):
    """A value, as strides on a buffer."""

    type: Type
    buffer: Buffer
    offset: Size = 0
    strides: Sizes | None = None  # None: contiguous, or not a tensor

    @property
    def size(self) -> Size:
        """How many elements of its buffer it has."""
        is_tensor = isinstance(self.type, TensorType)
        return math.prod(self.type.shape) if is_tensor else 1  # type: ignore[arg-type]


class Matrices(NamedTuple):
    """An operand of a product. It has a stride for each batch dimension, then two more."""

    buffer: Buffer
    offset: Size
    strides: Sizes


class Split(enum.Enum):
    """The dimension of a product that serves as its rows, and so is shared among threads."""

    BATCH = enum.auto()
    ROWS = enum.auto()
    COLUMNS = enum.auto()  # in groups of PACKED_COLUMNS
    DEPTH = enum.auto()


@dataclass(eq=False)
class Product(Stage):
    """c[batch, m, n] = a[batch, m, k] @ b[batch, k, n]"""

    a: Matrices
    b: Matrices
    c: Buffer
    batch: Sizes
    m: Size
    n: Size
    k: Size
    split: Split
    packed: bool  # b is the result of a Pack

    @property
    def work(self) -> float:
        m, n, k, batch = map(estimate, (self.m, self.n, self.k, math.prod(self.batch)))
        row = n * self.c.dtype.itemsize
        if n > tuning.DOT_MAX_ROWS:  # tiles compute whole vectors
            row += -row % 64
        return batch * (30 + row * k * tuning.product_cycles(m))

    @property
    def points(self) -> Size:
        return math.prod((*self.batch, self.m, self.n, self.k))

    @property
    def rows(self) -> Size:
        columns = ceil_divide(self.n, PACKED_COLUMNS)
        by_split = {Split.ROWS: self.m, Split.COLUMNS: columns, Split.DEPTH: self.k}
        return by_split.get(self.split, math.prod(self.batch))

    def rows_within(self, buffer: Buffer) -> Size:
        by_depth = self.split is Split.DEPTH
        if self.split is Split.COLUMNS or (by_depth and buffer is self.c):
            return 1
        rows = self.rows
        for operand, shape in ((self.a, (self.m, self.k)), (self.b, (self.k, self.n))):
            if operand.buffer is not buffer:
                continue
            if operand is self.b and self.split is Split.ROWS:
                return 1
            dimensions = list(zip((*self.batch, *shape), operand.strides, strict=True))
            runs = collapse(dimensions[::-1] if by_depth and operand is self.a else dimensions)
            rows = gcd(rows, Access(buffer, operand.offset, runs).rows)
        return rows

    def accumulated(self) -> dict[Buffer, Monoid]:
        return {self.c: SUM} if self.split is Split.DEPTH else {}


@dataclass(eq=False)
class Pack(Stage):
    """Lay a [k, n] matrix out as the register tiles of a product read it."""

    b: Matrices
    packed: Buffer
    n: Size
    k: Size

    @property
    def work(self) -> float:
        return self.packed.nbytes * tuning.CYCLES_PER_BYTE * 2

    @property
    def points(self) -> Size:
        return self.n * self.k

    @property
    def rows(self) -> Size:
        return ceil_divide(self.n, PACKED_COLUMNS)

    def rows_within(self, buffer: Buffer) -> Size:
        return 1


class Library(NamedTuple):
    """A header of fixed C, which is built once for each type that it is needed for."""

    header: str
    type: str = ""  # what DY_T stands for

    @property
    def may_contract(self) -> bool:
        """Whether it may use FMA, since its sums are in no fixed order."""
        return self.header in ("matmul", "attention", "winograd")

    @property
    def source(self) -> str:
        macros: dict[str, object] = {"DY_T": self.type}
        if self.may_contract:
            wide, size = ("f64", 8) if self.type == "f64" else ("f32", 4)
            macros = {"DY_T": wide, "DY_T_BYTES": size}
            macros |= {"DY_HALF": self.type} if wide != self.type else {}
        lines = [f"#define {name} {value}\n" for name, value in macros.items()]
        return "".join(lines) + f'#include "{self.header}.h"\n'


@dataclass(eq=False)
class Routine(Stage):
    """Calls `function(low, high, *buffers, *numbers)` to do the rows [low, high) out of `count`.

    Each buffer is `count` slabs, and row i keeps to slab i. The exceptions are those that are
    `shared`, which any row may reach, and the `spare` ones, which a row uses up as it likes.
    """

    library: Library
    function: str
    buffers: Sequence[Buffer]
    numbers: Sequence[Size | Sizes]  # Those in a tuple are passed as an array.
    count: Size = 1
    length: Size = 1  # the points of a row
    cost: float = 1  # cycles a point
    shared: Sequence[Buffer] = ()
    spare: Sequence[Buffer] = ()

    @property
    def work(self) -> float:
        return 10 + estimate(self.points) * self.cost

    @property
    def points(self) -> Size:
        return self.count * self.length

    @property
    def rows(self) -> Size:
        return self.count

    def rows_within(self, buffer: Buffer) -> Size:
        return 1 if buffer in self.shared or buffer in self.spare else self.count

    def scratch(self) -> Sequence[Buffer]:
        return self.spare


@dataclass(eq=False)
class Kernel(Step):
    """Stages that run one after another on each tile of rows, while it is in cache.

    The rows are dealt out in `parts`. Each part has its own slab of the buffers in `private`: room
    for one tile of a value that only this kernel sees, or for the part's share of a reduction.
    """

    stages: list[Stage]
    rows: Size
    parts: Size = 1
    tile: Size = 0  # 0: the stages simply run whole
    private: dict[Buffer, Buffer] = field(default_factory=dict)

    @property
    def work(self) -> float:
        return sum(stage.work for stage in self.stages)

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        users = [stage for stage in self.stages if source in stage.reads or target in stage.writes]
        return (
            bool(users)
            and target in users[-1].writes
            and source in users[-1].reads
            and users[-1].may_overwrite(target, source)
            and all(divides(self.rows, stage.rows_within(source)) for stage in users)
        )


@dataclass(eq=False)
class Declare(Step):
    """Starts the life of a buffer whose content does not matter yet."""

    size: Size | None = None  # if not the buffer's own, whose symbols are yet to be set

    def room_in(self, buffer: Buffer) -> Size:
        return buffer.size if self.size is None else self.size


@dataclass(eq=False)
class Fence(Step):
    """No later step moves above it. It does nothing, and goes once the order is settled."""

    is_barrier = True


@dataclass(eq=False)
class SetSizes(Step):
    """Gives symbols their values, all at once: a formula, a scalar's, or what Python has left."""

    values: dict[Atom, Size | Buffer | None]

    may_fail = is_barrier = True  # The Reserve that follows it may.


@dataclass(eq=False)
class Require(Step):
    """Unless the first size is at most the second, or `equal` to it, Python raises an error."""

    sizes: tuple[Size, Size]
    equal: bool
    failure: Callback

    may_fail = is_barrier = True


@dataclass(eq=False)
class Reserve(Step):
    """Grows the heap slots of these buffers to so many elements, and keeps what they hold."""

    needs: list[tuple[Buffer, Size]]

    may_fail = True

    def by_slot(self) -> list[tuple[int, Size]]:
        """The bytes for each slot, less the needs that are a fraction of another."""
        most: dict[tuple[int, tuple[Atom, ...]], Size] = {}
        for buffer, size in self.needs:
            key, needed = (buffer.place, factors(size)[1]), size * buffer.dtype.itemsize
            most[key] = max(most.get(key, 0), needed, key=estimate)
        return [(slot, needed) for (slot, _), needed in most.items() if needed]


@dataclass(eq=False)
class Copy(Step):
    """Vanishes if both sides can be given the same memory."""

    target: View
    source: View

    @property
    def work(self) -> float:
        return 10 + self.target.buffer.nbytes * tuning.CYCLES_PER_BYTE

    def room_in(self, buffer: Buffer) -> Size:
        return self.source.size

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return True


@dataclass(eq=False)
class Widen(Step):
    """Copies `rows` rows of `used` elements from one pitch to another that is no smaller.

    Given the same memory on both sides, it does nothing until the pitch changes.
    """

    target: Buffer
    source: Buffer
    rows: Size
    used: Size
    pitches: tuple[Size, Size]

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        return True


@dataclass(eq=False)
class Callback(Step):
    """Has the interpreter run one op; or, with no op, hand its input on unchanged."""

    op: Op | None
    inputs: Sequence[View]
    outputs: Sequence[View]
    released: list[int] = field(default_factory=list)  # objects that are dead afterwards
    defines: frozenset[Atom] = frozenset()  # the symbols that the shapes of its results decide

    @property
    def may_fail(self) -> bool:
        # A collective that fails ends the job, and leaves no state to keep whole.
        return self.op is None or not self.op.primitive.is_collective

    @functools.cached_property
    def takes_outputs(self) -> bool:
        """Whether the op's kernel writes into arrays that it is given, which may be its inputs."""
        is_static = all(view.type.is_static and not view.type.is_symbolic for view in self.outputs)
        return self.op is not None and self.op.primitive is all_reduce and is_static

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        if not self.takes_outputs or target.size != source.size:
            return False
        pairs = zip(self.inputs, self.outputs, strict=True)
        uses = [(read.strides, written.buffer) for read, written in pairs if read.buffer is source]
        return uses == [(None, target)]


@dataclass(eq=False)
class ListStep(Step):
    """Calls `dy2st_list_<action>` of lists.h. The first of its `operands` is its result, if any.

    `form` is the type of the tensor that it handles. It sets those symbols that it `defines`.
    If a list holds other shapes, Python runs the `failures`, the last of which surely raises.
    """

    action: str
    operands: Sequence[Buffer | int]
    form: TensorType | None = None
    defines: frozenset[Atom] = frozenset()
    failures: Sequence[Callback] = ()
    op: Op | None = None

    @property
    def may_fail(self) -> bool:
        return self.action != "length"

    def may_overwrite(self, target: Buffer, source: Buffer) -> bool:
        is_edit = self.action in ("push", "pop", "add", "erase", "drop")
        return is_edit and source is self.operands[1]


@dataclass(eq=False)
class Branch(Step):
    condition: Buffer
    then: list[Step]
    otherwise: list[Step]

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return self.then, self.otherwise

    @property
    def may_fail(self) -> bool:
        return any(step.may_fail for body in self.bodies for step in body)

    @property
    def work(self) -> float:
        return max(sum(step.work for step in body) for body in self.bodies)


@dataclass(eq=False)
class Loop(Step):
    """Runs `body` while `condition` holds. The body ends by writing it, and all else it carries."""

    condition: Buffer
    body: list[Step]

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return (self.body,)

    @property
    def may_fail(self) -> bool:
        return True  # by Ctrl-C


@dataclass(eq=False)
class Prologue(Step):
    """Steps that run again only when a weight has changed. What they write outlasts a call."""

    body: list[Step]

    @property
    def bodies(self) -> Sequence[list[Step]]:
        return (self.body,)


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    """Every step, nested ones too."""
    for step in steps:
        yield step
        for body in step.bodies:
            yield from walk(body)


@dataclass(eq=False)
class Lowered:
    """The steps of a Program, and the buffers of its params and of its fresh results."""

    steps: list[Step]
    params: list[View]
    results: list[View]


@dataclass(eq=False)
class Subroutine(Step):
    """Runs steps that other calls share, with a part of the arena as their own.

    `buffers` stand for their params, of which they overwrite some, and then for their results.
    """

    body: Lowered
    arena: Buffer
    buffers: list[Buffer]

    @property
    def work(self) -> float:
        return sum(step.work for step in self.body.steps)
