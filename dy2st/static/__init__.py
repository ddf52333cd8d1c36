"""The static machine by hand: build a Program with the tensor API, then run it with an Executor."""

from typing import TYPE_CHECKING

from dy2st.jit.build_strategy import BuildStrategy as BuildStrategy
from dy2st.jit.input_spec import InputSpec as InputSpec
from dy2st.static import nn as nn
from dy2st.static.executor import Executor as Executor
from dy2st.static.host import py_func as py_func
from dy2st.static.program import Program as Program
from dy2st.static.program import data as data
from dy2st.static.program import default_main_program as default_main_program
from dy2st.static.program import default_startup_program as default_startup_program
from dy2st.static.program import gradients as gradients
from dy2st.static.program import program_guard as program_guard

if not TYPE_CHECKING:  # a checker would take this for an empty list
    __all__ = sorted(name for name, member in globals().items() if callable(member))
