#!/usr/bin/env python3
"""Draws the output of run.py: `python run.py | python chart.py docs/performance.png`."""

import re
import sys

from matplotlib.figure import Figure

COLOURS = {
    "dy2st": "#1f6feb",
    "jax": "#8c959f",
    "torch-eager": "#afb8c1",
    "torch-compile": "#d0d7de",
}


def read_times(lines):
    """Milliseconds a step, by workload and contender."""
    times = {}
    for line in lines:
        if heading := re.match(r"(\S+) +ms/step", line):
            workload = times[heading[1]] = {}
        elif row := re.match(r"  (\S+) +([\d.]+) ", line):
            workload[row[1]] = float(row[2])
    return times


def draw(times, path):
    figure = Figure(figsize=(12, 1.7 * -(-len(times) // 3)), layout="constrained")
    for position, (workload, contenders) in enumerate(times.items(), 1):
        axes = figure.add_subplot(-(-len(times) // 3), 3, position)
        colours = [COLOURS.get(name, "#6e7781") for name in contenders]
        bars = axes.barh(list(contenders), list(contenders.values()), color=colours)
        axes.bar_label(bars, [f"{ms:.3g} ms" for ms in contenders.values()], padding=3)
        axes.set(xticks=[], xlim=(0, 1.3 * max(contenders.values())))
        axes.set_title(workload, loc="left", fontweight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw(read_times(sys.stdin), sys.argv[1])
