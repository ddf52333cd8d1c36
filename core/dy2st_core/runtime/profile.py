"""The time that each kernel of a Program has taken, when DY2ST_PROFILE=1."""

from __future__ import annotations

from collections import Counter

from dy2st_core.codegen.loops.steps import Kernel, Pack, Product
from dy2st_core.runtime.cpu.frame import Code


def report(code: Code) -> str:
    """A line for each kernel that has run, the slowest first."""
    rows = zip(code.timers.tolist(), code.generated.driver.kernels, strict=True)
    timed = [(nanoseconds, calls, kernel) for (nanoseconds, calls), kernel in rows if calls]
    timed.sort(key=lambda row: -row[0])
    total = sum(nanoseconds for nanoseconds, _, _ in timed) or 1
    lines = [
        f"{len(timed)} kernels, {total / 1e6:.3f} ms",
        " share    calls    us/call  parts  what",
    ]
    for nanoseconds, calls, kernel in timed:
        figures = f"{nanoseconds / total:6.1%} {calls:8} {nanoseconds / calls / 1e3:10.2f}"
        lines.append(f"{figures} {kernel.parts:6}  {describe(kernel)}")
    return "\n".join(lines)


def describe(kernel: Kernel) -> str:
    """Each stage's size and ops, and the user's lines that they came from."""
    stages = []
    for stage in kernel.stages:
        if isinstance(stage, Product):
            sizes = "x".join(map(str, (*stage.batch, stage.m, stage.k, stage.n)))
            stages.append(f"matmul {sizes} by {stage.split.name.lower()}")
        elif isinstance(stage, Pack):
            stages.append(f"pack {stage.k}x{stage.n}")
        else:
            counts = Counter(op.type for op in dict.fromkeys(stage.origins))
            names = " ".join(name if n == 1 else f"{name}*{n}" for name, n in counts.items())
            stages.append(f"[{getattr(stage, 'size', '')}] {names or 'copy'}")
    places = (op.location for stage in kernel.stages for op in stage.origins if op.location)
    return " | ".join(stages) + "  @ " + " ".join(dict.fromkeys(map(str, places)))
