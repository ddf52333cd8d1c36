"""Choosing the device, under the names of `paddle.device`."""

from dy2st.tensor import get_device, is_compiled_with_cuda, set_device

__all__ = ["get_device", "is_compiled_with_cuda", "set_device"]


def is_compiled_with_rocm() -> bool:
    """Return False: the only GPUs supported are CUDA ones."""
    return False


def is_compiled_with_xpu() -> bool:
    """Return False: XPUs are not supported."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Return False: there are no device plug-ins."""
    return False
