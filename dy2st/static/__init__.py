"""The static machine by hand: build a Program with the tensor API, then run it with an Executor."""

from dy2st.jit.input_spec import InputSpec
from dy2st.static.executor import Executor
from dy2st.static.program import (
    Program,
    data,
    default_main_program,
    default_startup_program,
    gradients,
    program_guard,
)

__all__ = [
    "Executor",
    "InputSpec",
    "Program",
    "data",
    "default_main_program",
    "default_startup_program",
    "gradients",
    "program_guard",
]
