"""Padding layers that are named for their mode."""

from __future__ import annotations

from dy2st.nn._checks import Sizes
from dy2st.nn._fields import declared
from dy2st.nn.layer.reshaping import _Pad

__all__ = [
    "CircularPad1D", "CircularPad2D", "CircularPad3D", "ConstantPad1D", "ConstantPad2D",
    "ConstantPad3D", "ReflectionPad1D", "ReflectionPad2D", "ReflectionPad3D", "ReplicationPad1D",
    "ReplicationPad2D", "ReplicationPad3D", "ZeroPad1D", "ZeroPad3D",
]  # fmt: skip


@declared()
class _NamedPad(_Pad):
    padding: Sizes
    data_format: str | None = None
    name: str | None = None


@declared()
class _ConstantPad(_Pad):
    padding: Sizes
    value: float
    data_format: str | None = None
    name: str | None = None


class ZeroPad1D(_NamedPad, axes=1, mode="constant"):
    """`Pad1D` with zeros."""


class ZeroPad3D(_NamedPad, axes=3, mode="constant"):
    """`Pad3D` with zeros."""


class ConstantPad1D(_ConstantPad, axes=1):
    """`Pad1D` with `value`."""


class ConstantPad2D(_ConstantPad, axes=2):
    """`Pad2D` with `value`."""


class ConstantPad3D(_ConstantPad, axes=3):
    """`Pad3D` with `value`."""


class ReflectionPad1D(_NamedPad, axes=1, mode="reflect"):
    """`Pad1D` that mirrors the input about its edge."""


class ReflectionPad2D(_NamedPad, axes=2, mode="reflect"):
    """`Pad2D` that mirrors the input about its edge."""


class ReflectionPad3D(_NamedPad, axes=3, mode="reflect"):
    """`Pad3D` that mirrors the input about its edge."""


class ReplicationPad1D(_NamedPad, axes=1, mode="replicate"):
    """`Pad1D` that repeats the edge."""


class ReplicationPad2D(_NamedPad, axes=2, mode="replicate"):
    """`Pad2D` that repeats the edge."""


class ReplicationPad3D(_NamedPad, axes=3, mode="replicate"):
    """`Pad3D` that repeats the edge."""


class CircularPad1D(_NamedPad, axes=1, mode="circular"):
    """`Pad1D` that wraps around."""


class CircularPad2D(_NamedPad, axes=2, mode="circular"):
    """`Pad2D` that wraps around."""


class CircularPad3D(_NamedPad, axes=3, mode="circular"):
    """`Pad3D` that wraps around."""
