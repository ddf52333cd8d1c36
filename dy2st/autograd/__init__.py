"""Gradients: asking for them, switching them off, and writing your own."""

from dy2st.autograd.derivatives import backward, grad, hessian, jacobian
from dy2st.autograd.modes import enable_grad, is_grad_enabled, no_grad, set_grad_enabled
from dy2st.autograd.py_layer import PyLayer, PyLayerContext

__all__ = [
    "PyLayer",
    "PyLayerContext",
    "backward",
    "enable_grad",
    "grad",
    "hessian",
    "is_grad_enabled",
    "jacobian",
    "no_grad",
    "set_grad_enabled",
]
