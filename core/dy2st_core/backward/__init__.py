"""Reverse-mode differentiation."""

from dy2st_core.backward import lists
from dy2st_core.backward.cotangent import Cotangent
from dy2st_core.backward.walk import Gradients, UserCode, key_of, origin, walk

__all__ = ["Cotangent", "Gradients", "UserCode", "key_of", "lists", "origin", "walk"]
