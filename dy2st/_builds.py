"""What scripts ask before they choose a device, about back ends that dy2st lacks."""

from __future__ import annotations


def is_compiled_with_rocm() -> bool:
    """Return False: the only GPUs supported are CUDA ones."""
    return False


def is_compiled_with_xpu() -> bool:
    """Return False: XPUs are not supported."""
    return False


def is_compiled_with_custom_device(device_type: str) -> bool:
    """Return False: there are no device plug-ins."""
    return False
