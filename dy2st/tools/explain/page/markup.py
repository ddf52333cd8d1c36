"""Builds HTML such that text stays text: whatever is not `Markup` is escaped."""

from __future__ import annotations

import html
from collections.abc import Iterable


class Markup(str):
    """HTML that `tag` made."""

    __slots__ = ()


def tag(name: str, *children: str | Iterable[str], **attributes: object) -> Markup:
    """An element. `data_at` stands for `data-at`, `class_` for `class`, and None for nothing."""
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    flat = (part for child in children for part in ([child] if isinstance(child, str) else child))
    content = "".join(part if isinstance(part, Markup) else html.escape(part) for part in flat)
    return Markup(f"<{name}{pairs}>{content}</{name}>")


class Anchors:
    """Names each line of the user's. Elements with the same `data-at` light up together."""

    def __init__(self) -> None:
        self._files: dict[str, int] = {}

    def __call__(self, file: str | None, line: int | None) -> str | None:
        if file is None:
            return None
        return f"{self._files.setdefault(file, len(self._files))}:{line}"
