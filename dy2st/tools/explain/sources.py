"""Source text: the user's functions before and after conversion, and C that stands alone."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from types import FunctionType

from dy2st import convert
from dy2st_core.runtime.cpu.compiler import INCLUDE

_OWN_INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)


def listings_of(functions: Iterable[FunctionType]) -> list[convert.Listing]:
    """One for each function that has source, unless it is defined inside another of them."""
    found: dict[tuple[str, int], convert.Listing] = {}
    for function in functions:
        with contextlib.suppress(convert.NoSource):
            listing = convert.listing_of(function)
            found.setdefault((listing.file, listing.first_line), listing)
    return [
        inner
        for inner in found.values()
        if not any(outer is not inner and _holds(outer, inner) for outer in found.values())
    ]


def _holds(outer: convert.Listing, inner: convert.Listing) -> bool:
    return outer.file == inner.file and 0 < inner.first_line - outer.first_line < len(outer.written)


def converted_text(listings: Iterable[convert.Listing]) -> str:
    return "\n\n\n".join(
        f"# {Path(listing.file).name}:{listing.first_line}"
        + "".join(f"\n{text}" for text, _ in listing.converted)
        for listing in listings
    )


def with_headers(source: str, included: set[str]) -> str:
    """C with the text of each of our headers in place of the first line that includes it."""

    def header(match: re.Match[str]) -> str:
        if match[1] in included:
            return ""
        included.add(match[1])
        text = (INCLUDE / match[1]).read_text().replace("#pragma once\n", "")
        return with_headers(text, included)

    return _OWN_INCLUDE.sub(header, source)
