"""Runs checks by name, in a process whose generated code is built with AddressSanitizer.

python job_sanitized.py [--short] sizes:3 graph:3 case:append
"""

import os
import sys
import warnings

import pytest
from odd_sizes import check_case
from test_attention import test_every_size_gives_eagers_results
from test_random_graphs import test_random_function_of_run_time_sizes, test_random_program
from test_winograd_and_prologue import test_winograd_is_as_accurate_as_the_plain_sum_at_every_size

from dy2st_core.codegen.loops import steps, storage
from dy2st_core.ir.extents import maximum
from dy2st_core.runtime.cpu.frame import Code

ROUTINES = {
    "attention": lambda: test_every_size_gives_eagers_results("float32", {"dropout_p": 0.3}),
    "winograd": lambda: test_winograd_is_as_accurate_as_the_plain_sum_at_every_size("float32"),
}


class _NoFrames(list):
    def append(self, frame):
        """A slot that an earlier call has grown would hide an overrun."""


def _own_slots(storages):
    """So would one that is shared with a larger buffer."""
    for slot, each in enumerate(storages):
        each.place = slot
    return [0] * len(storages)


def run(check):
    kind, name = check.split(":")
    with pytest.MonkeyPatch.context() as patch:
        if not name.isdigit() or int(name) % 4 != 3:
            fresh = property(lambda code: _NoFrames(), lambda code, frames: None)
            patch.setattr(Code, "idle", fresh, raising=False)
            patch.setattr(storage, "_share_slots", _own_slots)
        if kind == "case":
            check_case(name)
        elif kind == "routine":
            ROUTINES[name]()
        elif kind == "sizes":
            test_random_function_of_run_time_sizes(int(name), patch)
        else:
            test_random_program(int(name), patch)


def reserve_one_byte_too_few():
    exact = steps.Reserve.by_slot
    steps.Reserve.by_slot = lambda step: [(slot, maximum(n - 1, 0)) for slot, n in exact(step)]


if __name__ == "__main__":
    del os.environ["LD_PRELOAD"]  # It would slow the compiler down.
    warnings.simplefilter("error")  # A fallback would leave nothing to check.
    for argument in sys.argv[1:]:
        print(argument, flush=True)
        reserve_one_byte_too_few() if argument == "--short" else run(argument)
