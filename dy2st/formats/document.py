"""A JSON file that names its format and version, and holds a checksum of the rest."""

from __future__ import annotations

import contextlib
import json
import zlib
from pathlib import Path
from typing import Any

from dy2st.formats.archive import FormatError, check_version
from dy2st.formats.atomic import replacing


def write_document(path: Path, format: str, version: int, contents: dict[str, Any]) -> None:
    """Replace the file at `path`, atomically."""
    document = {"format": format, "version": version, "checksum": checksum(contents)} | contents
    # It names the files beside it. Through a link, it would spoil the set in another folder.
    with replacing(path, through_link=False) as scratch:
        scratch.write_text(json.dumps(document, separators=(",", ":")), "ascii")


def check_replaceable(path: Path, format: str, what: str) -> None:
    """Raise if `path` holds something else than such a document, whole or damaged.

    The user named only its folder or its prefix, and may not know that a save writes there.
    """
    text = path.read_bytes() if path.exists() else b""
    opening = f'{{"format":"{format}"'.encode()
    if opening.startswith(text[: len(opening)]):
        return
    with contextlib.suppress(ValueError, RecursionError, AttributeError):
        if json.loads(text).get("format") == format:
            return
    raise FileExistsError(
        f"Cannot save {what} there: it would replace {path}, which is not part of one. "
        "Choose another path, or move that file."
    )


def read_document(path: Path, format: str, newest: int, foreign: str) -> dict[str, Any]:
    """The contents, checked. `foreign` is the cause to give for a file of another format."""
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise FormatError("it is truncated or damaged: it is not JSON") from None
    if not isinstance(document, dict) or document.pop("format", None) != format:
        raise FormatError(foreign)
    check_version(document.pop("version", None), newest)
    if document.pop("checksum", None) != checksum(document):
        raise FormatError("it was altered: its checksum does not match")
    return document


def checksum(contents: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(contents, sort_keys=True, separators=(",", ":")).encode())
