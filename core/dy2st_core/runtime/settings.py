"""The environment variables that steer execution. Each is read when a Program is compiled."""

from __future__ import annotations

import os
from pathlib import Path

MAX_THREADS = 256  # DY_MAX_THREADS in pool.h
DEFAULT_CACHE_MEGABYTES = 512
_LOCAL_RANK_COUNTS = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")


def backend() -> str:
    """`native` for generated code, or `interpreter`."""
    return _choice("DY2ST_BACKEND", "native", "interpreter")


def profiling() -> bool:
    """Whether to compile a timer around each kernel."""
    return _choice("DY2ST_PROFILE", "0", "1") == "1"


def thread_count() -> int:
    """`DY2ST_NUM_THREADS`, or this rank's share of the cores."""
    if asked := _whole_number("DY2ST_NUM_THREADS", MAX_THREADS):
        return asked
    present = os.cpu_count() or 1
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else present
    counts = (os.environ.get(name, "") for name in _LOCAL_RANK_COUNTS)
    ranks = next((int(count) for count in counts if count.isdecimal() and int(count)), 1)
    # Open MPI may have bound this rank to its share already, and then says so.
    bound = "OMPI_MCA_orte_bound_at_launch" in os.environ or "PRTE_LAUNCHED" in os.environ
    share = min(usable, present // ranks) if bound else usable // ranks
    return max(1, min(share, _quota_cores() // ranks, MAX_THREADS))


def cache_directory() -> Path:
    """Where built kernels are kept."""
    if folder := os.environ.get("DY2ST_CACHE_DIR"):
        return Path(folder).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "dy2st")


def cache_limit() -> int:
    """The size in bytes beyond which the least recently used kernels are deleted."""
    return (_whole_number("DY2ST_CACHE_MB", 1 << 30) or DEFAULT_CACHE_MEGABYTES) << 20


def _quota_cores() -> int:
    """The cores that a container's CPU quota pays for; more threads would only be throttled."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return -(-int(quota) // int(period))
    except (OSError, ValueError):
        return 1 << 30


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
