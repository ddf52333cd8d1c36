"""A report in a few lines of text."""

from __future__ import annotations

import linecache
import os
from collections import Counter, defaultdict
from typing import NamedTuple

from dy2st.tools.explain.report import Report
from dy2st_core.analysis.costs import describe_group

_MOST_ROWS = 5
_MOST_CHARACTERS_OF_CODE = 60


class Traffic(NamedTuple):
    """The collectives of one kind, among the same ranks, that one line causes."""

    bytes: int
    calls: int
    kind: str
    group: str
    file: str | None
    line: int | None


def traffic_of(report: Report) -> list[Traffic]:
    """The costliest first."""
    alike = defaultdict(list)
    for each in report.collectives:
        alike[each.kind, tuple(each.ranks), each.file, each.line].append(each.bytes or 0)
    rows = []
    for (kind, ranks, file, line), sizes in alike.items():
        group = describe_group(ranks, report._meshes, report.rank)
        rows.append(Traffic(sum(sizes), len(sizes), kind, group, file, line))
    return sorted(rows, key=lambda row: -row.bytes)


def scaled(amount: float, unit: str) -> str:
    """Three digits, in powers of 1000."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if amount < 999.5 or prefix == "P":
            break
        amount /= 1000
    return f"{amount:.3g} {prefix}{unit}"


def place(file: str | None, line: int | None) -> str:
    return "" if file is None else f"{os.path.basename(file)}:{line}"


def figures_of(report: Report) -> list[tuple[str, str, str]]:
    """The label, value and remark of each headline figure."""
    memory, sent = report._memory, sum(each.bytes or 0 for each in report.collectives)
    parts = {
        "inputs and state": memory.inputs,
        "temporaries": memory.arena + memory.heap + memory.passing,
        "results": memory.results,
    }
    split = ", ".join(f"{name} {scaled(size, 'B')}" for name, size in parts.items())
    return [
        ("parameters", scaled(report.parameter_bytes, "B"), "on this rank"),
        ("peak memory", scaled(report.peak_bytes, "B"), split),
        ("arithmetic", scaled(report.flops, "FLOP"), f"in {_count(report.kernels, 'kernel')}"),
        ("sent", scaled(sent, "B"), f"in {_count(len(report.collectives), 'collective')}"),
        *([_gpu_figure(report)] if report._on_gpu else []),
    ]


def _gpu_figure(report: Report) -> tuple[str, str, str]:
    plan = report.gpu
    work = f"launches {plan.launches}, products {plan.products}, copies {plan.copies}"
    graphs = f", in {_count(plan.graphs, 'graph')}" if plan.graphs else ""
    return "on the GPU", _count(plan.waits, "wait"), work + graphs


def summarize(report: Report) -> str:
    lines = [f"{report.name}, on rank {report.rank} of {report.ranks}"]
    lines += [f"  {label:<12}{value:>11}  {remark}" for label, value, remark in figures_of(report)]
    reshards = [
        f"{scaled(row.bytes, 'B'):>8} in {row.calls} {row.kind} over {row.group}"
        f"  {_cited(row.file, row.line)}"
        for row in traffic_of(report)
    ]
    lines += _section("Costliest reshards", reshards)
    in_python = [
        f"{count} {op.op}, as {op.reason}  {_cited(op.file, op.line)}"
        for op, count in Counter(report.python_ops).most_common()
    ]
    lines += _section("Ops that leave generated code", in_python)
    if any(op.blocks for op in report._compiled["optimized"].block.ops):
        lines.append("A loop body counts once, and both arms of a branch count.")
    if report.backward is not None:
        lines += ["", summarize(report.backward)]
    return "\n".join(lines)


def _section(title: str, rows: list[str]) -> list[str]:
    if not rows:
        return []
    more = [f"and {len(rows) - _MOST_ROWS} more"] if len(rows) > _MOST_ROWS else []
    return [f"{title}:", *(f"  {row}" for row in (*rows[:_MOST_ROWS], *more))]


def _cited(file: str | None, line: int | None) -> str:
    code = linecache.getline(file or "", line or 0).strip()
    if len(code) > _MOST_CHARACTERS_OF_CODE:
        code = code[: _MOST_CHARACTERS_OF_CODE - 3] + "..."
    return f"{place(file, line)}  {code}".rstrip()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
