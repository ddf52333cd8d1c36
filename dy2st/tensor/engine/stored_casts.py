"""Which stored values may go into a tensor of another dtype."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from dy2st.tensor.engine.promotion import as_tensor
from dy2st.tensor.engine.views import viewing
from dy2st.tensor.tensor import Parameter, Tensor
from dy2st_core.ir import grad_mode
from dy2st_core.ir.dtypes import DType, is_complex, is_float, is_int, is_real, named


def stored_for(target: Tensor, name: str, value: Any) -> Tensor:
    """What the entry `name` of a state dict means for `target`, or an error if a cast would lie.

    The result keeps its values if `value` is a tensor that is written later.
    """
    if isinstance(value, Tensor):
        check_cast(target, name, value)
        return Tensor._wrap(value._read())
    return as_tensor(array_for(target, name, np.asarray(value)), target.dtype)


def array_for(target: Tensor, name: str, array: NDArray[Any]) -> NDArray[Any]:
    """As `stored_for`, on the host."""
    # Paddle gives bfloat16 to NumPy as uint16.
    if is_float(target.dtype) and array.dtype.name == "uint16":
        array = array.astype(np.uint16, copy=False).view(named("bfloat16"))
    if not (is_real(array.dtype) or is_complex(array.dtype)):
        raise TypeError(f"Cannot load {name!r}: it is not a tensor or an array of numbers.")
    check_cast(target, name, array)
    return array.astype(target.dtype, copy=False)


def seen_as(tensor: Tensor, dtype: DType) -> Tensor:
    """A float tensor in `dtype`. It is a view, so that what is loaded into it reaches `tensor`."""
    if tensor.dtype == dtype or not is_float(tensor.dtype):
        return tensor
    with grad_mode(False):
        view = viewing(
            Tensor, tensor, lambda x: x.astype(dtype), lambda x, new: new.astype(x.dtype)
        )
    view._name, view._detached = tensor._name, True
    return view


def check_cast(target: Tensor, name: str, value: Tensor | NDArray[Any]) -> None:
    """Raise if casting `value` for `target` would give other numbers than the ones meant."""
    given, wanted = value.dtype, target.dtype
    if given == wanted:
        return
    if is_complex(given) and not is_complex(wanted):
        raise TypeError(f"Cannot load {name!r}: it is {given}, and {wanted} has no imaginary part.")
    if not (is_float(wanted) or is_complex(wanted)):
        with np.errstate(invalid="ignore"):
            if not np.can_cast(given, wanted) and (value.astype(wanted) != value).any():
                raise ValueError(
                    f"Cannot load {name!r}: its {given} values do not fit in {wanted}."
                )
    # Plain numbers come as int64, and masks as bytes. Other integers are a code for floats.
    elif is_int(given) and given.itemsize < 8:
        if given.itemsize > 1 or isinstance(target, Parameter):
            raise TypeError(
                f"Cannot load {name!r}: it is {given} where {wanted} is needed, so it may hold "
                "quantised weights or the bits of bfloat16. Pass such bits as a NumPy array of "
                f"uint16, as `x.numpy().astype('uint16')`, and plain numbers as {wanted}."
            )
