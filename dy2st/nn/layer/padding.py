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


class ZeroPad1D(_NamedPad):
    """`Pad1D` with zeros."""

    _axes, _mode = 1, "constant"


class ZeroPad3D(_NamedPad):
    """`Pad3D` with zeros."""

    _axes, _mode = 3, "constant"


class ConstantPad1D(_ConstantPad):
    """`Pad1D` with `value`."""

    _axes = 1


class ConstantPad2D(_ConstantPad):
    """`Pad2D` with `value`."""

    _axes = 2


class ConstantPad3D(_ConstantPad):
    """`Pad3D` with `value`."""

    _axes = 3


class ReflectionPad1D(_NamedPad):
    """`Pad1D` that mirrors the input about its edge."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2D(_NamedPad):
    """`Pad2D` that mirrors the input about its edge."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3D(_NamedPad):
    """`Pad3D` that mirrors the input about its edge."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1D(_NamedPad):
    """`Pad1D` that repeats the edge."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2D(_NamedPad):
    """`Pad2D` that repeats the edge."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3D(_NamedPad):
    """`Pad3D` that repeats the edge."""

    _axes, _mode = 3, "replicate"


class CircularPad1D(_NamedPad):
    """`Pad1D` that wraps around."""

    _axes, _mode = 1, "circular"


class CircularPad2D(_NamedPad):
    """`Pad2D` that wraps around."""

    _axes, _mode = 2, "circular"


class CircularPad3D(_NamedPad):
    """`Pad3D` that wraps around."""

    _axes, _mode = 3, "circular"
