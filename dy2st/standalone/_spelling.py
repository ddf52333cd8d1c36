"""Python's values as C."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dy2st_core.ir.dtypes import DType

# With no `?`, which may start a trigraph.
_ESCAPED = re.compile(rb'[^ -~]|["\\?]')
_SHORT = {b'"': rb"\"", b"\\": rb"\\", b"\n": rb"\n"}
_BYTES_A_LINE = 96


def string(text: str | bytes) -> str:
    """A literal. This is the only way in which a user's text gets into the C."""
    data = text.encode(errors="backslashreplace") if isinstance(text, str) else text
    lines = (data[at : at + _BYTES_A_LINE] for at in range(0, len(data) or 1, _BYTES_A_LINE))
    return "\n    ".join(f'"{_ESCAPED.sub(_escape, line).decode()}"' for line in lines)


def _escape(found: re.Match[bytes]) -> bytes:
    return _SHORT.get(found[0]) or b"\\%03o" % found[0][0]


def comment(text: str) -> str:
    """What a comment can safely hold of a user's text."""
    return re.sub(r"[^\w .,:()\[\]-]", "_", text, flags=re.ASCII)


def array(type: str, items: Iterable[object]) -> str:
    """A compound literal, or null, since C has no empty array."""
    text = ", ".join(map(str, items))
    return f"({type}[]){{{text}}}" if text else "0"


def dtype_name(dtype: DType) -> str:
    return f"DY2ST_{dtype.name.upper()}"


def renamed(source: str, name: str) -> str:
    """Fixed or generated C with global symbols of its own, so that two models link together."""
    own = {"dy2st_": f"{name}_dy_", "model": name}
    symbols = r"\bdy2st_(?!(?:status|error|dtype|tensor|port|method)\b)"
    files = r"(?<=\blib)model(?=\.)|\bmodel(?=_[a-z]|\.h\b)"
    return re.sub(f"{symbols}|{files}", lambda found: own[found[0]], source)
