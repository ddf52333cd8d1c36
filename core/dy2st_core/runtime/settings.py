"""The environment variables that steer execution. Each is read when it is needed."""

from __future__ import annotations

import os
from pathlib import Path

from dy2st_core.runtime.cpu_quota import quota_cores

MAX_THREADS = 256  # DY_MAX_THREADS in base.h
DEFAULT_CACHE_MEGABYTES = 512

_neighbours = 1, 1  # as `share_host` was told


def backend() -> str:
    """`native` for generated code, or `interpreter`."""
    return _choice("DY2ST_BACKEND", "native", "interpreter")


def profiling() -> bool:
    """Whether to time each kernel."""
    return switch("DY2ST_PROFILE")


def cuda_graphs() -> bool:
    """Whether a GPU's steps are replayed as CUDA graphs."""
    return switch("DY2ST_CUDA_GRAPHS")


def tf32() -> bool:
    """Whether a GPU's float32 products may round their operands to 10 bits of mantissa."""
    return switch("DY2ST_TF32")


def switch(name: str) -> bool:
    """A variable that is 0 by default, or else 1."""
    return _choice(name, "0", "1") == "1"


def thread_count() -> int:
    """`DY2ST_NUM_THREADS`, or this rank's share of the cores."""
    return _whole_number("DY2ST_NUM_THREADS", MAX_THREADS) or _share_of_cores()


def usable_cores() -> set[int]:
    """The cores on which this process may run."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def share_host(ranks: int, rivals: int) -> None:
    """Note that this host runs `ranks`, of which `rivals` may use this one's cores, itself too."""
    global _neighbours
    _neighbours = ranks, rivals
    # NumPy's BLAS heeds affinity, but no quota and no other rank.
    share = _share_of_cores()
    if share < len(usable_cores()) and "OPENBLAS_NUM_THREADS" not in os.environ:
        from threadpoolctl import ThreadpoolController

        for blas in ThreadpoolController().select(user_api="blas").lib_controllers:
            blas.set_num_threads(min(blas.num_threads or share, share))


def _share_of_cores() -> int:
    ranks, rivals = _neighbours
    share = len(usable_cores()) // rivals
    if (quota := quota_cores()) is not None:  # More threads would only be throttled.
        share = min(share, quota // ranks)
    return max(1, min(share, MAX_THREADS))


def cache_directory() -> Path:
    """Where built kernels are kept."""
    if folder := os.environ.get("DY2ST_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dy2st")


def cache_limit() -> int:
    """The size in bytes beyond which the least recently used kernels are deleted."""
    return (_whole_number("DY2ST_CACHE_MB", 1 << 30) or DEFAULT_CACHE_MEGABYTES) << 20


def _choice(name: str, default: str, other: str) -> str:
    value = os.environ.get(name) or default
    if value not in (default, other):
        raise ValueError(f"{name} is {value!r}, but must be {default!r} or {other!r}.")
    return value


def _whole_number(name: str, largest: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not text.isdecimal() or not 1 <= int(text) <= largest:
        raise ValueError(f"{name} is {text!r}, but must be a whole number from 1 to {largest}.")
    return int(text)
