"""How an op says that it does not take a dtype: by the name under which the user called it."""

from __future__ import annotations

import sys
from types import FrameType

from dy2st_core.ir.dtypes import DType, is_complex
from dy2st_core.ir.location import is_user_frame

# The modules whose functions users call on tensors. All but the first list them in `__all__`.
_ON_TENSORS = "dy2st.tensor.functions."
_PUBLIC = (_ON_TENSORS, "dy2st.nn.functional.", "dy2st.fft", "dy2st.signal")


class UnsupportedDType(NotImplementedError, TypeError):
    """An element type that tensors cannot have, such as uint32, or that an op does not take."""


def called_name(otherwise: str) -> str:
    """The public function that is running: `relu`, say, and not the comparison within it."""
    name = otherwise
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_user_frame(frame):
        module, own = str(frame.f_globals.get("__name__")), frame.f_code.co_qualname
        is_public = module.startswith(_PUBLIC) and "._" not in f"{module}.{own}"
        listed = [own] if module.startswith(_ON_TENSORS) else frame.f_globals.get("__all__", ())
        if is_public and own.isidentifier() and own in listed:
            name = own
        frame = frame.f_back
    return name


def require_real(op: str, *dtypes: DType) -> None:
    """For an op that needs an order, or has no meaning off the real line."""
    for dtype in filter(is_complex, dtypes):
        raise UnsupportedDType(
            f"{called_name(op)} does not support {dtype}. Give it abs(), real() or imag()."
        )
