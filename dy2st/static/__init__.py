"""The static machine by hand."""

from dy2st.jit.input_spec import InputSpec

__all__ = ["InputSpec"]
