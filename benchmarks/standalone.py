"""Times the exported C program beside the compiled Python call, and compares both with eager.

    python benchmarks/standalone.py [WORKLOAD...]

Each workload is exported for this machine's thread count, built, and run on each of its batches.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import everyday
import models
import numpy as np
from with_paddle_api import eager_step

import dy2st
from dy2st_core.runtime import settings

WORKLOADS = "nms", "beam", "resnet-infer", "mlp"


def python_time(call, batch, repeat):
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        call(*batch)
        times.append(time.perf_counter() - start)
    return statistics.median_high(times)


def c_time(folder, trains, batch, repeat):
    paths = [folder / f"input{index}.npy" for index in range(len(batch))]
    for path, tensor in zip(paths, batch, strict=True):
        np.save(path, tensor.numpy())
    command = [folder / "run", *paths, "-o", folder / "out", "--repeat", str(repeat)]
    # Both sides take the same steps, since overfitting makes tiny numbers, which are slow.
    command += ["--save-weights", folder / "weights.safetensors"] * trains
    done = subprocess.run(command, check=True, stderr=subprocess.PIPE, text=True)
    return float(re.search(r"median (\S+) ms", done.stderr)[1]) / 1e3


def compare(name, folder, options):
    work = everyday.WORKLOADS[name]() if name in everyday.WORKLOADS else models.workload(name)
    step, specs, batches = eager_step(dy2st, work)
    dy2st.standalone.export(step, folder, specs, threads=[settings.thread_count()])
    subprocess.run(["make", "-s", "-j", "-C", folder], check=True)
    in_c = partial(c_time, folder, bool(work.optimizer))
    for batch in batches:
        in_c(batch, 1)
        found, expected = np.load(folder / "out" / "0.npy"), step(*batch).numpy()
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4 * abs(expected).max())
    timers = partial(python_time, dy2st.to_static(step, input_spec=specs)), in_c
    once = max(timer(batch, 3) for timer in timers for batch in batches)
    repeat = max(3, round(options.seconds / len(batches) / once))
    rounds = [
        [statistics.mean(timer(batch, repeat) for batch in batches) for timer in timers]
        for _ in range(options.rounds)
    ]
    python, c = np.median(rounds, axis=0)
    print(f"| {name} | {python * 1e3:.3f} | {c * 1e3:.3f} | {c / python:.2f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.6, help="for each side in a round")
    options = parser.parse_args()
    print("| Workload | Python, ms | C, ms | C ÷ Python |\n|---|---|---|---|")
    for name in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            compare(name, Path(folder), options)


if __name__ == "__main__":
    main()
