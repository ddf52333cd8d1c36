"""The high-level API: a ready-made training loop, and a table of a model's layers."""

import sys

from dy2st.hapi import _callbacks
from dy2st.hapi._flops import flops
from dy2st.hapi._model import Model
from dy2st.hapi._summary import summary

__all__ = ["Model", "flops", "summary"]
sys.modules["dy2st.hapi._monitors"] = _callbacks  # which a pickle from 0.1.0 names
