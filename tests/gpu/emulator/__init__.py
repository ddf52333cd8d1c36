"""Runs CUDA C on the CPU: blocks, threads, shared memory, barriers and shuffles.

It says nothing of races between blocks, of the device's own math library, or of speed.
"""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from dy2st_core.runtime.settings import cache_directory

HERE = Path(__file__).parent
FLAGS = "-std=c++17 -shared -fPIC -pipe -w -fwrapv -ffp-contract=off -fcf-protection=none".split()
FAULTS = {1: "only part of a warp reached a shuffle", 2: "only part of a block reached a barrier"}
_one_grid_at_a_time = threading.Lock()


def _build(text: str, *flags: str, mode: int = ctypes.RTLD_LOCAL) -> ctypes.CDLL:
    folder = cache_directory() / "emulator"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    library = folder / f"{hashlib.sha256(text.encode()).hexdigest()}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            command = ["g++", *FLAGS, *flags, "-x", "c++", "-", "-o", f"{scratch}/built"]
            done = subprocess.run(command, input=text, text=True, capture_output=True)
            assert done.returncode == 0, done.stderr[:4000]
            os.replace(f"{scratch}/built", library)
    return ctypes.CDLL(str(library), mode)


@functools.cache
def _scheduler() -> ctypes.CDLL:
    return _build((HERE / "scheduler.cpp").read_text(), "-O1", mode=ctypes.RTLD_GLOBAL)


class Module:
    """The kernels of one source, whose text is compiled unchanged."""

    def __init__(self, source: str) -> None:
        found = re.findall(r"^DY_KERNEL (\w+)\((.*)\) \{$", source, re.MULTILINE)
        self.params = {name: params.split(", ") for name, params in found}
        entries = [
            f'extern "C" void enter_{name}(Argument *a) '
            f"{{ {name}({', '.join(f'a[{i}]' for i in range(len(params)))}); }}"
            for name, params in self.params.items()
        ]
        _scheduler()
        self._library = _build("\n".join([(HERE / "cuda.h").read_text(), source, *entries]))

    def launch(self, name: str, blocks: int, threads: int, words: Sequence[int]) -> None:
        """Each of the `words` is an address or a size."""
        assert 0 < blocks < 2**31 and 0 < threads <= 1024 and threads % 32 == 0
        assert len(words) == len(self.params[name])
        entry = getattr(self._library, f"enter_{name}")
        arguments = (ctypes.c_int64 * len(words))(*words)
        with _one_grid_at_a_time:
            if fault := _scheduler().emulate_launch(entry, arguments, blocks, threads):
                raise RuntimeError(f"{name}: {FAULTS[fault]}")
