"""A function's text before and after conversion, with the lines that belong together."""

from __future__ import annotations

from typing import NamedTuple


class Listing(NamedTuple):
    """`converted` pairs each of its lines with the number of the written one that it came from."""

    file: str
    first_line: int
    written: list[str]
    converted: list[tuple[str, int]]
