"""Programs in SSA form with nested blocks."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from dy2st_core.ir.primitive import Primitive, Purity
from dy2st_core.ir.printer import show_op, show_program

if TYPE_CHECKING:
    from dy2st_core.ir.location import Location
    from dy2st_core.ir.values import Value, Variable

_serials = itertools.count()


class Op:
    """One application of a primitive: a statement of a Block, or a node of the eager tape.

    In a Block, inputs and outputs are Variables. On the tape they are Arrays.
    """

    __slots__ = (
        *("attrs", "blocks", "hooks", "inputs", "location", "outputs", "primitive"),
        *("released", "residuals", "serial"),
    )

    def __init__(
        self,
        primitive: Primitive,
        inputs: Sequence[Any],
        outputs: Sequence[Any],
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

    @property
    def type(self) -> str:
        return self.primitive.name

    @property
    def purity(self) -> Purity:
        inner = (op.purity for block in self.blocks for op in block.ops)
        return max(self.primitive.purity, max(inner, default=Purity.PURE))

    def __repr__(self) -> str:
        return show_op(self)


class Block:
    """A closed sequence of ops: it reads only its own params and what its ops give."""

    __slots__ = ("ops", "params", "results")

    def __init__(self) -> None:
        self.params: list[Variable] = []
        self.ops: list[Op] = []
        self.results: list[Variable] = []

    def nested(self) -> Iterator[Block]:
        """This block and all within it, outermost first."""
        yield self
        for op in self.ops:
            for block in op.blocks:
                yield from block.nested()


class Program:
    """A root block, and which of its results overwrite which of its params in place."""

    def __init__(self, block: Block | None = None, updates: dict[int, int] | None = None) -> None:
        self.block = block or Block()
        self.updates = updates or {}  # result index -> param index

    @property
    def blocks(self) -> list[Block]:
        return list(self.block.nested())

    def global_block(self) -> Block:
        return self.block

    def all_ops(self) -> Iterator[Op]:
        return (op for block in self.block.nested() for op in block.ops)

    def __repr__(self) -> str:
        return show_program(self)
