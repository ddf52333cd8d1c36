"""Where compiled calls spend their time, by the user's source line."""

from dy2st.profiler._profiler import Profiler

__all__ = ["Profiler"]
