"""Writes an exported folder. It replaces what an earlier export wrote, and nothing else."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from dy2st.formats.atomic import make_folders, replacing
from dy2st.standalone._weights import WeightsFile

_WEIGHTS, _LISTING = "weights.safetensors", "src/exported.txt"
_OWN_PATH = re.compile(r"(src/)?\w+(\.\w+)?", re.ASCII)
# With `_create` or `_run`, these would be functions of the runtime or of the C library.
_TAKEN = "dy", "dy2st", "pthread", "thrd", "timer", "tss"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII) or name in _TAKEN:
        raise ValueError(
            f"{name!r} cannot name a model's C functions. Give a letter, and then letters, digits "
            f"or underscores; but none of {', '.join(_TAKEN)}."
        )


def write_folder(
    path: str | os.PathLike[str], files: Mapping[str, str], weights: WeightsFile
) -> None:
    folder, paths = Path(path), {*files, _WEIGHTS}
    for each in (folder, folder / "src"):
        if each.exists() and not each.is_dir():
            raise NotADirectoryError(f"Cannot export to {folder}: {each} is not a folder.")
    listing = folder / _LISTING
    listed = listing.read_text("ascii", "replace").split() if listing.exists() else []
    earlier = set(filter(_OWN_PATH.fullmatch, listed))
    for name in sorted(paths - earlier):
        if os.path.lexists(folder / name):
            raise FileExistsError(
                f"Cannot export to {folder}: it would replace {folder / name}, which no export "
                "wrote. Choose another folder, or move that file."
            )
    if (file := folder / _WEIGHTS).exists() and f"crc32:{weights.crc_in(file)}" not in listed:
        raise FileExistsError(
            f"Cannot export to {folder}: {file} has changed since the last export, as by "
            "training. Choose another folder, or move that file."
        )
    make_folders(listing.parent)
    # First the list, so that an export that is cut short can be done again; then the weights, which
    # are the likeliest to fill the disk; and last the Makefile, so that only the whole is built.
    entries = {*paths, f"crc32:{weights.crc}"}
    _write_lines(listing, entries | {*listed})
    weights.write(file)
    for name in sorted(earlier - {_WEIGHTS}):
        (folder / name).unlink(missing_ok=True)
    for name in sorted(files, key=lambda name: name == "Makefile"):
        (folder / name).write_text(files[name], "utf-8")
    _write_lines(listing, entries)


def _write_lines(path: Path, lines: set[str]) -> None:
    with replacing(path) as scratch:
        scratch.write_text("".join(f"{line}\n" for line in sorted(lines)), "utf-8")
