"""Turns a Program's blocks into graphs, op by op."""

from __future__ import annotations

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, cast

from dy2st.jit.saved.entries import source_line
from dy2st.onnx import _elementwise, _indexing, _lists, _reductions, _search, _shapes, _standard  # noqa: F401
from dy2st.onnx._complexes import on_complexes, real_type
from dy2st.onnx._graph import Graph, Origin, Wire
from dy2st.onnx._rules import AS_STORED, REFUSALS, RULES, NoForm, rule
from dy2st.onnx._tensors import widened
from dy2st_core.control import CONDITIONALS
from dy2st_core.ir import Block, ListType, Op, StagingError, Type, Variable
from dy2st_core.ir.dtypes import is_complex
from dy2st_core.ops.effects import Failure
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import constant

_LONGEST_MESSAGE = 300
_DEEPEST_IF = 16  # Protobuf reads about 30 nested graphs, and loops and rules need some.


def failure_of(error: Any) -> Failure:
    """What a check raises, without the values that its message shows."""
    return cast(Failure, getattr(error, "failure", error))


@rule("check")
def _check(g: Graph, holds: Wire, *shown: Wire, error: object) -> list[Wire]:
    failure = failure_of(error)
    message = f"{failure.kind.__name__}: {failure.message}"
    g.require(holds, message.removesuffix(": ")[:_LONGEST_MESSAGE])
    return []


rule("print")(lambda g, *shown, write: [])


def typed(wire: Wire, type: Type) -> Wire:
    """For a list, the shape is that of its elements."""
    type = real_type(type)
    return wire.astype(type.dtype).shaped(
        size if isinstance(size, int) else None for size in type.shape
    )


def translate(g: Graph, block: Block, operands: Sequence[Wire]) -> list[Wire]:
    """Add the block's nodes to the current graph, and return its results."""
    params = [typed(x, param.type) for x, param in zip(operands, block.params, strict=True)]
    return block.evaluate(params, functools.partial(_translated, g))


def _translated(g: Graph, op: Op, inputs: list[Wire]) -> list[Wire]:
    g.line = source_line(op.location)
    try:
        outputs = _control_flow(g, op, *inputs) if op.blocks else _by_rule(g, op, inputs)
    except NoForm as lack:
        raise StagingError(
            f"`{op.type}` at {g.line} cannot be exported: ONNX has no {lack}.",
            "Take it out of the exported code, or write it with other functions.",
            op.location,
        ) from None
    origin = Origin(op.primitive, inputs, op.attrs)
    results = [
        dataclasses.replace(typed(wire, variable.type), origin=origin)
        for wire, variable in zip(outputs, op.outputs, strict=True)
    ]
    g.scope.declared += results if op.blocks else []
    return results


def _by_rule(g: Graph, op: Op, inputs: list[Wire]) -> list[Wire]:
    if op.primitive in REFUSALS:
        raise NoForm(REFUSALS[op.primitive])
    types = [variable.type for variable in (*op.inputs, *op.outputs)]
    if any(isinstance(type, ListType) and isinstance(type.element, ListType) for type in types):
        if op.primitive not in _lists.ON_LISTS_OF_LISTS:
            raise NoForm("lists of lists")
        return list(_lists.ON_LISTS_OF_LISTS[op.primitive](g, *inputs, **op.attrs))
    if any(is_complex(type.dtype) for type in types):
        return on_complexes(g, op, inputs)
    if op.primitive.computes and op.primitive not in AS_STORED:
        inputs = [*map(widened, inputs)]
    found = RULES[op.primitive](g, *inputs, **op.attrs)
    return found if op.primitive.multiple else [found]


def _control_flow(g: Graph, op: Op, predicate: Wire, *operands: Wire) -> list[Wire]:
    predicate = g.once_checked(predicate)
    if not op.is_loop and g.scope.depth >= _DEEPEST_IF:
        return _flat_conditional(g, g.constant(True), op, [predicate, *operands])
    if not op.is_loop:
        return g.branch(
            predicate, *(functools.partial(translate, g, b, operands) for b in op.blocks)
        )
    (body,), invariants = op.blocks, operands[op.carried :]
    starts = [typed(x, p.type) for x, p in zip(operands[: op.carried], body.params, strict=False)]
    return g.loop(predicate, starts, lambda *carried: translate(g, body, [*carried, *invariants]))


def _flat_conditional(g: Graph, active: Wire, op: Op, inputs: Sequence[Wire]) -> list[Wire]:
    """Its arms one after the other, each `active` only if it is taken; then a choice of results.

    Before:  if p: (a; if q: b)
    After:   if p: a;  if p and q: b
    """
    predicate, *operands = inputs
    first, second = (
        _if_active(g, active & holds, block, operands)
        for holds, block in zip((predicate, ~predicate), op.blocks, strict=True)
    )
    return g.branch(predicate, lambda: first, lambda: second)


def _if_active(g: Graph, active: Wire, block: Block, operands: Sequence[Wire]) -> list[Wire]:
    held = dict(zip(block.params, operands, strict=True))

    def hold(variables: Sequence[Variable], wires: Sequence[Wire]) -> None:
        held.update((v, typed(x, v.type)) for v, x in zip(variables, wires, strict=True))

    for op in (op for op in block.ops if op.primitive is constant):  # Rules read their data.
        hold(op.outputs, _translated(g, op, []))
    ops = [op for op in block.ops if op.primitive is not constant]
    for branches, group in itertools.groupby(ops, lambda op: op.primitive in CONDITIONALS):
        run = list(group)
        if branches:
            for op in run:
                hold(op.outputs, _flat_conditional(g, active, op, [held[v] for v in op.inputs]))
            continue
        later = ops[ops.index(run[-1]) + 1 :]
        read = {*block.results, *(v for op in later for v in op.inputs)}
        part = Block(held, run, [v for op in run for v in op.outputs if v in read])
        taken = functools.partial(translate, g, part, [*held.values()])
        skipped = functools.partial(_undefined, g, part.results)
        hold(part.results, g.branch(g.once_checked(active), taken, skipped))
    return [held[result] for result in block.results]


def _undefined(g: Graph, variables: Sequence[Variable]) -> list[Wire]:
    return [RULES[undefined](g, type=real_type(variable.type)) for variable in variables]
