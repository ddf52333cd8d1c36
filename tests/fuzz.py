"""Runs random programs on new seeds: compiled against eager, and sharded against one process.

Each failure is printed with the command that repeats it. The exit status is 1 if there was one.
"""

import argparse
import multiprocessing
import os
import secrets
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE / "jit"))

# Building takes several times as long as staging. The period is odd, since a seed's parity counts.
NATIVE_EVERY = 49
SEEDS_A_PROCESS = 250


def failure(seed):
    from test_random_programs import check

    os.environ["DY2ST_BACKEND"] = "interpreter" if seed % NATIVE_EVERY else "native"
    try:
        check(seed)
    except Exception:
        return traceback.format_exc()
    return None


def failures(seeds):
    return [(seed, found) for seed in seeds if (found := failure(seed))]


def run_programs(seeds):
    from random_programs import program_for

    parts = [
        seeds[start : start + SEEDS_A_PROCESS] for start in range(0, len(seeds), SEEDS_A_PROCESS)
    ]
    failed, context = 0, multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(mp_context=context, max_tasks_per_child=1) as pool:
        for found in pool.map(failures, parts):
            for seed, report in found:
                repeat = f'make fuzz ARGS="--seed {seed} --programs 1 --sharded 0"'
                print(program_for(seed), report, f"To repeat it: {repeat}", sep="\n", flush=True)
            failed += len(found)
    native = sum(seed % NATIVE_EVERY == 0 for seed in seeds)
    print(f"{len(seeds)} programs, {native} of them on generated code: {failed} failed", flush=True)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**9), help="the first")
    parser.add_argument("--programs", type=int, default=1000, help="how many, in one process")
    parser.add_argument("--sharded", type=int, default=100, help="how many, on 2 to 4 ranks")
    options = parser.parse_args()
    print(f"Seeds start at {options.seed}", flush=True)
    with tempfile.TemporaryDirectory(prefix="dy2st-kernels-") as cache:
        os.environ["DY2ST_CACHE_DIR"] = cache
        failed = run_programs(range(options.seed, options.seed + options.programs))
        if options.sharded:
            job = [sys.executable, HERE / "sharding" / "job_random_programs.py"]
            failed += abs(
                subprocess.run([*job, str(options.seed), str(options.sharded)]).returncode
            )
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
