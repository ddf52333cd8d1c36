"""Choosing the device, under the names of `paddle.device`."""

from dy2st.tensor import get_device, is_compiled_with_cuda, set_device

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]
