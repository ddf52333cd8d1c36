#!/usr/bin/env python3
"""Times the workloads on dy2st and its peers, in turns, and checks that all compute the same."""

from __future__ import annotations

import argparse
import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.dont_write_bytecode = True

WORKLOADS = ["mlp", "gated", "solver", "decode", "gpt", "gpt-dp", "gpt-tp"]
EXAMPLES = ["digits", "distilgpt2"]  # against PyTorch eager alone
ADAPTERS = {
    "dy2st": "with_paddle_api",
    "cupy": "with_paddle_api",  # dy2st's eager mode, where each op is a call of CuPy
    "paddle": "with_paddle_api",
    "torch": "with_torch",
    "jax": "with_jax",
}
CONTENDERS = ["dy2st", "jax", "torch-eager", "torch-compile"]


def measure(name: str, contender: str, seconds: float) -> dict[str, Any]:
    """Time one contender in this process. Each sample is one pass over the batches."""
    import models

    kind, _, split = name.partition("-")
    framework = contender.partition("-")[0]
    if name in EXAMPLES:
        step = getattr(importlib.import_module(f"examples_on_{framework}"), name)()
    else:
        adapter = importlib.import_module(ADAPTERS[framework])
        step = adapter.build(contender, models.workload(kind), split)
    start = time.perf_counter()
    results = [step(i) for i in range(models.BATCHES + 1)]
    warm_up = time.perf_counter() - start
    samples: list[float] = []
    # Ranks must agree on the number of steps, so a split run does not stop by the clock.
    while len(samples) < 3 or (not split and sum(samples) < seconds and len(samples) < 200):
        start = time.perf_counter()
        for i in range(models.BATCHES):
            step(i)
        samples.append(time.perf_counter() - start)
    return {
        "ms": 1e3 * statistics.median(samples) / models.BATCHES,
        "warm_up": warm_up - statistics.median(samples) * len(results) / models.BATCHES,
        "mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
        "results": results,
    }


def launch(name: str, contender: str, seconds: float, caches: str) -> dict[str, Any]:
    """Time one contender in a new process, on the Python that PYTHON_<FRAMEWORK> names."""
    framework = contender.partition("-")[0]
    python = os.environ.get(f"PYTHON_{framework.upper()}", sys.executable)
    with tempfile.TemporaryDirectory() as scratch:
        env = dict(os.environ, BENCH_SCRATCH=scratch)
        env.update(TORCHINDUCTOR_CACHE_DIR=f"{caches}/torch", DY2ST_CACHE_DIR=f"{caches}/dy2st")
        for variable in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
            env.pop(variable, None)
        command = [python, __file__, name, "--seconds", str(seconds), "--measure", contender]
        if "-" in name and framework != "jax":
            launcher = shutil.which("mpiexec", path=Path(python).parent) or "mpiexec"
            command = [launcher, "-n", "2", *command]
            if framework == "torch":
                env["OMP_NUM_THREADS"] = str(max(1, os.cpu_count() // 2))
        done = subprocess.run(["timeout", "900", *command], env=env, capture_output=True, text=True)
        if done.returncode:
            return {"error": " ".join(done.stderr.split())[-200:] or f"exit {done.returncode}"}
        return json.loads(next(Path(scratch).glob("*.json")).read_text())


def download_distilgpt2() -> None:
    """Fetch the model (350 MB) once, and tell the contenders where it is."""
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "model.safetensors"):
        os.environ["BENCH_GPT2"] = os.path.dirname(hf_hub_download("distilbert/distilgpt2", name))


def compare(name: str, options: argparse.Namespace) -> float:
    """Print one workload's table. Returns dy2st's speed over the fastest peer's; 0 if any fails."""
    entered = [
        c for c in options.contenders if name not in EXAMPLES or c in ("dy2st", "torch-eager")
    ]
    if name == "distilgpt2":
        download_distilgpt2()
    runs: dict[str, list[dict[str, Any]]] = {contender: [] for contender in entered}
    with tempfile.TemporaryDirectory() as caches:  # the first round compiles from nothing
        for _ in range(options.rounds):
            for contender, reports in runs.items():
                if not any("error" in report for report in reports):
                    reports.append(launch(name, contender, options.seconds, caches))
    working = {c: reports for c, reports in runs.items() if "error" not in reports[-1]}
    peers = [c for c in working if not c.startswith("dy2st")]
    print(f"\n{name:16}{'ms/step':>10}{'compile s':>11}{'peak MB':>9}")
    speeds = {}
    for contender, reports in runs.items():
        if contender not in working:
            print(f"  {contender:14} fails: {reports[-1]['error']}")
            continue
        reference = working[peers[0] if peers else contender][0]["results"]
        pairs = zip(reports[0]["results"], reference, strict=True)
        agrees = all(abs(a - b) <= 1e-4 * abs(b) for a, b in pairs)
        ms = min(report["ms"] for report in reports)
        if agrees:
            speeds[contender] = 1 / ms
        remark = "" if agrees else f"  DIFFERS: {reports[0]['results']} against {reference}"
        compile_s, mb = max(reports[0]["warm_up"], 0), reports[-1]["mb"]
        print(f"  {contender:14}{ms:10.3f}{compile_s:11.1f}{mb:9.0f}{remark}", flush=True)
    if not peers or len(speeds) < len(runs):
        return 0
    return speeds.get("dy2st", speeds.get("dy2st-gpu", 0)) / max(speeds[peer] for peer in peers)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS + EXAMPLES)
    parser.add_argument(
        "--contenders",
        nargs="+",
        default=CONTENDERS,
        help="also dy2st-eager, dy2st-gpu, cupy-eager, paddle-eager, paddle-ast and paddle-sot",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=1.5, help="timed work in each round")
    parser.add_argument("--at-least", type=float, default=0, help="fail below this speed ratio")
    parser.add_argument("--odd", action="store_true", help="use sizes that fill no vector or tile")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.workloads) - {*WORKLOADS, *EXAMPLES}:
        parser.error(f"there is no workload named {min(unknown)}")
    if options.odd:
        os.environ["BENCH_ODD"] = "1"
    if options.measure:
        report = measure(options.workloads[0], options.measure, options.seconds)
        Path(os.environ["BENCH_SCRATCH"], f"{os.getpid()}.json").write_text(json.dumps(report))
        return 0
    ratios = {name: compare(name, options) for name in options.workloads}
    listing = ", ".join(f"{name} {ratio:.2f}x" for name, ratio in ratios.items())
    print(f"\ndy2st against the fastest peer: {listing}")
    return 0 if min(ratios.values()) >= options.at_least else 1


if __name__ == "__main__":
    sys.exit(main())
