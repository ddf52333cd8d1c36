"""Tensors, and the functions on them."""

from dy2st.tensor import namespace as _namespace
from dy2st.tensor.tensor import Parameter, Tensor

_namespace.install_methods()
_namespace.keep_old_pickles_loading()
globals().update(_functions := _namespace.gathered(_namespace.FUNCTIONS))

__all__ = ["Parameter", "Tensor", *sorted(_functions)]
