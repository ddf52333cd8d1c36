"""Answers a driver's requests in C. What only Python could answer is refused."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from dy2st.jit.saved.entries import source_line
from dy2st.jit.state.messages import Pieces, Printing, Raising
from dy2st.standalone._messages import Text, joined, literal, shown
from dy2st.standalone._spelling import array, renamed, string
from dy2st.tensor.functions.shapes import WRONG_RANK
from dy2st_core.codegen.cpu.driver import Driver
from dy2st_core.codegen.loops.expressions import size_text
from dy2st_core.codegen.loops.steps import Callback, View
from dy2st_core.ir import Op, StagingError
from dy2st_core.ir.types import VACANT, unnamed
from dy2st_core.ops import lists
from dy2st_core.ops.effects import Failure, check, print_
from dy2st_core.ops.extents import WrongGuess, require
from dy2st_core.ops.indexing import check_index

_UNLIKE = "the tensors of a list do not have shapes that can be joined"


class Answers:
    """The statements for each callback of one driver. They end by returning a status."""

    def __init__(self, driver: Driver, name: str, prints: bool) -> None:
        self._driver, self._name, self._prints = driver, name, prints
        self.guesses = False  # whether one of them may find a guess wrong

    def size(self, size: Any) -> str:
        return "0" if size is VACANT else size_text(size, self._driver.sizes.atom)

    def address(self, view: View) -> str:
        start = self._driver.pointer(view.buffer)
        offset = f" + {self.size(view.offset)} * {view.buffer.dtype.itemsize}"
        return f"(char *)({start}){offset}" if view.offset else start

    def answer(self, callback: Callback) -> str:
        op, views = callback.op, callback.inputs
        assert op is not None  # Only a target without lists of its own hands values on.
        if op.primitive is require:
            return self._require(op)
        if op.primitive is check:
            return self._check(op, views[1:])
        if op.primitive is print_:
            return self._print(op, op.attrs["write"], views) if self._prints else "return DY2ST_OK;"
        if op.primitive is check_index:
            return self._bad_index(op, *views)
        if op.primitive is lists.list_get:
            return self._raise(op, IndexError, literal("list index out of range"))
        if op.primitive is lists.list_join and not callback.outputs:
            empty = self._raise(op, ValueError, literal("cannot join an empty list of tensors"))
            unlike = self._raise(op, ValueError, literal(_UNLIKE))
            return f"if (!*(dy_list *)({self.address(views[0])})) {empty}\n    {unlike}"
        given = ", ".join(str(unnamed(x.type)) for x in op.inputs)
        raise StagingError(
            f"Standalone C has no `{op.type}` of {given}, which calls back into Python.",
            "Compute it before the export, or leave it to the program that calls the model.",
            op.location,
        )

    def _own(self, text: Text) -> Text:
        return Text(text.format, [renamed(argument, self._name) for argument in text.arguments])

    def _raise(self, op: Op, kind: type[BaseException], message: Text) -> str:
        status = "DY2ST_BAD_INDEX" if issubclass(kind, IndexError) else "DY2ST_RAISED"
        status = "DY_WRONG_CASE" if WRONG_RANK in message.format else status
        heading = f"{source_line(op.location)}: {kind.__name__}{': ' * bool(message.format)}"
        text = self._own(joined([literal(heading), message]))
        return f"return {self._name}_dy_fail(error, {status}, {text});"

    def _require(self, op: Op) -> str:
        error, sizes = op.attrs["error"], [*map(self.size, op.attrs["shown"])]
        if error.kind is WrongGuess:
            self.guesses = True
            return "return DY_WRONG_GUESS;"
        form = literal(error.message).format
        numbers = [f"(long long){size}" for size in sizes[: form.count("{}")]]
        failure = self._raise(op, error.kind, Text(form.replace("{}", "%lld"), numbers))
        if isinstance(error, Failure) or not error.guessed_no_one:
            return failure
        self.guesses = True
        is_one = " || ".join(f"{size} == 1" for size in sizes)
        return f"if ({is_one}) return DY_WRONG_GUESS;\n    {failure}"

    def _check(self, op: Op, views: Sequence[View]) -> str:
        error = op.attrs["error"]
        pieces = error.pieces if isinstance(error, Raising) else (error.message,)
        parts = (part or Text("?") for part in self._parts(pieces, views))
        return self._raise(op, error.kind, joined(parts))

    def _parts(self, pieces: Pieces, views: Sequence[View]) -> list[Text | None]:
        operands = ((view.type, self.address(view)) for view in views)
        return [literal(p) if isinstance(p, str) else shown(p, *next(operands)) for p in pieces]

    def _print(self, op: Op, write: Printing, views: Sequence[View]) -> str:
        # Python's own defaults: a warning shows once, and the log has only warnings and errors.
        if write.stream == "log" and write.level < logging.WARNING:
            return "return DY2ST_OK;"
        found = self._parts(write.pieces, views)
        if None in found:
            raise StagingError(
                "Standalone C prints text and single numbers in plain formats, and this shows "
                "more, which calls back into Python.",
                "Return the value, or export with --no-print (prints=False).",
                op.location,
            )
        parts, once = [part for part in found if part], ""
        if write.stream == "warning":
            parts.insert(0, literal(f"{source_line(op.location)}: {write.category.__name__}: "))
            once = "static int seen; if (!__atomic_exchange_n(&seen, 1, __ATOMIC_RELAXED)) "
        text = self._own(joined([*parts, Text("\n" * (write.stream in ("warning", "log")))]))
        stream = "stdout" if write.stream == "stdout" else "stderr"
        writing = f"{once}fprintf({stream}, {text}), fflush({stream});"
        writing = f"if (dy_is_new_print(report)) {{ {writing} }} "
        return f"{writing if text.format else ''}return DY2ST_OK;"

    def _bad_index(self, op: Op, index: View, size: View) -> str:
        shape, strides = (
            array("const i64", map(self.size, sizes or ()))
            for sizes in (index.type.shape, index.strides)
        )
        view = f"(dy_view){{{self.address(index)}, {len(index.type.shape)}, {shape}, {strides}}}"
        line, limit = string(source_line(op.location)), f"*(i64 *)({self.address(size)})"
        return f"return {self._name}_dy_bad_index(error, {line}, {view}, {limit});"
