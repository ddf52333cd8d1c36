"""Random sharded programs against one process: `python job_random_programs.py FIRST COUNT`.

Each seed gives one program and its number of ranks. This starts the jobs, prints how to repeat
each failure, and ends with the counts. It runs the interpreter, and generated code for every
`--native`th seed, since compiling costs more than all the rest.
"""

import argparse
import collections
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RANKS = (2, 3, 2, 4)
SECONDS_A_PROGRAM = 60
SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "DY2ST_TIMEOUT": str(SECONDS_A_PROGRAM),
}


def run_on_this_rank(folder, seeds):
    """Rank 0 writes a line for each seed, so that a job that dies tells where."""
    import random_functions
    import random_trainings

    from dy2st_core.pipeline import Compilation
    from dy2st_core.runtime import mpi

    Compilation.verifies = True
    for seed in seeds:
        family = random_trainings if seed // len(RANKS) % 2 else random_functions
        case = family.draw(seed)
        if mpi.rank() == 0:
            (folder / "current").write_text(family.describe(case))
        outcome, problem = family.judge(case, folder / f"case_{seed}_{mpi.rank()}.py")
        problems = "\n".join(filter(None, mpi.share("a verdict", problem)))
        if mpi.rank() == 0:
            with (folder / "verdicts").open("a") as verdicts:
                report = problems and f"{family.describe(case)}\n{problems}"
                print(json.dumps([seed, "wrong" if problems else outcome, report]), file=verdicts)


def verdicts_of(seeds, ranks, backend):
    """A job that dies is started again after the seed that it died of."""
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    while seeds:
        with tempfile.TemporaryDirectory() as name:
            command = [launcher, "-n", ranks, sys.executable, __file__, "--in", name, *seeds]
            job = subprocess.run(
                list(map(str, command)),
                env=os.environ | SETTINGS | {"DY2ST_BACKEND": backend},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            written = {file.name: file.read_text() for file in Path(name).glob("[cv][ue]*")}
        done = list(map(json.loads, written.get("verdicts", "").splitlines()))
        yield from done
        if job.returncode:
            done.append(None)
            blamed = seeds[min(len(done), len(seeds)) - 1]
            yield blamed, "crashed", f"{written.get('current', '')}\n{job.stderr[-3000:]}"
        seeds = seeds[len(done) :]


def main():
    if sys.argv[1:2] == ["--in"]:
        return run_on_this_rank(Path(sys.argv[2]), map(int, sys.argv[3:]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("--native", type=int, default=25, help="0 for none (default: 25)")
    options = parser.parse_args()
    jobs = collections.defaultdict(list)
    for seed in range(options.first, options.first + options.count):
        native = options.native and seed % options.native == 0
        jobs[RANKS[seed % len(RANKS)], "native" if native else "interpreter"].append(seed)
    counts = collections.Counter()
    for (ranks, backend), seeds in jobs.items():
        for seed, outcome, report in verdicts_of(seeds, ranks, backend):
            counts[outcome] += 1
            if report:
                again = f"{sys.argv[0]} {seed} 1 --native {int(backend == 'native')}"
                print(f"Seed {seed} on {ranks} ranks: {outcome}\n{report}")
                print(f"Repeat it with: python {again}\n", flush=True)
    outcomes = ("right", "refused", "wrong", "crashed")
    print(f"{options.count} sharded programs: " + ", ".join(f"{counts[o]} {o}" for o in outcomes))
    return bool(counts["wrong"] or counts["crashed"])


if __name__ == "__main__":
    sys.exit(main())
