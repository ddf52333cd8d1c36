"""Renders a Program's steps as one C function, control flow included. See driver.h."""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.codegen import tuning
from dy2st_core.codegen.cpu.kernels import Argument, Functions
from dy2st_core.codegen.cpu.nests import monoid_macros
from dy2st_core.codegen.cpu.sizes import SizeTable
from dy2st_core.codegen.loops.expressions import braced, has_complex
from dy2st_core.codegen.loops.nests import Buffer, Home, Step
from dy2st_core.codegen.loops.steps import (
    Branch,
    Callback,
    Copy,
    Declare,
    Kernel,
    ListStep,
    Loop,
    Lowered,
    Prologue,
    Require,
    Reserve,
    SetSizes,
    Subroutine,
    View,
    Widen,
)
from dy2st_core.ir import ListType
from dy2st_core.ir.extents import Atom, estimate, is_symbolic, symbols_of

_HEADERS = '#include "driver.h"\n#include "reduce.h"\n'
_NEWLINE = "\n"


class Driver:
    """The C source of a Program, and the tables that its caller must fill in."""

    def __init__(self, lowered: Lowered, slots: int) -> None:
        self.lowered, self.steps = lowered, lowered.steps
        self.sizes = SizeTable()
        self.functions = Functions()
        self.callbacks: list[Callback] = []
        self.kernels: list[Kernel] = []
        self.constants: list[Buffer] = []
        self.allocations: list[Buffer | ListStep] = []  # by the number that a failure leaves
        self.slots = slots  # in the frame's table; the call's own arrays come first
        self._labels = self._loops = 0
        self._most_buffers = 1
        self._subroutines: dict[Lowered, tuple[str, str]] = {}  # each one's name and definition
        self._given: Sequence[str] = ()  # within one: its arena, and then its buffers
        for view in (*lowered.params, *lowered.results):
            self._keep(view)
        given = symbols_of(*(view.type.shape for view in lowered.params))
        opening = self.sizes.after_setting(given)
        body = "\n".join([f"  {opening}"] * bool(opening) + self._body())
        self._text = self.sizes.macros() + "".join(text for _, text in self._subroutines.values())
        self._text += (
            "DY_DRIVER i64 dy_main(dy_frame *f) {\n"
            "  void *const arena = f->arena;\n"
            "  void **const table = f->table, **const residents = f->residents;\n"
            f"{'  i64 *const sizes = f->sizes;' + _NEWLINE if self.sizes.slots else ''}"
            f"  void *buffers[{self._most_buffers}];\n"
            f"  switch (f->resume) {{\n  case 0:\n{body}\n  }}\n  return DY_DONE;\n}}\n"
        )

    def units(self, most: int) -> list[str]:
        """The source, in up to `most` pieces that can be compiled side by side."""
        definitions = [
            f"DY_KERNEL void {name}{text}\n" for text, name in self.functions.names.items()
        ]
        count = min(most, sum(text.count("\n") for text in definitions) // tuning.LINES_PER_UNIT)
        headers = _HEADERS + monoid_macros()
        headers += '#include "complex_types.h"\n' * has_complex([*definitions, self._text])
        if count < 2:
            return ["\n".join([headers, *definitions, self._text])]
        declarations = "".join(text.partition(" {\n")[0] + ";\n" for text in definitions)
        units = [["#define DY_SEVERAL_UNITS", headers, declarations] for _ in range(count)]
        units[0].append(self._text)
        for index, text in enumerate(sorted(definitions, key=len, reverse=True)):
            units[-1 - index % count].append(text)
        return ["\n".join(unit) for unit in units]

    def _spell(self, item: Argument) -> str:
        return self.sizes.atom(item) if isinstance(item, Atom) else self.pointer(item)

    def _keep(self, view: View) -> None:
        """The caller will look at it."""
        if not isinstance(view.type, ListType):
            self.sizes.keep(view.type.shape, view.offset, view.strides)
        if view.buffer.home is Home.ELEMENT:
            self.sizes.keep(view.buffer.size)

    def pointer(self, buffer: Buffer) -> str:
        if buffer.home is Home.HEAP:
            return f"f->slots[{buffer.place}].data"
        if self._given and buffer.home is not Home.CONSTANT:
            arena, *buffers = self._given
            return (
                f"{arena} + {buffer.place}" if buffer.home is Home.ARENA else buffers[buffer.place]
            )
        if buffer.home is Home.ARENA:
            return f"arena + {buffer.place}"
        if buffer.place < 0:
            buffer.place, self.slots = self.slots, self.slots + 1
            if buffer.home is Home.CONSTANT:
                self.constants.append(buffer)
        return f"{'residents' if buffer.home is Home.RESIDENT else 'table'}[{buffer.place}]"

    def _body(self) -> list[str]:
        return self._block(self.steps)

    def _block(self, steps: Sequence[Step]) -> list[str]:
        return ["  " + line for step in steps for line in self._step(step)]

    def _step(self, step: Step) -> list[str]:
        if isinstance(step, Kernel):
            return self._kernel(step)
        if isinstance(step, Copy) and (
            size := step.source.size * step.source.buffer.dtype.itemsize
        ):
            target, source = self.pointer(step.target.buffer), self.pointer(step.source.buffer)
            return [f"__builtin_memcpy({target}, {source}, {self.sizes.checked(size)});"]
        if isinstance(step, Callback):
            return [self._call_back(step)]
        if isinstance(step, Widen):
            item = step.target.dtype.itemsize
            sizes = step.rows, *(size * item for size in (step.used, *step.pitches))
            arguments = (
                *map(self.pointer, (step.target, step.source)),
                *map(self.sizes.checked, sizes),
            )
            return [f"dy2st_widen({', '.join(arguments)});"]
        if isinstance(step, SetSizes):
            return [self._set_sizes(step)]
        if isinstance(step, Require):
            first, second = map(self.sizes.checked, step.sizes)
            holds = f"DY_{'EQUAL' if step.equal else 'AT_MOST'}({first}, {second})"
            return [f"if (!{holds}) {{ {self._call_back(step.failure)} }}"]
        if isinstance(step, Reserve):
            tenants = {buffer.place: buffer for buffer, _ in reversed(step.needs)}
            return [
                f"DY_RESERVE({slot}, {self.sizes.checked(size)}, {self._site(tenants[slot])});"
                for slot, size in step.by_slot()
            ]
        if isinstance(step, Subroutine):
            return self._call(step.body, [*map(self.pointer, (step.arena, *step.buffers))])
        if isinstance(step, ListStep):
            return [self._list(step)]
        if isinstance(step, Branch):
            heading = f"if (*(u8 *)({self.pointer(step.condition)})) {{"
            return [heading, *self._block(step.then), "} else {", *self._block(step.otherwise), "}"]
        if isinstance(step, Prologue):
            return ["if (!f->is_prepared) {", *self._block(step.body), "  f->is_prepared = 1;", "}"]
        if isinstance(step, Loop):
            work = 1 + int(min(sum(inner.work for inner in step.body), tuning.WORK_BETWEEN_POLLS))
            refill = f"f->budget = {tuning.WORK_BETWEEN_POLLS};"
            heading = f"while (*(u8 *)({self.pointer(step.condition)})) {{"
            self._loops += 1
            body = self._block(step.body)
            self._loops -= 1
            return [
                heading,
                *body,
                f"  if ((f->budget -= {work}) < 0) {{ {refill} {self._yield('DY_POLL')} }}",
                "}",
            ]
        if not isinstance(step, (Copy, Declare)):  # An empty copy needs no code either.
            raise TypeError(f"lowering for the CPU gave a {type(step).__name__}, which it lacks")
        return []

    def _site(self, allocation: Buffer | ListStep) -> int:
        self.allocations.append(allocation)
        return len(self.allocations) - 1

    def _call_back(self, step: Callback) -> str:
        self.callbacks.append(step)
        for view in step.inputs:
            self.pointer(view.buffer)
        for view in (*step.inputs, *step.outputs):
            self._keep(view)
        self.sizes.keep(*(step.op.attrs.values() if step.op else ()))
        return self._yield(len(self.callbacks))

    def _set_sizes(self, step: SetSizes) -> str:
        values = {
            symbol: f"*(i64 *)({self.pointer(x)})"
            if isinstance(x, Buffer)
            else self.sizes.checked(x)
            for symbol, x in step.values.items()
            if x is not None
        }
        # Not across a yield, so these may be C variables.
        reads = "".join(f"i64 s{i} = {value}; " for i, value in enumerate(values.values()))
        writes = "".join(f"{self.sizes.atom(symbol)} = s{i}; " for i, symbol in enumerate(values))
        return f"{{ {reads}{writes}{self.sizes.after_setting(step.values)} }}"

    def _call(self, body: Lowered, pointers: Sequence[str]) -> list[str]:
        if body not in self._subroutines:
            name, params = (
                f"subroutine_{len(self._subroutines)}",
                [f"p{i}" for i in range(len(pointers))],
            )
            lines = self._inlined(body, params)
            heading = f"static DY_DRIVER void {name}(void **table, void *{', void *'.join(params)})"
            text = braced(
                heading, [f"void *buffers[{self._most_buffers}];", *map(str.strip, lines)]
            )
            self._subroutines[body] = name, "\n".join([*text, "\n"])
        return [f"{self._subroutines[body][0]}(table, {', '.join(pointers)});"]

    def _inlined(self, body: Lowered, pointers: Sequence[str]) -> list[str]:
        self._given = pointers
        lines = self._block(body.steps)
        self._given = ()
        return lines

    def _yield(self, request: object) -> str:
        self._labels += 1
        return f"DY_YIELD({self._labels}, {request});"

    def _kernel(self, kernel: Kernel) -> list[str]:
        if not kernel.tile:
            lines = [self.functions.call(stage, None, self._spell) for stage in kernel.stages]
        else:
            name, buffers = self.functions.task(kernel)
            self._most_buffers = max(self._most_buffers, len(buffers))
            lines = [
                " ".join(
                    f"buffers[{i}] = {'(void *)' * isinstance(b, Atom)}{self._spell(b)};"
                    for i, b in enumerate(buffers)
                ),
                f"dy2st_parallel({name}, buffers, {self.sizes.checked(kernel.parts)});",
            ]
        self.kernels.append(kernel)
        points = max((stage.points for stage in kernel.stages), key=estimate)
        if self._loops and is_symbolic(points):  # It may take far longer than the loop expects.
            lines.append(f"f->budget -= {self.sizes.checked(points)} / {tuning.LANES};")
        return lines

    def _list(self, step: ListStep) -> str:
        arguments = [
            f"{'&' * (x.home is Home.ELEMENT and x in step.writes)}{self.pointer(x)}"
            if isinstance(x, Buffer)
            else str(x)
            for x in step.operands
        ]
        before = after = ""
        if step.form is not None:
            numbers = [str(step.form.dtype.itemsize), str(len(step.form.shape))]
            for size in step.form.shape:
                if defined := [*step.defines & symbols_of(size)]:
                    after += f" {self.sizes.atom(defined[0])} = form[{len(numbers)}];"
                numbers.append("DY_ANY_SIZE" if defined else self.sizes.checked(size or 0))
            before, arguments = f"i64 form[] = {{{', '.join(numbers)}}}; ", ["form", *arguments]
        if step.failures:
            after = f" if (status) {{ {' '.join(map(self._call_back, step.failures))} }}{after}"
        call = f"dy2st_list_{step.action}(f->heap, {', '.join(arguments)})"
        return f"{{ {before}DY_LIST({call}, {self._site(step)});{after} }}"


class TimedDriver(Driver):
    """The same steps, with the start and the end of each kernel written to the frame's log."""

    LOG_ROWS = 4096
    LOG_FULL = Callback(set(), set(), None, (), ())

    def __init__(self, plain: Driver) -> None:
        super().__init__(plain.lowered, plain.slots)
        self.constants = plain.constants  # they have their slots already, so none was met anew

    def _body(self) -> list[str]:
        self.callbacks.append(self.LOG_FULL)
        # The poll hands every call to Python at once, where it is timed as a whole.
        return [self._yield("DY_POLL"), *super()._body()]

    def _call(self, body: Lowered, pointers: Sequence[str]) -> list[str]:
        return self._inlined(body, pointers)  # since a kernel may have to yield

    def _kernel(self, kernel: Kernel) -> list[str]:
        lines = super()._kernel(kernel)
        return [
            f"DY_LOG_START({len(self.kernels) - 1});",
            *lines,
            f"if (DY_LOG_END() == {self.LOG_ROWS}) {{ {self._yield(1)} }}",
        ]
