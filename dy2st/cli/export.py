"""`dy2st export`."""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections.abc import Callable

from numpy.lib.format import open_memmap

from dy2st.cli.errors import CommandError
from dy2st_core.ir import StagingError

SUMMARY = "turn what jit.save stored into a model that runs without Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", metavar="SAVED", help="the path that was given to jit.save")
    parser.add_argument("--to", required=True, choices=_TARGETS, help="the form to write")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="where to write it")
    parser.add_argument("--method", metavar="NAME", help="export only this saved method")
    c = parser.add_argument_group("with --to c")
    c.add_argument("--name", default="model", help="starts the names of its files and functions")
    c.add_argument(
        "--example", nargs="+", metavar="INPUT.npy", help="tune for the shapes of these inputs"
    )
    c.add_argument(
        "--threads", nargs="+", type=int, metavar="N", help="the counts that a build may choose"
    )
    c.add_argument("--no-print", action="store_true", help="leave out what the model prints")


def run(options: argparse.Namespace) -> None:
    # The shell completes a path to one of the two files.
    if not os.path.exists(f"{options.saved}.json"):
        options.saved = options.saved.removesuffix(".json").removesuffix(".safetensors")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: print(f"warning: {text}", file=sys.stderr)
            _TARGETS[options.to](options)
    except (OSError, ValueError, StagingError) as error:
        raise CommandError(str(error)) from None


def _to_c(options: argparse.Namespace) -> None:
    from dy2st import standalone

    standalone.export(
        options.saved,
        options.output,
        name=options.name,
        method=options.method,
        example=options.example and [*map(_array_in, options.example)],
        threads=options.threads,
        prints=not options.no_print,
    )


def _array_in(path: str) -> object:
    try:
        return open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot read {path} as a .npy file: {error}") from None


def _to_onnx(options: argparse.Namespace) -> None:
    from dy2st.onnx._export import export_saved

    try:
        export_saved(options.saved, options.output, options.method)
    except ModuleNotFoundError as error:
        raise CommandError(str(error)) from None


_TARGETS: dict[str, Callable[[argparse.Namespace], None]] = {"c": _to_c, "onnx": _to_onnx}
