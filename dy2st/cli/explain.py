"""`dy2st explain`."""

from __future__ import annotations

import argparse
import functools
import gc
import json
import os
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from dy2st.cli.errors import CommandError
from dy2st.cli.run import run_script
from dy2st_core.ir import REGISTRY, Primitive, TensorType, result_types
from dy2st_core.ir.location import is_user_frame, user_location
from dy2st_core.ops import collectives
from dy2st_core.runtime import mpi

if TYPE_CHECKING:
    from dy2st.jit import StaticFunction
    from dy2st.tools.explain.display import DisplayedReport

SUMMARY = "run a script up to its first compiled call, and report on that call"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from dy2st.tools.explain import STAGES

    add = parser.add_argument
    add("--ranks", type=_positive, default=1, metavar="N", help="plan as rank 0 of N, with no MPI")
    add("--gpu", action="store_true", help="count the plan for a GPU, with no CuPy")
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--stage", choices=STAGES, metavar="NAME", help=f"print one of {', '.join(STAGES)}"
    )
    output.add_argument("--json", action="store_true", help="print the figures as JSON")
    add("--html", type=Path, metavar="FILE", help="also write a self-contained page")
    add("script", type=Path, metavar="SCRIPT", help="a Python file; its output goes to stderr")
    rest = add("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="passed to the script")
    rest.required = False


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def run(options: argparse.Namespace) -> None:
    script, page = options.script, options.html
    if not script.is_file():
        raise CommandError(f"{script} is not a file")
    if page is not None:
        page = page.absolute()  # the script may change folder
        if page.exists() and page.samefile(script):
            raise CommandError(f"{options.html} is the script; choose another name for the page")
        if not page.parent.is_dir():
            raise CommandError(f"cannot write {options.html}: its folder does not exist")
    # For good, and at the descriptor: the script's children and exit handlers may print too.
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="utf-8", errors="backslashreplace") as output:
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        with mpi.planning(0, options.ranks):
            report = _report_on_script(script, options.arguments)
            if options.gpu:
                report._count_for_gpu()
        if page is not None:
            try:
                page.write_text(report.to_html(), "utf-8", "backslashreplace")
            except OSError as error:
                raise CommandError(f"cannot write {options.html}: {error.strerror}") from None
        if options.json:
            print(json.dumps(report.to_dict()), file=output)
        else:
            print(report.stage(options.stage) if options.stage else report, file=output)


class _Reached(SystemExit):
    """Unwinds the script from its first compiled call, past its `except Exception`."""


def _report_on_script(script: Path, arguments: Sequence[str]) -> DisplayedReport:
    from dy2st.jit.function import Switch

    outcomes: list[DisplayedReport | Exception] = []

    def intercept(function: StaticFunction, args: Sequence[Any], kwargs: Any) -> NoReturn:
        if not outcomes:
            gc.disable()  # nearly all that is made from here on is kept, so looking is wasted
            try:
                outcomes.append(function.explain(*args, **kwargs))
            except Exception as error:
                outcomes.append(error)
        raise _Reached

    Switch.intercept = intercept
    talking = [op for op in REGISTRY.values() if op.is_collective]
    collectives.set_transport(**{op.name: functools.partial(_stand_in, op) for op in talking})
    ending = "ended"
    try:
        run_script(str(script), arguments)
    except SystemExit as exit:
        if isinstance(exit.code, str):
            print(exit.code, file=sys.stderr)
        ending = "failed" if exit.code else "ended"
    except Exception as error:
        _show(error)
        ending = "failed"
    if not outcomes:
        raise CommandError(f"{script} {ending} before it called any compiled (to_static) function")
    if isinstance(outcomes[0], Exception):
        _show(outcomes[0])
        raise CommandError(f"the first compiled call of {script} cannot be staged")
    return outcomes[0]


def _show(error: Exception) -> None:
    """Print a traceback that starts in the user's code."""
    entry = error.__traceback__
    while entry is not None and not is_user_frame(entry.tb_frame):
        entry = entry.tb_next
    traceback.print_exception(type(error), error, entry)


def _stand_in(collective: Primitive, *blocks: Any, **attrs: Any) -> Any:
    """Answer an eager collective with this rank's own data, in the shape of the true answer."""
    if collective is collectives.check_schedule:
        return ()
    _warn_of_made_up_values(str(user_location()))
    given = [TensorType(block.dtype, block.shape) for block in blocks]
    types = result_types(collective, given, attrs)
    shapes = [[1 if size is None else size for size in type.shape] for type in types]
    answers = [np.resize(block, shape) for block, shape in zip(blocks, shapes, strict=True)]
    return answers if collective.multiple else answers[0]


@functools.cache
def _warn_of_made_up_values(where: str) -> None:
    message = f"{where} needs data from other ranks, and gets copies of rank 0's instead"
    print(f"dy2st explain: {message}", file=sys.stderr)
