#!/usr/bin/env python3
"""Measures dy2st alone: the cost of a call, the time of a first call, and memory over time."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
import time
import timeit

sys.dont_write_bytecode = True

WORKLOADS = ["mlp", "gated", "solver", "decode", "gpt"]
STEPS = 10_000


def build(name: str, layers: int = 4):
    import models
    import with_paddle_api

    models.GPT_LAYERS = layers
    step = with_paddle_api.build("dy2st", models.workload(name), "cpu")
    return lambda i: step(i % models.BATCHES)


def call() -> None:
    import dy2st

    def plain(x):
        return x

    def double(x):
        return x * 2

    x, compiled = dy2st.ones([4]), dy2st.to_static(double)
    compiled(x)
    ours, python = (
        min(timeit.repeat(lambda f=f: f(x), number=20_000, repeat=7)) / 20_000 * 1e6
        for f in (compiled, plain)
    )
    print(f"a compiled call on one small tensor: {ours - python:.1f} us more than a plain call")


def first_call(name: str, layers: int, cache: str) -> float:
    """Seconds for the first step in a new process: staging, compiling and running it."""
    command = [sys.executable, __file__, "--first-call", name, str(layers)]
    env = dict(os.environ, DY2ST_CACHE_DIR=cache)
    return float(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)


def compile_times() -> None:
    print(f"\n{'first call, s':16}{'empty cache':>12}{'warm cache':>12}")
    times = {}
    for name, layers in [*((name, 4) for name in WORKLOADS), ("gpt", 24)]:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = times[name, layers] = [first_call(name, layers, cache) for _ in range(2)]
        label = f"gpt, {layers} layers" if name == "gpt" else name
        print(f"  {label:14}{cold:12.2f}{warm:12.2f}", flush=True)
    cold, warm = (a / b for a, b in zip(times["gpt", 24], times["gpt", 4], strict=True))
    print(f"  {'24 over 4':14}{cold:11.1f}x{warm:11.1f}x")


def resident_megabytes() -> float:
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def memory() -> None:
    print(f"\n{'resident MB':16}{'100 steps':>12}{f'{STEPS:,} more':>12}")
    for name in WORKLOADS[:-1]:  # as many steps of gpt take ten minutes or more
        step, sizes = build(name), []
        for count in (100, STEPS):
            for i in range(count):
                step(i)
            sizes.append(resident_megabytes())
        print(f"  {name:14}{sizes[0]:12.1f}{sizes[1]:12.1f}", flush=True)


FIGURES = {"call": call, "compile": compile_times, "memory": memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figures", nargs="*", default=list(FIGURES), help=", ".join(FIGURES))
    parser.add_argument("--first-call", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.figures) - set(FIGURES):
        parser.error(f"there is no figure named {min(unknown)}")
    if options.first_call:
        step = build(options.first_call[0], int(options.first_call[1]))
        start = time.perf_counter()
        step(0)
        print(time.perf_counter() - start)
        return
    for name in options.figures:
        FIGURES[name]()


if __name__ == "__main__":
    main()
