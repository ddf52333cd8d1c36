"""Reverse-mode differentiation."""

from dy2st_core.backward.cotangent import Cotangent, Gradients
from dy2st_core.backward.walk import UserCode, key_of, origin, walk
