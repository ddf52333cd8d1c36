"""Dead code elimination, through the results and params of nested blocks.

Before:  i, seen = while(...):  i += 1; seen = push(seen, i)     (only i is used)
After:   i = while(...):  i += 1
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, Op, Program, Purity, Variable
from dy2st_core.ir.extents import Atom, symbols_of
from dy2st_core.ops.extents import define_symbol


def remove_dead_code(program: Program, *, is_sized: bool = False) -> Program:
    """A copy without identities, and without what no result, effect or failure depends on.

    The root block keeps all its params and results. If it `is_sized`, what mentions a symbol
    depends on the variable that defines it.
    """
    liveness = _Marker(is_sized)
    liveness.scan(program.block)
    liveness.mark(program.block.results)
    everything = range(len(program.block.params)), range(len(program.block.results))
    return Program(liveness.copy(program.block, *everything), dict(program.updates))


def extract(
    block: Block,
    params: Sequence[Variable],
    results: Sequence[Variable],
    updates: dict[int, int] | None = None,
) -> Program:
    """A Program of its own for part of a block that may still be growing."""
    return remove_dead_code(Program(Block(params, block.ops, results), updates))


class _Marker:
    """Marks from the roots along definitions, so that a cycle through a loop can be dead."""

    def __init__(self, is_sized: bool) -> None:
        self._is_sized = is_sized
        self.live: set[Variable | Op] = set()
        self._owners: dict[Op, Op | None] = {}
        self._outputs: dict[Variable, tuple[Op, int]] = {}
        self._params: dict[Variable, tuple[Op, int]] = {}
        self._roots: list[Variable | Op] = []
        self._definers: dict[Atom, Variable] = {}  # the first to mention each symbol

    def scan(self, block: Block, owner: Op | None = None) -> None:
        if owner is not None:
            self._params.update((param, (owner, i)) for i, param in enumerate(block.params))
        self._define(block.params)
        for op in block.ops:
            self._owners[op] = owner
            self._outputs.update((output, (op, i)) for i, output in enumerate(op.outputs))
            if op.primitive.purity is not Purity.PURE:
                self._roots.append(op)
            for inner in op.blocks:
                self.scan(inner, op)
            self._define(op.outputs)

    def _define(self, variables: Sequence[Variable]) -> None:
        for variable in variables if self._is_sized else ():
            op = variable.producer
            named = op.attrs["symbol"] if op and op.primitive is define_symbol else None
            for symbol in symbols_of(named, *variable.shape):
                self._definers.setdefault(symbol, variable)

    def _of_sizes(self, item: Variable | Op) -> list[Variable]:
        if isinstance(item, Variable):
            symbols = symbols_of(*item.shape)
        else:  # One that stays is run whole.
            outputs = () if item.blocks else item.outputs
            symbols = symbols_of(*item.attrs.values(), *(output.shape for output in outputs))
        return [self._definers[symbol] for symbol in symbols if symbol in self._definers]

    def mark(self, results: Sequence[Variable]) -> None:
        frontier = [*self._roots, *results]
        while frontier:
            item = frontier.pop()
            if item not in self.live:
                self.live.add(item)
                frontier += self._of_op(item) if isinstance(item, Op) else self._of_variable(item)
                frontier += self._of_sizes(item) if self._is_sized else ()

    def _of_op(self, op: Op) -> list[Variable | Op]:
        owner = self._owners[op]
        needs: list[Variable | Op] = [] if owner is None else [owner]
        if not op.blocks:
            return [*needs, *op.inputs]
        repeat = [] if op.primitive in CONDITIONALS else op.blocks[0].results[:1]
        return [*needs, op.inputs[0], *repeat]

    def _of_variable(self, variable: Variable) -> list[Variable | Op]:
        if variable in self._params:
            op, index = self._params[variable]
            carried = index < op.carried
            return [op.inputs[1 + index], *([op.blocks[0].results[1 + index]] if carried else [])]
        if variable not in self._outputs:
            return []
        op, index = self._outputs[variable]
        if op.primitive.is_identity:
            return [op.inputs[index]]
        if op.primitive in CONDITIONALS:
            return [op, *(block.results[index] for block in op.blocks)]
        return [op, op.blocks[0].params[index]] if op.blocks else [op]

    def copy(self, block: Block, params: Sequence[int], results: Sequence[int]) -> Block:
        new = Block()
        copies: dict[Variable, Variable] = {}

        def define(old: Variable, producer: Op | None = None, index: int = 0) -> Variable:
            copies[old] = variable = Variable(old.type, old.layout, old.label)
            variable.block, variable.producer, variable.index = new, producer, index
            return variable

        new.params = [define(block.params[index]) for index in params]
        for op in block.ops:
            if op.primitive.is_identity:
                pairs = zip(op.outputs, op.inputs, strict=False)
                copies.update((out, copies[source]) for out, source in pairs if out in self.live)
            elif op in self.live:
                kept, outputs = self._trimmed(op)
                kept.inputs = [copies[value] for value in kept.inputs]
                kept.outputs = [define(output, kept, i) for i, output in enumerate(outputs)]
                new.ops.append(kept)
        new.results = [copies[block.results[index]] for index in results]
        return new

    def _trimmed(self, op: Op) -> tuple[Op, Sequence[Variable]]:
        if not op.blocks:
            return Op(op.primitive, op.inputs, (), op.attrs, (), op.location), op.outputs
        columns = enumerate(zip(*(block.params for block in op.blocks), strict=True))
        params = [index for index, column in columns if not self.live.isdisjoint(column)]
        if op.primitive in CONDITIONALS:
            outputs = results = [i for i, output in enumerate(op.outputs) if output in self.live]
            attrs = op.attrs
        else:
            outputs = [index for index in params if index < op.carried]
            results, attrs = [0, *(1 + index for index in outputs)], {"carried": len(outputs)}
        inputs = [op.inputs[0], *(op.inputs[1 + index] for index in params)]
        blocks = [self.copy(block, params, results) for block in op.blocks]
        trimmed = Op(op.primitive, inputs, (), attrs, blocks, op.location)
        return trimmed, [op.outputs[index] for index in outputs]
