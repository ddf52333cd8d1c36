"""Stands in for its bindings."""

from cupy import _cublas

cublas = _cublas
