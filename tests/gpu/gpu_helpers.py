"""Checks Programs on the GPU executor against the interpreter on NumPy."""

from __future__ import annotations

import importlib
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

sys.path.append(str(Path(__file__).parents[1] / "native"))

from native_helpers import assert_same, compile_program, op, stage, total
from odd_sizes import CASES, check_case
from primitive_samples import SAMPLES, Sample, edges, smooth
from random_graphs import random_program
from random_sizes import check_random_function

from dy2st_core.ir import REGISTRY, Program, Value, bind_all
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.executable import Executable
from dy2st_core.runtime.interpreter import interpret

__all__ = [
    "CASES",
    "assert_same",
    "check_case",
    "check_random_function",
    "op",
    "random_program",
    "stage",
    "total",
]

BATCHES = 4
NVRTC = Path(__file__).with_name("nvrtc.py")


def benchmark(name: str) -> ModuleType:
    """A module of benchmarks/."""
    with mock.patch.object(sys, "path", [str(Path(__file__).parents[2] / "benchmarks"), *sys.path]):
        return importlib.import_module(name)


def samples_of(batch: int) -> list[tuple[str, Sample]]:
    names = sorted(SAMPLES)[batch::BATCHES]
    return [(name, sample) for name in names for sample in smooth(name) + edges(name)]


def program_of(samples: Sequence[tuple[str, Sample]]) -> tuple[Program, list[Any]]:
    """One Program for all the samples, and its inputs: a build costs far more than a kernel."""

    def function(*params: Value) -> list[Value]:
        remaining, results = iter(params), []
        for name, sample in samples:
            operands = itertools.islice(remaining, len(sample.arrays))
            results += bind_all(REGISTRY[name], *operands, **sample.attrs)
        return results

    arrays = [array for _, sample in samples for array in sample.arrays]
    return stage(function, *arrays), arrays


def check(
    program: Program, *arrays: Any, arguments: int | None = None, tolerance: float = 0
) -> Executable:
    """Compare results and updates, and see that no other input changes."""
    count = len(arrays) if arguments is None else arguments
    executable = compile_program(program, count, 0)
    inputs = [devices.transfer(array, 0) for array in arrays]
    fresh = iter(executable.bind(inputs[count:])(*inputs[:count]))
    for index, wanted in enumerate(interpret(program, arrays)):
        actual = inputs[program.updates[index]] if index in program.updates else next(fresh)
        assert_same(devices.to_host(actual), wanted, tolerance, f"result {index}")
    for index, array in enumerate(arrays):
        if index not in program.updates.values():
            assert_same(inputs[index].get(), array, note=f"input {index} was changed")
    return executable
