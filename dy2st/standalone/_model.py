"""All the text of an exported folder: the template, the runtime's headers and the tables."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from dy2st.jit.saved.entries import Entry, Port, source_line
from dy2st.standalone._plans import Planner, Tuning, first_location
from dy2st.standalone._spelling import array, comment, dtype_name, renamed, string
from dy2st.standalone._weights import WeightsFile
from dy2st.tensor.functions.random import seeded_state
from dy2st_core.codegen import tuning as thresholds
from dy2st_core.codegen.loops.steps import Library
from dy2st_core.ir import ListType, StagingError, TensorType, Type
from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu import compiler

_TEMPLATE = Path(__file__).parent / "template"
_INCLUDED = re.compile(r'^#include "(\w+\.h)"', re.MULTILINE)


def render_model(
    entries: Sequence[Entry], name: str, tuning: Tuning, prints: bool
) -> tuple[dict[str, str], WeightsFile]:
    """The text of each file by its path, and the weights."""
    cases = [*entries, *(case for entry in entries for case in _alike_cases(entry))]
    weights, generator = _weights_of(cases)
    planner = Planner(name, tuning.threads, prints)
    plans = [
        planner.plans(case, index, tuning.shapes if case.name == entries[0].name else None)
        for index, case in enumerate(cases)
    ]
    files = dict(_template(name)) | planner.files
    files[f"{name}.h"] = files[f"{name}.h"].replace("METHODS", "\n * ".join(_summary(entries)), 1)
    files[f"{name}.c"] = _tables(cases, plans, weights, generator)
    files["src/constants.c"] = "/* The constants of all plans. */\n" + "".join(
        f"const char {symbol}[] __attribute__((aligned(64))) = {string(data)};\n"
        for data, symbol in planner.constants.items()
    )
    files["src/pool.c"] = '#include "pool.h"\n'
    files |= {_path(each): each.source for each in planner.libraries}
    files["src/config.h"] = (
        f"#pragma once\n#ifndef DY_THREADS\n#define DY_THREADS {settings.thread_count()}\n#endif\n"
        f"#define DY_WORK_BETWEEN_POLLS {thresholds.WORK_BETWEEN_POLLS}\n"
    )
    sources = sorted(path for path in files if path.endswith(".c") and path != "src/run.c")
    contracted = sorted(_path(each) for each in planner.libraries if each.may_contract)
    files["src/sources.mk"] = (
        f"SOURCES := {' '.join(sources)}\nCONTRACTED := {' '.join(contracted)}\n"
        f"NEEDED_FLAGS := {compiler.FLAGS}\nGCC_FLAGS := {compiler.GCC_FLAGS}\n"
    )
    _add_runtime_headers(files, name)
    return files, weights


def _alike_cases(entry: Entry) -> list[Entry]:
    """Those of its other cases that give the outputs which the caller expects, but for ranks."""

    def outputs(case: Entry) -> list[object]:
        return [(port.type.dtype, _nesting(port.type)) for port in case.results]

    return [case for case in entry.other_cases if outputs(case) == outputs(entry)]


def _template(name: str) -> Iterator[tuple[str, str]]:
    for path in sorted(_TEMPLATE.rglob("*")):
        if path.suffix in (".c", ".h") or path.name == "Makefile":
            text = renamed(path.read_text("utf-8"), name)
            yield renamed(path.relative_to(_TEMPLATE).as_posix(), name), text


def _path(library: Library) -> str:
    return f"src/{library.header}_{library.type}.c"


def _add_runtime_headers(files: dict[str, str], name: str) -> None:
    """Those that the files include, and no others."""
    pending = list(files.values())
    while pending:
        for header in _INCLUDED.findall(pending.pop()):
            if (path := f"src/{header}") not in files:
                files[path] = renamed((compiler.INCLUDE / header).read_text("utf-8"), name)
                pending.append(files[path])


def _weights_of(entries: Sequence[Entry]) -> tuple[WeightsFile, str]:
    """Also the name of the random generator, which every model has."""
    weights = [weight for entry in entries for weight in entry.weights]
    arrays = {weight.name: weight.data for weight in weights if not weight.is_generator}
    generator = "generator"
    while generator in arrays:
        generator += "_"
    states = [weight.data for weight in weights if weight.is_generator] or [seeded_state(0).numpy()]
    return WeightsFile(arrays | {generator: states[0]}), generator


def _summary(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        yield f"{comment(entry.name)}:"
        for verb, ports in (("takes", entry.inputs), ("gives", entry.results)):
            yield from (f"  {verb} {comment(port.name)}: {port.type}" for port in ports)


def _nesting(type: Type) -> int:
    return 1 + _nesting(type.element) if isinstance(type, ListType) else 0


def _port(port: Port) -> str:
    type = port.type
    shape = array("const i64", (size if isinstance(size, int) else -1 for size in type.shape))
    fields = string(port.name), dtype_name(type.dtype), len(type.shape), shape, _nesting(type)
    return f"{{{', '.join(map(str, fields))}}}"


def _method(entry: Entry, plans: Sequence[str], residents: Sequence[int], next_case: int) -> str:
    program = entry.program
    first = first_location(program)
    if not program.has_static_updates:
        raise StagingError(
            "Standalone C cannot keep state whose shape changes.", "Return it instead.", first
        )
    uses = (
        next((op.location for op in program.block.ops if param in op.inputs), None) or first
        for param in program.block.params[: len(entry.inputs)]
    )
    inputs, outputs = (
        array("const dy2st_port", map(_port, ports)) for ports in (entry.inputs, entry.results)
    )
    return (
        f"  {{{{{string(entry.name)}, {len(entry.inputs)}, {len(entry.results)},\n"
        f"    {inputs},\n    {outputs}}},\n   {string(source_line(first))},\n"
        f"   {array('const char *const', (string(source_line(use)) for use in uses))},\n"
        f"   {array('const int', residents)},\n"
        f"   {len(residents)}, {int(program.updates_weights)}, {next_case},\n"
        f"   {{{', '.join('&' + plan for plan in plans)}}}}},\n"
    )


def _tables(
    entries: Sequence[Entry], plans: Sequence[Sequence[str]], file: WeightsFile, generator: str
) -> str:
    positions = {name: index for index, name in enumerate(file.arrays)}
    names, methods = [entry.name for entry in entries], ""
    for index, (entry, own) in enumerate(zip(entries, plans, strict=True)):
        residents = [positions[generator if w.is_generator else w.name] for w in entry.weights]
        next_case = (2 * names).index(entry.name, index + 1) % len(names)
        methods += _method(entry, own, residents, next_case)
    weights = "".join(
        f"  {{{_port(Port(name, TensorType(x.dtype, x.shape)))}, {x.nbytes}}},\n"
        for name, x in file.arrays.items()
    )
    return (
        "/* The model's methods and weights. Its code is in the files src/method*. */\n"
        '#ifndef _GNU_SOURCE\n#define _GNU_SOURCE\n#endif\n#include "src/plan.h"\n\n'
        f"enum {{\n  DY_METHODS = {len({*names})},\n  DY_CASES = {len(entries)},\n"
        f"  DY_MOST_INPUTS = {max(len(entry.inputs) for entry in entries)},\n"
        f"  DY_WEIGHTS = {len(positions)},\n  DY_GENERATOR = {positions[generator]},\n"
        f"  DY_CRC_AT = {file.crc_at}\n}};\n\n"
        f"extern const dy_plan {', '.join(plan for own in plans for plan in own)};\n\n"
        f"static const dy_method dy_methods[] = {{\n{methods}}};\n\n"
        f"static const dy_weight dy_weights[] = {{\n{weights}}};\n\n"
        f"static const char dy_header[] = {string(file.header)};\n\n"
        '#include "src/instance.h"\n'
    )
