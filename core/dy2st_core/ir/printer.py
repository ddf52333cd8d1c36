"""Programs as text, for people."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from dy2st_core.ir.extents import symbols_of

if TYPE_CHECKING:
    from dy2st_core.ir.program import Block, Body, Op, Program
    from dy2st_core.ir.values import Value

_LISTED_ELEMENTS = 6
_SYMBOL = re.compile(r"\bs\d+\b")


class Printer:
    """Numbers variables and symbols in order of appearance, so that equal Programs print alike."""

    def __init__(self) -> None:
        self._names: dict[Value, str] = {}
        self._bodies: dict[Body, str] = {}
        self._symbols: dict[str, str] = {}

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self._name, values))

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(
            f"{self._name(v)}: {self._renamed(str(v.type), v.shape)}"
            + (f" {v.layout}" if v.layout else "")
            for v in values
        )

    def lines(self, block: Block, indent: str) -> Iterator[tuple[str, Op | None]]:
        """Each line of a block's body, with the op that it shows."""
        for op in block.ops:
            yield indent + self.op(op), op
            for inner in op.blocks:
                yield f"{indent}  block({self.definitions(inner.params)}):", op
                yield from self.lines(inner, indent + "    ")
        yield f"{indent}yield {self.uses(block.results)}".rstrip(), None

    def op(self, op: Op[Value]) -> str:
        outputs = f"{self.definitions(op.outputs)} = " if op.outputs else ""
        attrs = [
            f"{key}={self._renamed(_show_attribute(value), value)}"
            for key, value in op.attrs.items()
        ]
        attrs = [f"body={self.body_name(op.body)}"] if op.body else attrs
        arguments = ", ".join(filter(None, (self.uses(op.inputs), *attrs)))
        return f"{outputs}{op.type}({arguments})" + (f"  # {op.location}" if op.location else "")

    def body_name(self, body: Body) -> str:
        return self._bodies.setdefault(body, f"{body.name}.{len(self._bodies)}")

    def _renamed(self, text: str, shown: Any) -> str:
        """A symbol's own number depends on all that the process has compiled."""
        if not symbols_of(shown):
            return text
        names = self._symbols
        return _SYMBOL.sub(lambda found: names.setdefault(found[0], f"s{len(names)}"), text)

    def _name(self, value: Value) -> str:
        if value not in self._names:
            label = getattr(value, "label", None)
            self._names[value] = f"%{len(self._names)}" + (f".{label}" if label else "")
        return self._names[value]


def _show_attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(value.tolist()) if value.size <= _LISTED_ELEMENTS else "..."
    if isinstance(value, str):
        return repr(value)
    return str(getattr(value, "__name__", value))


def show_op(op: Op[Value]) -> str:
    return Printer().op(op)


def show_program(program: Program) -> str:
    printer, block = Printer(), program.block
    lines = ["program(", *(f"  {printer.definitions([p])}," for p in block.params), "):"]
    lines += [line for line, _ in printer.lines(block, "  ")]
    for result, param in program.updates.items():
        target, source = printer.uses([block.params[param]]), printer.uses([block.results[result]])
        lines.append(f"  update {target} <- {source}")
    for body in program.bodies:
        lines.append(f"body {printer.body_name(body)}({printer.definitions(body.block.params)}):")
        lines += [line for line, _ in printer.lines(body.block, "  ")]
    return "\n".join(lines)
