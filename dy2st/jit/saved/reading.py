"""Stages a stored block again, op by op, so that every type rule checks it and backward works."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.saved.attributes import expect, read_attribute, read_printing, read_type
from dy2st.tensor.engine.journal_hooks import replaced
from dy2st_core import ir
from dy2st_core.backward.recomputing import enclose
from dy2st_core.control import CONDITIONALS, LOOPS, LoopBuilder, current_builder, emit_conditional
from dy2st_core.control.call import call, emit_call
from dy2st_core.ir import Builder, Location, Primitive, Value
from dy2st_core.ops.effects import check, print_
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.lists import zeros_like
from dy2st_core.ops.markers import custom
from dy2st_core.ops.shapes import constant

_BODY_NAME = re.compile("[a-z_]{1,40}")


class BlockReader:
    def __init__(self, constants: Mapping[str, Any], bodies: list[Any], has_source: bool) -> None:
        self._constants, self._bodies, self._has_source = constants, bodies, has_source

    def stage(self, block: Any, arguments: Sequence[Value]) -> list[Value]:
        """Add the block's ops to the current one, and return its results."""
        types = map(read_type, expect(block["params"], list, "a block's params"))
        for argument, declared in zip(arguments, types, strict=True):
            if not ir.fits(argument.type, declared):
                raise TypeError(f"a block takes {declared}, but is given {argument.type}")
        values, builder = list(arguments), current_builder()
        segments: defaultdict[int, ir.Segment] = defaultdict(ir.Segment)
        with replaced((builder, "location", None)):
            for op in expect(block["ops"], list, "a block's ops"):
                builder.location = _location(op["at"], self._has_source)
                start = len(builder.block.ops)
                values += self._op(op, _pick(values, op["inputs"]))
                for number in _segments_of(op):
                    enclose(builder.block.ops[start:], segments[number])
        return _pick(values, block["results"])

    def _op(self, op: Any, inputs: list[Value]) -> Sequence[Value]:
        primitive = ir.REGISTRY.get(expect(op["op"], str, "an op's name"))
        if primitive is None:
            raise FormatError(f"there is no op named {op['op'][:40]!r}")
        if primitive is constant:
            return [
                ir.Array(self._constants[expect(op["attrs"]["value"], str, "a constant's name")])
            ]
        if primitive is add and isinstance(inputs[0], ir.Zero) and inputs[0].type == inputs[1].type:
            return inputs[1:]  # onto a cleared gradient
        stored = expect(op["attrs"], dict, "an op's attributes")
        is_tracked = ir.context.grad_enabled and expect(op["grad"], bool, "an op's `grad`")
        if primitive is call:
            with ir.grad_mode(is_tracked):
                return self._call(expect(stored["body"], int, "a body's number"), inputs)
        if primitive is print_:
            attrs: dict[str, Any] = {"write": read_printing(stored["write"])}
        else:
            attrs = {name: read_attribute(primitive, name, data) for name, data in stored.items()}
        if primitive in (print_, check):
            _check_fields(
                attrs["error" if primitive is check else "write"], inputs[primitive is check :]
            )
        blocks = expect(op["blocks"], list, "an op's blocks")
        if primitive in CONDITIONALS:
            return self._conditional(primitive, inputs, blocks)
        if primitive in LOOPS:
            return self._loop(primitive, inputs, attrs["carried"], *blocks)
        if primitive.kernel is None or primitive.is_collective:
            raise FormatError(f"the op {primitive.name} cannot be stored")
        if primitive is custom:
            attrs["vjp"] = self._vjp(*blocks)
        with ir.grad_mode(is_tracked):
            return ir.bind_all(primitive, *inputs, **attrs)

    def _call(self, number: int, inputs: list[Value]) -> Sequence[Value]:
        stored, outer = self._bodies[number], current_builder()
        kinds = [(value.type, value.layout, value.requires_grad) for value in inputs]
        key = (self, number, ir.context.grad_enabled, *kinds)
        if key not in outer.memo:
            with Builder(propagate=outer.propagate) as builder:
                params = [builder.param(*kind) for kind in kinds]
                block = builder.close(self.stage(stored["block"], params))
            in_place = expect(stored["in_place"], bool, "`in_place`")
            given, taken = ([v.type for v in side] for side in (block.results, params))
            if not block.is_plain or (in_place and given != taken[: len(given)]):
                raise FormatError("the body of a call is damaged")
            if not _BODY_NAME.fullmatch(stored["name"]):
                raise FormatError("the name of a body is not a plain word")
            outer.memo[key] = ir.Body(stored["name"], block, in_place, in_place)
        return emit_call(outer.memo[key], inputs)

    def _conditional(
        self, primitive: Primitive, inputs: list[Value], blocks: list[Any]
    ) -> Sequence[Value]:
        arms, results = [Builder(current_builder()), Builder(current_builder())], []
        for arm, block in zip(arms, blocks, strict=True):
            with arm:
                results.append(self.stage(block, inputs[1:]))
        return emit_conditional(inputs[0], arms, results, primitive)

    def _loop(
        self, primitive: Primitive, inputs: list[Value], carried: int, body: Any
    ) -> Sequence[Value]:
        loop = LoopBuilder(Builder(current_builder()))
        tracked = ir.context.grad_enabled and any(value.requires_grad for value in inputs)
        pairs = zip(inputs[1 : 1 + carried], body["params"][:carried], strict=True)
        params = [loop.carry(start, read_type(type), tracked) for start, type in pairs]
        with loop.body:
            repeat, *ends = self.stage(body, [*params, *inputs[1 + carried :]])
        loop.ends.update(zip(params, ends, strict=True))
        return list(loop.emit(inputs[0], repeat, primitive).values())

    def _vjp(self, block: Any = None) -> Any:
        def vjp(
            grads: Sequence[Any], results: Sequence[Value], others: Sequence[Value], wanted: Any
        ) -> Any:
            if block is None:
                raise NotImplementedError("A saved Program holds no derivatives of this order.")
            given = [zeros_like(r) if g is None else g for g, r in zip(grads, results, strict=True)]
            return self.stage(block, [*given, *results, *others])

        return vjp


def _check_fields(message: Any, shown: list[Value]) -> None:
    fields = [piece for piece in getattr(message, "pieces", ()) if not isinstance(piece, str)]
    are_lists = [isinstance(value.type, ir.ListType) for value in shown]
    if [field.kind == "numbers" for field in fields] != are_lists:
        raise FormatError("a message does not fit what it shows")


def _segments_of(op: Any) -> list[int]:
    """Those that it is recomputed in, the innermost first."""
    numbers = expect(op.get("segments", []), list, "an op's segments")
    if len({expect(number, int, "a segment") for number in numbers}) < len(numbers):
        raise FormatError("an op is in one segment twice")
    return numbers[::-1]


def _pick(values: list[Value], numbers: Any) -> list[Value]:
    for number in expect(numbers, list, "a list of variables"):
        if not 0 <= expect(number, int, "a variable") < len(values):
            raise FormatError(f"variable {number} is used before it is defined")
    return [values[number] for number in numbers]


def _location(data: Any, has_source: bool) -> Location:
    file, line, function = data or ("<saved program>", 1, "forward")
    if not 0 < expect(line, int, "a line number") < 2**30:
        raise FormatError("a line number is out of range")
    # In angle brackets, so that no file on this machine is taken for the source.
    name = "".join(filter(str.isprintable, expect(file, str, "a file name")))
    return Location(
        name if has_source else f"<saved {name}>", line, expect(function, str, "a function's name")
    )
