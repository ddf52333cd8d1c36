"""`dy2st export`."""

from __future__ import annotations

import argparse
from collections.abc import Callable

from dy2st.cli.errors import CommandError
from dy2st_core.ir import StagingError

SUMMARY = "turn what jit.save stored into a model that runs without Python"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", metavar="SAVED", help="the path that was given to jit.save")
    parser.add_argument("--to", required=True, choices=_TARGETS, help="the form to write")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="where to write it")
    parser.add_argument("--method", metavar="NAME", help="export only this saved method")


def run(options: argparse.Namespace) -> None:
    try:
        _TARGETS[options.to](options)
    except (OSError, ValueError, StagingError) as error:
        raise CommandError(str(error)) from None


def _to_onnx(options: argparse.Namespace) -> None:
    from dy2st.onnx._export import export_saved

    try:
        export_saved(options.saved, options.output, options.method or "forward")
    except ModuleNotFoundError as error:
        raise CommandError(str(error)) from None


_TARGETS: dict[str, Callable[[argparse.Namespace], None]] = {"onnx": _to_onnx}
