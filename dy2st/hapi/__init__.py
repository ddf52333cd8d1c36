"""The high-level API: a ready-made training loop, and a table of a model's layers."""

from dy2st.hapi._model import Model
from dy2st.hapi._summary import summary

__all__ = ["Model", "summary"]
