"""`dy2st run`."""

from __future__ import annotations

import argparse
import os
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path

from dy2st import compat
from dy2st.cli.errors import CommandError

SUMMARY = "run a script that was written for Paddle, with `import paddle` giving dy2st"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`")
    add("script", metavar="SCRIPT", help="a Python file")
    rest = add("arguments", nargs=argparse.REMAINDER, metavar="ARGS", help="passed to the script")
    rest.required = False


def run(options: argparse.Namespace) -> None:
    if not options.is_module and not os.path.isfile(options.script):
        raise CommandError(f"{options.script} is not a file")
    run_script(options.script, options.arguments, options.is_module)


def run_script(script: str, arguments: Sequence[str], is_module: bool = False) -> None:
    """Run it as Python would, with dy2st for Paddle there and in each Python that it starts."""
    compat.install()
    paths = [compat.SEARCH_PATH, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    sys.argv = [script, *arguments]
    sys.path.insert(0, os.getcwd() if is_module else str(Path(script).resolve().parent))
    if is_module:
        runpy.run_module(script, run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(os.path.abspath(script), run_name="__main__")
