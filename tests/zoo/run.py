"""Runs models of Paddle's zoos, unchanged, on Paddle and on dy2st. See README.md."""

import argparse
import fnmatch
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import cases

STAGES = ("paddle", "eager", "interpreter", "native", "time-paddle", "time")


def report_of(folder, stage, zoo, name):
    return folder / "results" / zoo / f"{name}.{stage}.json"


def result(*where):
    """What a stage last said of a model, or None."""
    report = report_of(*where)
    return json.loads(report.read_text()) if report.exists() else None


def passed(*where):
    return "error" not in (result(*where) or {"error": "not run"})


def run_stage(folder, stage, zoo, names):
    """In one process; and if a model kills that, the rest in another."""
    (folder / "results" / zoo).mkdir(parents=True, exist_ok=True)
    for name in names:
        report_of(folder, stage, zoo, name).unlink(missing_ok=True)
    home = folder / "home"  # Zoos make folders in the user's.
    home.mkdir(exist_ok=True)
    settings = {"DY2ST_CACHE_DIR": str(folder / "kernels"), **os.environ, "HOME": str(home)}
    settings["DY2ST_BACKEND"] = "interpreter" if stage == "interpreter" else "native"
    worker = [sys.executable, Path(__file__).resolve().with_name("worker.py"), folder, stage, zoo]
    log = folder / "results" / f"{zoo}.{stage}.log"
    while names:
        with log.open("w") as output:
            subprocess.run([*worker, *names], stderr=output, env=settings, cwd=home, check=False)
        left = [name for name in names if result(folder, stage, zoo, name) is None]
        if left == names:
            print(f"{zoo} does not import:", *log.read_text().splitlines()[-8:], sep="\n")
            return
        names = left


def summarize(folder, chosen, verbose):
    print(f"\n{'':14}{'models':>8}" + "".join(f"{stage:>13}" for stage in STAGES[:4]))
    everything = [(zoo, name) for zoo, names in chosen.items() for name in names]
    for title in [*chosen, "all"]:
        models = [model for model in everything if title in ("all", model[0])]
        counts = [sum(passed(folder, stage, *model) for model in models) for stage in STAGES[:4]]
        print(f"{title:14}{len(models):8}" + "".join(f"{count:13}" for count in counts))
    failures = 0
    for model in everything:
        for stage in STAGES:
            if "error" in (found := result(folder, stage, *model) or {}):
                failures += 1
                text = found.get("traceback", found["error"]) if verbose else found["error"][:200]
                print(f"FAILED {stage} {'/'.join(model)}: {text}")
    ratios = [
        result(folder, "time-paddle", *model)["seconds"] / result(folder, "time", *model)["seconds"]
        for model in everything
        if passed(folder, "time-paddle", *model) and passed(folder, "time", *model)
    ]
    if ratios:
        spread = f"from {min(ratios):.2f} to {max(ratios):.2f}, on {len(ratios)} models"
        print(f"A compiled step is {statistics.median(ratios):.2f} times as fast ({spread}).")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], help="such as clas, or 'seg/*UNet*'")
    add("--stages", default="eager,interpreter,native", help=f"of {', '.join(STAGES)}; or none")
    add("--speed", action="store_true", help="time a compiled step against Paddle's eager one")
    add("--resume", action="store_true", help="skip what passed when it was last run")
    add("--folder", type=Path, default=os.environ.get("ZOO", ".zoo"), help="for the results")
    add("-v", dest="verbose", action="store_true", help="print tracebacks")
    options = parser.parse_args()
    folder = options.folder.resolve()
    stages = STAGES[4:] if options.speed else options.stages.replace("none", "").split(",")
    if unknown := set(stages) - {"", *STAGES}:
        parser.error(f"there is no stage {unknown.pop()}")
    patterns = [text if "/" in text else f"{text}/*" for text in options.patterns]
    chosen = {}
    for zoo in cases.ZOOS:
        for name in cases.zoo(zoo).MODELS:
            if any(fnmatch.fnmatchcase(f"{zoo}/{name}", pattern) for pattern in patterns):
                chosen.setdefault(zoo, []).append(name)
    if not chosen:
        parser.error("no model matches")
    for zoo, names in chosen.items() if any(stages) else ():
        # Paddle's answers are kept until they are asked for again.
        anew = "paddle" in stages and not options.resume
        new = [name for name in names if anew or not passed(folder, "paddle", zoo, name)]
        run_stage(folder, "paddle", zoo, new)
        for stage in filter(stages.__contains__, STAGES[1:]):
            due = [name for name in names if passed(folder, "paddle", zoo, name)]
            if stage in STAGES[3:]:
                due = [name for name in due if cases.zoo(zoo).MODELS[name].native]
            if options.resume:
                due = [name for name in due if not passed(folder, stage, zoo, name)]
            run_stage(folder, stage, zoo, due)
    return int(summarize(folder, chosen, options.verbose) > 0)


if __name__ == "__main__":
    sys.exit(main())
