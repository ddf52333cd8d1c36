"""Puts the stand-in in CuPy's place, for one test or for a child process.

Under `DEVICE=gpu` the tests get the real CuPy, and those that look inside the stand-in skip.
"""

from __future__ import annotations

import importlib.metadata
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import pytest

import dy2st
from dy2st.tensor.engine import device_dispatch
from dy2st_core.runtime.cuda import devices

HERE = Path(__file__).parent
ON_DEVICE = bool(os.environ.get("DEVICE"))
_stand_ins: dict[str, ModuleType] = {}


def _cupy_modules() -> dict[str, ModuleType]:
    replaced = {package.name for package in (HERE / "stand_in").iterdir()}
    return {name: m for name, m in sys.modules.items() if name.split(".")[0] in replaced}


def _require(found: object, what: str) -> None:
    """`.ci/run` sets REQUIRE_GPU_CHECKS, so that there nothing is skipped unnoticed."""
    if not found:
        (pytest.fail if os.environ.get("REQUIRE_GPU_CHECKS") else pytest.skip)(f"needs {what}")


@pytest.fixture
def stand_in(monkeypatch: pytest.MonkeyPatch) -> Iterator[ModuleType]:
    """The stand-in, with two GPUs and counts of events. dy2st imports it too."""
    if ON_DEVICE:
        pytest.skip("needs the stand-in")
    _require(shutil.which("g++"), "g++")
    monkeypatch.syspath_prepend(HERE / "stand_in")
    for name in _cupy_modules():
        monkeypatch.delitem(sys.modules, name)
    sys.modules.update(_stand_ins)
    import cupy

    cupy._arrays.events.clear()
    yield cupy
    _forget_gpu()
    cupy._arrays.current.device = 0
    _stand_ins.update({name: sys.modules.pop(name) for name in _cupy_modules()})


@pytest.fixture
def cupy(request: pytest.FixtureRequest) -> Iterator[ModuleType]:
    """The real one or the stand-in. Afterwards dy2st is as if it had seen no GPU."""
    yield importlib.import_module("cupy") if ON_DEVICE else request.getfixturevalue("stand_in")
    _forget_gpu()


def _forget_gpu() -> None:
    device_dispatch.current = devices.CPU
    dy2st.seed(0)  # brings the generator back to the host
    devices.in_use = False


@pytest.fixture
def gpu(cupy: ModuleType) -> ModuleType:
    """As `cupy`, with the GPU as the current device."""
    dy2st.set_device("gpu")
    return cupy


@pytest.fixture(scope="session")
def with_gpu() -> dict[str, str]:
    """The environment in which a child process has a GPU, be it the stand-in's."""
    if ON_DEVICE:
        return {}
    _require(shutil.which("g++"), "g++")
    path = [HERE / "stand_in", HERE, *filter(None, [os.environ.get("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(map(str, path))}


@pytest.fixture(scope="session")
def real_cupy() -> None:
    """For tests whose child processes import the real CuPy and NVRTC."""
    if ON_DEVICE:
        pytest.skip("running on the device checks more")
    names = {package.name for package in importlib.metadata.distributions()}
    found = any(name.startswith("cupy") for name in names) and "nvidia-cuda-nvrtc" in names
    _require(found, "pip install -e '.[gpu-checks]'")
