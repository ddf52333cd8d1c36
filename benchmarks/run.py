#!/usr/bin/env python3
"""Times the workloads on dy2st and its peers, in turns, and checks that all compute the same."""

from __future__ import annotations

import argparse
import importlib
import itertools
import math
import os
import resource
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import turns
from turns import Report

sys.dont_write_bytecode = True

WORKLOADS = ["mlp", "gated", "solver", "decode", "gpt", "gpt-dp", "gpt-tp"]  # in models.py
SPLIT = ["gpt-dp", "gpt-tp"]  # on two ranks
LARGE = ["gpt2"]  # GPT-2's size in bfloat16, which only a GPU runs by default
EXAMPLES = ["digits", "distilgpt2"]  # against PyTorch eager alone
EVERYDAY = Path(__file__).with_name("everyday.py")
ADAPTERS = {
    "dy2st": "with_paddle_api",
    "cupy": "with_paddle_api",  # dy2st's eager mode, where each op is a call of CuPy
    "paddle": "with_paddle_api",
    "torch": "with_torch",
    "jax": "with_jax",
    "onnxruntime": "with_onnxruntime",
}
CONTENDERS = ["dy2st", "jax", "torch-eager", "torch-compile", "onnxruntime"]
GPU_CONTENDERS = ["dy2st", "dy2st-graphs", "torch-eager", "torch-compile", "torch-graphs"]
ONLY_ON_GPU = ["dy2st-graphs", "torch-graphs", "cupy-eager"]  # torch-graphs is reduce-overhead
COMPILED = ["dy2st", "dy2st-graphs", "dy2st-nospec"]  # the first that is entered is the one scored
EXTRAS = ["dy2st-nospec", "dy2st-eager", *ONLY_ON_GPU, "paddle-eager", "paddle-ast", "paddle-sot"]
PEER_COMPILE_SECONDS, PROCESS_SECONDS = 240, 1800
# Of a result's largest element; integers must be equal. The everyday models train faster, and so
# drift further apart.
TOLERANCE, EVERYDAY_TOLERANCE, BFLOAT16_TOLERANCE = 1e-4, 1e-3, 2e-2
PROFILE_LINES = 12


def load_everyday(path: Path) -> ModuleType:
    """A file with `WORKLOADS`, a maker for each name, and `LIMITED`, those of some contenders."""
    sys.path.append(str(path.resolve().parent))
    return importlib.import_module(path.stem)


# ---- One contender, in a process of its own ----


def prepare(name: str, contender: str, device: str, everyday: Path) -> tuple[Callable, int]:
    """A function that runs the batch of a given number, and how many there are."""
    import models

    framework = contender.partition("-")[0]
    if name in EXAMPLES:
        example = getattr(importlib.import_module(f"examples_on_{framework}"), name)
        return example(device), models.BATCHES
    is_fixed = name in WORKLOADS + LARGE
    work = models.workload(name) if is_fixed else load_everyday(everyday).WORKLOADS[name]()
    step = importlib.import_module(ADAPTERS[framework]).build(contender, work, device)
    return step, len(work.batches)


def measure(name: str, contender: str, options: argparse.Namespace) -> Iterator[Report]:
    """The report so far, after each round. Each sample is one pass over the batches."""
    step, batches = prepare(name, contender, options.device, options.everyday)

    def one_pass() -> tuple[float, list[Any]]:
        start = time.perf_counter()
        results = [step(i) for i in range(batches)]
        return time.perf_counter() - start, results

    if not contender.startswith("dy2st"):
        too_slow = f"takes over {PEER_COMPILE_SECONDS} s to compile"
        signal.signal(signal.SIGALRM, lambda *_: sys.exit(too_slow))
        signal.alarm(PEER_COMPILE_SECONDS)
    first_pass, results = one_pass()
    results += one_pass()[1]  # the losses of the second pass show whether the gradients were right
    signal.alarm(0)
    report: Report = {
        "ms": math.inf,
        "first_pass": first_pass,
        "results": [np.asarray(result).tolist() for result in results],
    }
    # Ranks must agree on the number of steps, so a split run does not stop by the clock.
    seconds = 0 if name in SPLIT else options.seconds
    for round_number in range(1, options.rounds + 1):
        samples: list[float] = []
        while len(samples) < 3 or (sum(samples) < seconds and len(samples) < 200):
            samples.append(one_pass()[0])
        report["ms"] = min(report["ms"], 1e3 * statistics.median(samples) / batches)
        report["mb"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        if round_number == options.rounds and contender in COMPILED:
            import counts

            report["builds"] = counts.builds()
            if options.device == "cpu":  # last, since a profile builds and allocates
                calls, report["profile"] = counts.calls_into_numpy(one_pass)
                report["numpy_calls"] = round(calls / batches)
        yield report


def launch(name: str, contender: str, options: argparse.Namespace) -> Iterator[Report]:
    """`measure` in a new process with empty caches, on the Python that PYTHON_<FRAMEWORK> names."""
    framework = contender.partition("-")[0]
    python = os.environ.get(f"PYTHON_{framework.upper()}", sys.executable)
    with tempfile.TemporaryDirectory() as scratch:
        env = dict(os.environ, BENCH_SCRATCH=scratch)
        for variable in ("TORCHINDUCTOR_CACHE_DIR", "DY2ST_CACHE_DIR", "CUPY_CACHE_DIR"):
            env[variable] = f"{scratch}/cache"
        for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            env.pop(variable, None)
        env["DY2ST_CUDA_GRAPHS"] = str(int(contender == "dy2st-graphs"))
        command = [python, __file__, name, "--measure", contender]
        for option in ("rounds", "seconds", "device", "everyday"):
            command += [f"--{option}", str(getattr(options, option))]
        ranks = 2 if name in SPLIT and framework != "jax" else 1
        if ranks > 1:
            launcher = shutil.which("mpiexec", path=Path(python).parent) or "mpiexec"
            command = [launcher, "-n", str(ranks), *command]
            if framework == "torch":
                env["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // ranks))
        yield from turns.lead(["timeout", str(PROCESS_SECONDS), *command], env, ranks, scratch)


# ---- The comparison ----


def download_distilgpt2() -> None:
    """Fetch the model (350 MB) once, and tell the contenders where it is."""
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "model.safetensors"):
        os.environ["BENCH_GPT2"] = os.path.dirname(hf_hub_download("distilbert/distilgpt2", name))


def name_the_cards() -> str:
    if shutil.which("nvidia-smi") is None:
        return "There is no nvidia-smi to name the GPU."
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    return subprocess.run(query, stdout=subprocess.PIPE, text=True).stdout.strip()


def can_run(contender: str, name: str, everyday: ModuleType) -> bool:
    if name in EXAMPLES:
        return contender in ("dy2st", "dy2st-graphs", "torch-eager")
    if name in LARGE:
        return contender.partition("-")[0] in ("dy2st", "cupy", "torch")
    if name in WORKLOADS:
        return contender != "onnxruntime"
    return name in everyday.LIMITED.get(contender, [name])


def difference(report: Report, reference: Report, tolerance: float) -> str | None:
    """The first way in which the results differ, if they do."""
    for step, pair in enumerate(zip(report["results"], reference["results"], strict=True)):
        got, expected = map(np.array, pair)
        if got.shape != expected.shape:
            return f"step {step} has the shape {got.shape}, not {expected.shape}"
        allowed = tolerance * abs(expected).max(initial=0) if expected.dtype.kind == "f" else 0
        if not (error := abs(got - expected).max(initial=0)) <= allowed:
            return f"step {step} is off by {error:.3g}, where {allowed:.3g} is allowed"
    return None


def row(contender: str, report: Report) -> str:
    text = f"  {contender:14}{report['ms']:10.3f}{report['first_pass']:14.2f}{report['mb']:9.0f}"
    return f"{text}{report.get('builds', ''):8}{report.get('numpy_calls', ''):13}".rstrip()


def compare(name: str, contenders: list[str], options: argparse.Namespace) -> float:
    """Print one workload's table. Returns dy2st's speed over the fastest peer's.

    That is 0 if dy2st fails or differs. A peer that does is shown, and left out.
    """
    if name == "distilgpt2":
        download_distilgpt2()
    runs: dict[str, Report] = {}
    for reports in itertools.zip_longest(*(launch(name, each, options) for each in contenders)):
        runs |= {each: report for each, report in zip(contenders, reports, strict=True) if report}
    working = [contender for contender, report in runs.items() if "error" not in report]
    working.sort(key=lambda each: (each != "torch-eager", each in COMPILED))
    tolerance = TOLERANCE if name in WORKLOADS + EXAMPLES else EVERYDAY_TOLERANCE
    tolerance = BFLOAT16_TOLERANCE if name in LARGE else tolerance
    columns = f"{'ms/step':>10}{'first pass s':>14}{'peak MB':>9}{'builds':>8}{'NumPy calls':>13}"
    print(f"\n{name:16}{columns}", flush=True)
    speeds = {}
    for contender, report in runs.items():
        if contender not in working:
            print(f"  {contender:14} fails: {report['error']}", flush=True)
            continue
        if (fault := difference(report, runs[working[0]], tolerance)) is None:
            speeds[contender] = 1 / report["ms"]
        remark = f"  DIFFERS from {working[0]}: {fault}" if fault else ""
        print(row(contender, report) + remark, flush=True)
        if options.profile:
            for line in report.get("profile", "").splitlines()[:PROFILE_LINES]:
                print(f"    | {line}")
    peers = [speed for contender, speed in speeds.items() if not contender.startswith("dy2st")]
    scored = next((contender for contender in COMPILED if contender in runs), "")
    return speeds.get(scored, 0) / max(peers) if peers else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="by default, all; `everyday` names that set")
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS + EXTRAS)
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--everyday", type=Path, default=EVERYDAY, help="a file like everyday.py")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1, help="timed work in each round")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this speed ratio")
    parser.add_argument("--odd", action="store_true", help="use sizes that fill no vector or tile")
    parser.add_argument("--profile", action="store_true", help="show dy2st's slowest lines")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.odd:
        os.environ["BENCH_ODD"] = "1"
    if options.measure:
        reports = measure(options.workloads[0], options.measure, options)
        if scratch := os.environ.get("BENCH_SCRATCH"):
            turns.follow(reports, scratch)
        else:  # by itself, as under `dy2st explain`
            print(list(reports)[-1])
        return 0
    on_gpu = options.device == "gpu"
    contenders = options.contenders or (GPU_CONTENDERS if on_gpu else CONTENDERS)
    if not on_gpu and (misplaced := set(contenders) & set(ONLY_ON_GPU)):
        parser.error(f"{min(misplaced)} needs --device gpu")
    everyday = load_everyday(options.everyday)
    known, names = [*WORKLOADS, *LARGE, *EXAMPLES, *everyday.WORKLOADS], []
    for name in options.workloads or [name for name in known if on_gpu or name not in LARGE]:
        names += everyday.WORKLOADS if name == "everyday" else [name]
    if unknown := set(names) - set(known):
        parser.error(f"there is no workload named {min(unknown)}; there are {', '.join(known)}")
    if on_gpu:
        print(name_the_cards())
    ratios = {}
    for name in names:
        entered = [each for each in contenders if can_run(each, name, everyday)]
        ratios[name] = compare(name, entered, options)
    listing = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
    print(f"\ndy2st against the fastest peer: {listing}")
    return 0 if min(ratios.values()) >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
