#!/usr/bin/env python3
"""Runs conformance cases eagerly and through to_static, against the values recorded beside them."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NoReturn

from comparison import difference

MODES = ("eager", "static")
PASSING = ("ok", "refused")

Run = tuple[Any, str]  # a case and a mode


def load(path: Path) -> list[Any]:
    import harness

    harness.CASES.clear()
    spec = importlib.util.spec_from_file_location(f"cases_{path.parent.name}_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return list(harness.CASES)


def answers(path: Path) -> dict[str, Any]:
    """What was recorded for each case of a file."""
    return json.loads(path.with_suffix(".json").read_text())


def attempt(case: Any, mode: str, path: Path) -> dict[str, Any]:
    """Run one case in this process."""
    from harness import fw, snapshot

    compiled = []

    def compile(target: Any, **options: Any) -> Any:
        if mode == "eager":
            return target
        if fw.__name__ == "paddle":  # its AST mode would apply @case a second time
            from paddle.jit.dy2static.transformers.decorator_transformer import IGNORE_NAMES

            IGNORE_NAMES.append("case")
            options["backend"] = None
        else:  # a right answer from an eager rerun would hide a fault in the compiled code
            warnings.simplefilter("error", fw.jit.FallbackWarning)
        compiled.append(fw.jit.to_static(target, full_graph=True, **options))
        return compiled[-1]

    try:
        if device := os.environ.get("DEVICE"):  # only here, since CUDA does not survive a fork
            fw.set_device(device)
        value = snapshot(case.body(compile))
        counts = [getattr(c, "forward", c).get_traced_count() for c in compiled]
        return {"value": value, "traces": max(counts, default=0)}
    except Exception as error:
        if os.environ.get("VERBOSE"):
            traceback.print_exc()
        message = " ".join(str(error).split())
        located = path.name in message
        return {"error": f"{type(error).__name__}: {message[:160]}", "located": located}


def in_children(
    runs: list[Run], path: Path, seconds: int, jobs: int = 1
) -> dict[Run, list[dict[str, Any]]]:
    """Run each case in a fork, `jobs` at a time, so that a crash or a hang costs that one alone."""
    seen, waiting, running = {}, runs[::-1], {}
    while waiting or running:
        while waiting and len(running) < jobs:
            run, report = waiting.pop(), tempfile.TemporaryFile("w+")
            if (pid := os.fork()) == 0:
                child_job(run, path, seconds, report)
            running[pid] = run, report
        pid, status = os.wait()
        run, report = running.pop(pid)
        with report:
            report.seek(0)
            seen[run] = [{"crash": f"wait status {status}"} if status else json.load(report)]
    return seen


def child_job(run: Run, path: Path, seconds: int, report: IO[str]) -> NoReturn:
    try:
        signal.alarm(seconds)
        if not os.environ.get("VERBOSE"):
            quiet = os.open(os.devnull, os.O_WRONLY)
            os.dup2(quiet, 1)
            os.dup2(quiet, 2)
        json.dump(attempt(*run, path), report, default=repr)
        report.flush()
        os._exit(0)
    finally:
        os._exit(1)


def on_ranks(runs: list[Run], path: Path, seconds: int) -> dict[Run, list[dict[str, Any]]]:
    """Run cases that need the same number of ranks, and return what each rank saw of each.

    They share one launch. A failure ends it, and the cases after that one get a new launch.
    """
    launcher = shutil.which("mpiexec", path=Path(sys.executable).parent) or "mpiexec"
    seen: dict[Run, list[dict[str, Any]]] = {}
    while pending := [run for run in runs if run not in seen]:
        ranks = pending[0][0].ranks
        labels = [f"{case.name}.{mode}" for case, mode in pending]
        with tempfile.TemporaryDirectory() as folder:
            command = [launcher, "-n", str(ranks), sys.executable, __file__, str(path)]
            command += ["--seconds", str(seconds), "--rank-job", folder, *labels]
            quiet = not os.environ.get("VERBOSE")
            done = subprocess.run(
                command, stdin=subprocess.DEVNULL, capture_output=quiet, text=True
            )
            for run, label in zip(pending, labels, strict=True):
                files = sorted(Path(folder).glob(f"{label}.*.json"))
                seen[run] = reports = [json.loads(file.read_text()) for file in files]
                finished = Path(folder, label).exists() and len(reports) == ranks
                if not finished or (done.returncode and run is pending[-1]):
                    tail = " ".join((done.stderr or "").split())[-160:]
                    failed = [report for report in reports if ends_job(run[0], report)]
                    seen[run] = failed or [{"crash": f"exit {done.returncode}: {tail}"}]
                    break
    return seen


def rank_job(path: Path, seconds: int, folder: str, *labels: str) -> None:
    from mpi4py import MPI

    world = MPI.COMM_WORLD.Dup()
    for label in labels:
        signal.alarm(seconds)
        name, mode = label.split(".")
        case = next(case for case in load(path) if case.name == name)  # with fresh globals
        report = attempt(case, mode, path)
        draft = Path(folder, f"{label}.{world.rank}.draft")
        draft.write_text(json.dumps(report, default=repr))
        draft.rename(draft.with_suffix(".json"))  # another rank may abort the job at any moment
        if ends_job(case, report):
            MPI.COMM_WORLD.Abort(1)
        world.Barrier()
        Path(folder, label).touch()


def ends_job(case: Any, report: dict[str, Any]) -> bool:
    return "error" in report and not (case.refused and report["located"])


def verdict(case: Any, mode: str, report: dict[str, Any], want: Any) -> tuple[str, str]:
    if "crash" in report:
        return "crash", report["crash"]
    if "error" in report:
        refused = mode == "static" and case.refused and report["located"]
        return "refused" if refused else "error", report["error"]
    if problem := difference(report["value"], want, tolerance=case.tolerance):
        return "WRONG", problem
    if mode == "static" and case.refused:
        return "gained", "the answer is right: remove `refused=True`, so that it stays so"
    if mode == "static" and case.traces is not None and not 1 <= report["traces"] <= case.traces:
        return "traces", f"{report['traces']} traces, expected 1 to {case.traces}"
    return "ok", ""


def record(path: Path, seconds: int) -> None:
    lines = []
    for (case, _), [report] in in_children(
        [(c, "eager") for c in load(path)], path, seconds
    ).items():
        if "value" not in report:
            sys.exit(f"{path.name}::{case.name} cannot be recorded: {report}")
        answer = json.dumps(report["value"], separators=(",", ":"))
        lines.append(f"{json.dumps(case.name)}: {answer}")
    path.with_suffix(".json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


def check(path: Path, options: argparse.Namespace) -> Iterator[tuple[str, str, str]]:
    """The name, the outcome and a detail for each chosen case of a file."""
    expected = answers(path)
    chosen = [name for name in expected if options.k in name and name in (options.only or expected)]
    try:
        cases = [case for case in load(path) if case.name in chosen]
    except Exception as error:
        yield from ((name, "error", f"the file does not import: {error!r}") for name in chosen)
        return
    modes = [mode for mode in MODES if options.mode in (None, mode)]
    runs = [(case, mode) for case in cases for mode in modes if case.static or mode == "eager"]
    alone = [run for run in runs if run[0].ranks == 1]
    seen = in_children(alone, path, options.seconds, options.jobs)
    for ranks in sorted({case.ranks for case in cases} - {1}):
        seen |= on_ranks([run for run in runs if run[0].ranks == ranks], path, options.seconds)
    for case, its_runs in itertools.groupby(runs, key=lambda run: run[0]):
        for _, mode in its_runs:
            reports = seen[case, mode]
            verdicts = [verdict(case, mode, report, expected[case.name]) for report in reports]
            outcome, detail = max(verdicts, key=lambda pair: pair[0] not in PASSING)
            if outcome not in PASSING:
                break
        yield case.name, outcome, f"[{mode}] {detail}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="+", type=Path, help="case files, or folders of them")
    parser.add_argument("-k", default="", help="run only the cases whose name holds this text")
    parser.add_argument("--only", nargs="+", metavar="NAME", help="run only these cases")
    parser.add_argument("--report", type=Path, help="write each case's outcome to this JSON file")
    parser.add_argument("--framework", default=os.environ.get("FRAMEWORK", "dy2st"))
    parser.add_argument("--device", default=os.environ.get("DEVICE", ""), help="such as gpu")
    parser.add_argument("--mode", choices=MODES, help="run one mode rather than both")
    parser.add_argument("--seconds", type=int, default=90, help="time limit for one case")
    parser.add_argument("--jobs", type=int, default=1, help="one-rank cases to run at a time")
    parser.add_argument("--record", action="store_true", help="rewrite the expected values")
    parser.add_argument("--rank-job", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    os.environ.update(FRAMEWORK=options.framework, DEVICE=options.device)
    paths = [f for p in options.paths for f in (sorted(p.glob("*.py")) if p.is_dir() else [p])]
    paths = [path.resolve() for path in paths]
    if options.rank_job:
        rank_job(paths[0], options.seconds, *options.rank_job)
        return 0
    if options.record:
        os.environ["RECORDING"] = "1"
        for path in paths:
            record(path, options.seconds)
        return 0
    outcomes = {}
    for path in paths:
        for name, outcome, detail in check(path, options):
            label = f"{path.parent.name}/{path.name}::{name}"
            outcomes[label] = outcome, detail
            if outcome not in PASSING:
                print(f"{outcome:7} {label} {detail}", flush=True)
    if options.report:
        options.report.write_text(json.dumps(outcomes))
    tally = Counter(outcome for outcome, _ in outcomes.values())
    passed = sum(tally[outcome] for outcome in PASSING)
    print(f"{passed} of {tally.total()} cases pass: {dict(sorted(tally.items()))}")
    return 0 if passed and passed == tally.total() else 1


if __name__ == "__main__":
    sys.exit(main())
