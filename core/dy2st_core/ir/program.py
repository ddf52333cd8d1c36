"""Programs in SSA form with nested blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic

from dy2st_core.ir.extents import symbols_of
from dy2st_core.ir.primitive import Primitive, Purity
from dy2st_core.ir.printer import show_op, show_program

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    from dy2st_core.ir.location import Location
    from dy2st_core.ir.values import Value, Variable

    _Held = TypeVar("_Held", bound=Value, default=Variable, covariant=True)
else:  # Python has defaults for these from 3.13 on
    from typing import TypeVar

    _Held = TypeVar("_Held")

_T = TypeVar("_T")

_serials = itertools.count()


class Op(Generic[_Held]):
    """One application of a primitive: a statement of a Block, or a node of the eager tape.

    In a Block, inputs and outputs are Variables. A node of the tape, an `Op[Value]`, may
    hold Arrays.
    """

    __slots__ = (
        *("attrs", "blocks", "call", "hooks", "inputs", "location", "outputs", "primitive"),
        *("released", "residuals", "segments", "serial"),
    )

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[_Held],
        outputs: Sequence[_Held],
        attrs: dict[str, Any],
        blocks: Sequence[Block] = (),
        location: Location | None = None,
    ) -> None:
        self.primitive = primitive
        self.inputs = inputs
        self.outputs = outputs
        self.attrs = attrs
        self.blocks = blocks
        self.location = location
        self.serial = next(_serials)  # the reverse walk runs in falling order of this
        self.hooks: dict[int, list[Callable[[Value], Value | None]]] | None = None
        self.released = False  # a backward pass has consumed it
        self.residuals: dict[Any, Variable] | None = None  # outputs added for grad blocks
        self.call: Any = None  # for a Watcher: the call by the user that it is part of
        self.segments: tuple[Segment, ...] = ()  # those that it is in, the outermost first

    @property
    def type(self) -> str:
        return self.primitive.name

    @property
    def purity(self) -> Purity:
        if not self.blocks:
            return self.primitive.purity
        return max((op.purity for block in self.blocks for op in block.ops), default=Purity.PURE)

    @property
    def body(self) -> Body | None:
        """What it calls, if it is a `call`."""
        return self.attrs.get("body")

    # An op with blocks takes a predicate, and then an operand for each param of its blocks.

    @property
    def is_loop(self) -> bool:
        return "carried" in self.attrs

    @property
    def carried(self) -> int:
        """How many of its operands change from trip to trip. A conditional has none."""
        return self.attrs.get("carried", 0)  # type: ignore[no-any-return]

    @property
    def starts(self) -> Sequence[_Held]:
        return self.inputs[1 : 1 + self.carried]

    @property
    def invariants(self) -> Sequence[_Held]:
        return self.inputs[1 + self.carried :]

    def __repr__(self) -> str:
        return show_op(self)


class Segment:
    """Staged ops of one block, whose values backward computes again rather than keeps."""

    def __init__(self) -> None:
        self.ops: list[Op] = []


class Block:
    """A closed sequence of ops: it reads only its own params and what its ops give."""

    __slots__ = ("ops", "params", "results")

    def __init__(
        self,
        params: Iterable[Variable] = (),
        ops: Iterable[Op] = (),
        results: Iterable[Variable] = (),
    ) -> None:
        self.params, self.ops, self.results = list(params), list(ops), list(results)

    def nested(self) -> Iterator[Block]:
        """This block and all within it, outermost first."""
        yield self
        for op in self.ops:
            for block in op.blocks:
                yield from block.nested()

    @property
    def is_plain(self) -> bool:
        """Whether it is a straight line of pure ops on static shapes."""
        values = (*self.params, *(output for op in self.ops for output in op.outputs))
        is_pure = all(op.purity is Purity.PURE and not op.blocks for op in self.ops)
        sizes = (*(v.shape for v in values), *(x for op in self.ops for x in op.attrs.values()))
        return is_pure and all(v.type.is_static for v in values) and not symbols_of(*sizes)

    def evaluate(
        self, operands: Iterable[_T], apply: Callable[[Op, list[_T]], Iterable[_T]]
    ) -> list[_T]:
        """The results, if `apply(op, inputs)` gives each op's outputs. What is dead is let go."""
        held = dict(zip(self.params, operands, strict=True))
        last_reader: dict[Variable, Op | None] = {v: op for op in self.ops for v in op.inputs}
        last_reader.update(dict.fromkeys(self.results))
        for op in self.ops:
            held.update(zip(op.outputs, apply(op, [held[v] for v in op.inputs]), strict=True))
            for variable in op.inputs:
                if last_reader[variable] is op:
                    held.pop(variable, None)
        return [held[result] for result in self.results]


def needed_ops(
    ops: Sequence[Op], results: Iterable[Variable], given: Collection[Variable] = ()
) -> list[Op]:
    """The ops that are not pure, and those that lead from what is `given` to the `results`."""
    live, kept = set(results).difference(given), []
    for op in reversed(ops):
        if not live.isdisjoint(op.outputs) or op.purity is not Purity.PURE:
            live.update(value for value in op.inputs if value not in given)
            kept.append(op)
    return kept[::-1]


class Program:
    """A root block, and which of its results overwrite which of its params in place."""

    def __init__(self, block: Block | None = None, updates: dict[int, int] | None = None) -> None:
        self.block = block or Block()
        self.updates = updates or {}  # result index -> param index

    @property
    def blocks(self) -> list[Block]:
        """The root block, and all that are nested in it."""
        return list(self.block.nested())

    @property
    def has_static_updates(self) -> bool:
        """Whether all that it overwrites has a known size, as generated code needs."""
        types = [self.block.params[param].type for param in self.updates.values()]
        return all(type.is_static and not type.is_symbolic for type in types)

    @property
    def updates_weights(self) -> bool:
        """Whether it overwrites more than scalars, such as a counter or the generator's state."""
        return any(self.block.params[param].shape for param in self.updates.values())

    @property
    def bodies(self) -> list[Body]:
        """What its calls run, in order of first use."""
        return list(dict.fromkeys(op.body for op in self.all_ops() if op.body))

    def global_block(self) -> Block:
        """The root block."""
        return self.block

    def all_ops(self) -> Iterator[Op]:
        """The ops of every block."""
        return (op for block in self.block.nested() for op in block.ops)

    def __repr__(self) -> str:
        return show_program(self)


def every_op(program: Program) -> Iterator[Op]:
    """The ops of its blocks, and then those of the bodies that it calls."""
    yield from program.all_ops()
    for body in program.bodies:
        yield from body.block.ops


@dataclass(frozen=True, eq=False)
class Body:
    """What a `call` op runs: a block that `is_plain`, and which many calls share.

    So it never changes, and whatever is made from it is made once.
    """

    name: str
    block: Block
    # Its results are the next values of its leading params, and can be written over them.
    in_place: bool = False
    stays: bool = False  # a call, even in generated code, if it is called often
    _derived: dict[Hashable, Any] = field(default_factory=dict)

    def derive(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """`make()`, or what it gave when `key` last came."""
        if key not in self._derived:
            self._derived[key] = make()
        return self._derived[key]  # type: ignore[no-any-return]

    def with_block(self, block: Block) -> Body:
        return Body(self.name, block, self.in_place, self.stays)
