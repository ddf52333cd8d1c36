"""Reverse-mode differentiation."""

from dy2st_core.backward.cotangent import Cotangent
from dy2st_core.backward.walk import Gradients, key_of, origin, walk

__all__ = ["Cotangent", "Gradients", "key_of", "origin", "walk"]
