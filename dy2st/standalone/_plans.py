"""A method's plans: the generated C that Python would call, and the tables that Python would hold.

Python builds again when the thread count changes or a guess about sizes is wrong. An export cannot,
so it has those beforehand. `make` picks the thread count, and a run the first plan that fits.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from dy2st.jit.saved.entries import Entry, source_line
from dy2st.standalone._callbacks import Answers
from dy2st.standalone._spelling import array, dtype_name, renamed, string
from dy2st_core.codegen import cpu
from dy2st_core.codegen.loops.nests import Buffer, Home, Stage
from dy2st_core.codegen.loops.steps import Copy, Kernel, Library, ListStep, View, walk
from dy2st_core.codegen.lower.standalone import StandaloneLowering
from dy2st_core.ir import ListType, Location, Program, Shape, TensorType, fits
from dy2st_core.passes import specialize
from dy2st_core.pipeline import Compilation, collector_paused
from dy2st_core.runtime import settings

_THREADS = 1, 2, 4, 8, 16


class Tuning(NamedTuple):
    shapes: list[Shape] | None  # of an example's inputs
    threads: list[int]

    @classmethod
    def of(cls, example: Sequence[Any] | None, threads: Sequence[int] | None) -> Tuning:
        if example is not None and not (
            isinstance(example, (list, tuple)) and all(hasattr(x, "shape") for x in example)
        ):
            raise TypeError("example must be a list with a tensor or an array for each input.")
        counts = [threads] if isinstance(threads, int) else threads
        counts = (*_THREADS, settings.thread_count()) if counts is None else counts
        if not counts or not all(1 <= operator.index(n) <= settings.MAX_THREADS for n in counts):
            raise ValueError(f"Thread counts go from 1 to {settings.MAX_THREADS}, not {threads}.")
        shapes = None if example is None else [tuple(x.shape) for x in example]
        return cls(shapes, sorted({*counts}))


class Planner:
    """Gathers the files of all methods, and what they share."""

    def __init__(self, name: str, threads: Sequence[int], prints: bool) -> None:
        self._name, self._threads, self._prints = name, threads, prints
        self.files: dict[str, str] = {}
        self.libraries: set[Library] = set()
        self.constants: dict[bytes, str] = {}  # their symbols

    def plans(self, entry: Entry, index: int, shapes: Sequence[Shape] | None) -> list[str]:
        """The symbols of a method's plans, quickest first."""
        program, count, symbols = entry.program, len(entry.inputs), []
        if shapes is not None and (narrow := _narrowed(entry, shapes)):
            job = Compilation(narrow, count)
            symbols.append(self._plan(entry, f"method{index}_example", job, self._threads)[0])
        # A size that is 1 in the example would be guessed to be 1 always.
        likely = [tuple(max(size or 0, 2) for size in shape) for shape in shapes or ()]
        job = Compilation(program, count, likely=likely, keeps_order=True)
        symbol, guesses = self._plan(entry, f"method{index}", job, self._threads)
        if not guesses:
            return [*symbols, symbol]
        # It rarely runs, so it is not worth a build for each thread count.
        few = [n for n in self._threads if n in (settings.thread_count(), self._threads[-1])]
        job = Compilation(
            job["optimized"],
            count,
            stage="optimized",
            likely=likely,
            guesses=False,
            keeps_order=True,
        )
        return [*symbols, symbol, self._plan(entry, f"method{index}_careful", job, few)[0]]

    def _plan(
        self, entry: Entry, stem: str, job: Compilation, counts: Sequence[int]
    ) -> tuple[str, bool]:
        """Its symbol, and whether it guesses."""
        symbol, guesses = f"{self._name}_dy_{stem}", False
        texts: dict[int, str] = {}  # by the most threads that each is for
        for threads in counts:
            with collector_paused():
                lowering = StandaloneLowering(job["sized"])
                driver, tables = cpu.generate(job["sized"], job.arguments, threads, lowering)
            answers = Answers(driver, self._name, self._prints)
            text = renamed(driver.units(1)[0], self._name)
            text += self._tables(entry, symbol, cpu.Generated(driver, tables), answers)
            if text == texts.get(last := max(texts, default=0)):
                del texts[last]
            texts[threads], guesses = text, guesses or answers.guesses
            self.libraries |= tables.libraries
        lines = ['#include "plan.h"', '#include "generated.h"', ""]
        for position, (threads, text) in enumerate(texts.items()):
            self.files[f"src/{stem}_threads{threads}.h"] = text
            holds = f"DY_THREADS <= {threads}" if position + 1 < len(texts) else "1"
            lines += [
                f"#{'el' * bool(position)}if {holds}",
                f'#include "{stem}_threads{threads}.h"',
            ]
        self.files[f"src/{stem}.c"] = "\n".join([*lines, "#endif\n"])
        return symbol, guesses

    def _tables(self, entry: Entry, symbol: str, made: cpu.Generated, answers: Answers) -> str:
        driver, tables = made
        cases = [
            f"  case {number}:\n    {answers.answer(callback)}\n"
            for number, callback in enumerate(tables.callbacks, 1)
        ]
        described = [
            f"  outputs[{index}] = {_output(view, answers)};\n"
            for index, view in enumerate(tables.results)
        ]
        constants = {buffer.place: self._constant(buffer) for buffer in tables.constants}
        placed = [f"  extern const char {name}[];\n" for name in dict.fromkeys(constants.values())]
        placed += [f"  table[{slot}] = (void *){name};\n" for slot, name in constants.items()]
        dims = [
            size if isinstance(size, int) else -1 - tables.sizes[size.atoms[0]]  # type: ignore[attr-defined]
            for view in tables.params[: len(entry.inputs)]
            for size in view.type.shape
        ]
        result_bytes = [v.buffer.nbytes * (v.buffer.home is Home.RESULT) for v in tables.results]
        origins = dict(_origins(driver.steps))
        lines = [
            string(source_line(_location(site, origins) or first_location(entry.program)))
            for site in driver.allocations
        ]
        return (
            "\nstatic DY_DRIVER int serve(dy_frame *f, i64 request, dy_report *report) {\n"
            "  dy2st_error *const error = report->error;\n"
            f"  DY_OPEN_FRAME;\n  switch (request) {{\n{''.join(cases)}  }}\n"
            "  return DY2ST_OK;\n}\n\n"
            f"static DY_DRIVER void place_constants(void **table) {{\n{''.join(placed)}}}\n\n"
            "static void describe(dy_frame *f, dy2st_tensor *outputs) {\n"
            f"  DY_OPEN_FRAME;\n{''.join(described)}}}\n\n"
            f"const dy_plan {symbol} = {{\n"
            "  dy_main, serve, place_constants, describe,\n"
            f"  .dims = {array('const i64', [*dims, 0])},\n"
            f"  .result_bytes = {array('const i64', result_bytes)},\n"
            f"  .allocation_lines = {array('const char *const', lines)},\n"
            f"  .arena_bytes = {tables.storage.arena_bytes}, .table_slots = {driver.slots},\n"
            f"  .size_slots = {len(tables.sizes)},\n"
            f"  .heap_slots = {len(tables.storage.heap_slots)},\n"
            "};\n"
        )

    def _constant(self, buffer: Buffer) -> str:
        symbol = f"{self._name}_dy_constant{len(self.constants)}"
        return self.constants.setdefault(buffer.data.tobytes(), symbol)


def _narrowed(entry: Entry, shapes: Sequence[Shape]) -> Program | None:
    """The Program for just these shapes, unless it takes no others anyway."""
    wanted = [port.type for port in entry.inputs]
    given = [TensorType(type.dtype, shape) for type, shape in zip(wanted, shapes, strict=False)]
    if len(shapes) != len(wanted) or not all(map(fits, given, wanted)):
        raise ValueError(
            f"`{entry.name}` takes ({', '.join(map(str, wanted))}), "
            f"but the example has the shapes {[list(shape) for shape in shapes]}."
        )
    weights = [param.type for param in entry.program.block.params[len(given) :]]
    return None if given == wanted else specialize(entry.program, [*given, *weights])


def _output(view: View, answers: Answers) -> str:
    """A list is given as the word that holds it."""
    if isinstance(view.type, ListType):
        return f"(dy2st_tensor){{.data = {answers.address(view)}}}"
    shape = ", ".join(map(answers.size, view.type.shape)) or "0"
    kind = f"{dtype_name(view.type.dtype)}, {len(view.type.shape)}"
    return f"(dy2st_tensor){{{kind}, {{{shape}}}, {answers.address(view)}}}"


def first_location(program: Program) -> Location | None:
    return next((op.location for op in program.all_ops() if op.location), None)


def _origins(steps: Sequence[Any]) -> Iterator[tuple[Buffer, Location | Buffer]]:
    """The line that computes each buffer, or the buffer of which it is a copy."""
    for step in walk(steps):
        if isinstance(step, Copy):
            yield step.target.buffer, step.source.buffer
        elif isinstance(step, ListStep) and step.op and step.op.location:
            yield from ((buffer, step.op.location) for buffer in step.writes)
        elif isinstance(step, Kernel):
            for stage in step.stages:
                yield from _written_by(stage, step)


def _written_by(stage: Stage, kernel: Kernel) -> Iterator[tuple[Buffer, Location]]:
    if location := next((op.location for op in stage.origins if op.location), None):
        yield from ((kernel.private.get(buffer, buffer), location) for buffer in stage.writes)


def _location(site: Buffer | ListStep, origins: dict[Buffer, Location | Buffer]) -> Location | None:
    if isinstance(site, ListStep):
        return site.op.location if site.op else None
    found: Buffer | Location | None = site
    seen = set[Buffer]()
    while isinstance(found, Buffer) and found not in seen:  # A loop may copy in a circle.
        seen.add(found)
        found = origins.get(found)
    return None if isinstance(found, Buffer) else found
