"""What a Program prints or raises, as the arguments of `printf`."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from dy2st.standalone._spelling import string
from dy2st.tensor.engine.placeholders import Field
from dy2st_core.ir import ListType, Type
from dy2st_core.ir.dtypes import BOOL, c_type, is_bfloat16, is_float, is_half, is_real

_FORMAT = re.compile(r"([<>]?)([+ ]?)(0?)(\d{0,3})(\.\d{1,2})?([dfeEgG%]?)")
_PERCENT = re.compile(r"%(-?)([+ ]?0?\d*(?:\.\d+)?)([dfeEgGsr])")


class Text(NamedTuple):
    format: str
    arguments: Sequence[str] = ()

    def __str__(self) -> str:
        return ", ".join([string(self.format), *self.arguments])


def literal(text: str) -> Text:
    return Text(text.replace("%", "%%").replace("\0", "\\0"))


def joined(parts: Iterable[Text]) -> Text:
    parts = list(parts)
    return Text("".join(p.format for p in parts), [x for p in parts for x in p.arguments])


def shown(field: Field, type: Type, address: str) -> Text | None:
    """A value of one element as Python shows it; or None, if C cannot do the same."""
    if isinstance(type, ListType) or set(type.shape) - {1} or not is_real(type.dtype):
        return None
    element = f"*(const {c_type(type.dtype)} *)({address})"
    if is_half(type.dtype):
        element = f"dy_widen_{c_type(type.dtype)}({element})"
    if field.kind == "tensor":
        rank, dtype = len(type.shape), type.dtype
        before = f"Tensor(shape={[1] * rank}, dtype={dtype}, {field.spec},\n       {'[' * rank}"
        value = _plain(element, type, 4 if is_bfloat16(dtype) else dtype.itemsize)
        if rank and dtype == BOOL:
            value = Text("%5s", value.arguments)
        return joined([literal(before), value, literal("]" * rank + ")")])
    if field.kind == "number":
        return _formatted(element, type, field.spec)
    if not (found := _PERCENT.fullmatch(field.spec)):
        return None
    left, middle, letter = found.groups()
    if letter in "sr":
        return None if left or middle else _plain(element, type)
    return _formatted(element, type, "<" * len(left) + middle + letter)


def _plain(element: str, type: Type, tensor_bytes: int = 0) -> Text:
    if is_float(type.dtype):
        return Text("%s", [f"dy2st_show_float({element}, {tensor_bytes}).text"])
    if type.dtype == BOOL:
        return Text("%s", [f'{element} ? "True" : "False"'])
    return Text("%lld", [f"(long long){element}"])


def _formatted(element: str, type: Type, spec: str) -> Text | None:
    if not spec:
        return _plain(element, type)
    if not (found := _FORMAT.fullmatch(spec)):
        return None
    align, sign, zeros, width, places, letter = found.groups("")
    start = f"%{'-' * (align == '<')}{sign}{zeros}{width}{places}"
    if (align and zeros) or (letter == "%" and width):
        return None
    if letter == "%":
        return Text(f"{start}f%%", [f"dy_unsigned_nan(100.0 * {element})"])
    if letter not in ("", "d"):
        return Text(start + letter, [f"dy_unsigned_nan({element})"])
    if not is_float(type.dtype):
        return None if places else Text(f"{start}lld", [f"(long long){element}"])
    is_padded_only = not (sign or zeros or places or letter)
    return Text(f"{start}s", _plain(element, type).arguments) if is_padded_only else None
