"""`dy2st convert`."""

from __future__ import annotations

import argparse
import codecs
import sys
from importlib.util import decode_source
from pathlib import Path

from dy2st.cli.errors import CommandError
from dy2st.convert import NoSource, convert_source

SUMMARY = "print a file's code as to_static transforms it, without running it"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a Python source file")
    parser.add_argument(
        "--function", metavar="NAME", help="only this definition, such as step or Model.forward"
    )
    parser.add_argument(
        "--full", action="store_true", help="show all instrumentation, not just control flow"
    )
    parser.add_argument("-o", "--output", type=Path, metavar="OUT", help="write to this file")


def run(options: argparse.Namespace) -> None:
    file, output = options.file, options.output
    text = _read(file)
    if output is not None and output.exists() and output.samefile(file):
        raise CommandError(f"{output} is the input file; choose another name for the output")
    try:
        converted = convert_source(text, str(file), options.function, full=options.full).encode()
    except SyntaxError as error:
        where = f"{file}:{error.lineno}" if error.lineno else file
        raise CommandError(f"{where}: syntax error: {error.msg}") from None
    except (LookupError, NoSource, ValueError) as error:
        raise CommandError(f"{file}: {error}") from None
    except RecursionError:
        raise CommandError(f"{file}: the code is nested too deeply to convert") from None
    # As bytes, because source with no coding line is UTF-8 whatever the terminal uses.
    if output is None:
        sys.stdout.buffer.write(converted)
        sys.stdout.buffer.flush()
        return
    try:
        output.write_bytes(converted)
    except OSError as error:
        raise CommandError(f"cannot write {output}: {error.strerror}") from None


def _read(file: Path) -> str:
    try:
        data = file.read_bytes()
    except OSError as error:
        raise CommandError(f"cannot read {file}: {error.strerror}") from None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise CommandError(f"{file} is UTF-16, which Python cannot run; save it as UTF-8")
    try:
        return decode_source(data)
    except (SyntaxError, UnicodeDecodeError, LookupError) as error:
        advice = "save it as UTF-8, or name its encoding in a `# coding:` line"
        raise CommandError(f"cannot decode {file} ({error}); {advice}") from None
