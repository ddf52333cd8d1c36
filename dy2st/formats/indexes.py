"""The `index.json` with which a published model says which of its files holds each weight."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from dy2st.formats.tensor_file import FormatError


def is_json_object(start: bytes) -> bool:
    """Whether a file's first bytes are those of one, in any of JSON's encodings."""
    return start.decode(json.detect_encoding(start), "ignore").lstrip().startswith("{")


def read_indexed(text: bytes, folder: Path | None, load: Callable[[Path], Any]) -> dict[str, Any]:
    """The entries that the index `text` lists, in its order. `load` reads one file of `folder`."""
    places = _weight_map(text)
    if folder is None:
        raise FormatError("it is an index of other files, which only its path can lead to")
    files = list(dict.fromkeys(places.values()))
    if missing := [file for file in files if not (folder / file).is_file()]:
        raise FileNotFoundError(
            f"Cannot load {folder / missing[0]}: the index lists it, but there is no such file. "
            f"{len(missing)} of its {len(files)} files are missing."
        )
    found = {}
    for file in files:
        shard = load(folder / file)
        for name in (name for name, place in places.items() if place == file):
            if not isinstance(shard, Mapping) or name not in shard:
                raise FormatError(f"it says that {name!r} is in {file}, which has no such entry")
            found[name] = shard[name]
    return {name: found[name] for name in places}


def _weight_map(text: bytes) -> dict[str, str]:
    try:
        places = json.loads(text, object_pairs_hook=_without_repeats).get("weight_map")
    except FormatError:
        raise
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is truncated or damaged: it is not JSON ({error})") from None
    if not isinstance(places, dict) or not places:
        raise FormatError('it is JSON, but has no "weight_map" with the file of each weight')
    for name, file in places.items():
        # Links are followed, since a hub's cache is made of them.
        path = PurePosixPath(file if isinstance(file, str) else "/")
        if path.is_absolute() or ".." in path.parts:
            raise FormatError(f"it puts {name!r} in {file!r}, which is not a file of its folder")
    return places


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value and isinstance(value, str):
            raise FormatError(f"it gives {key!r} twice, as {found[key]!r} and as {value!r}")
    return found
