"""The CPU time that Linux's control groups allow this process, as in a container or a service."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path

# The files that hold a quota and then its period, by the type of the file system.
_QUOTA_FILES = {"cgroup2": ("cpu.max",), "cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us")}


@functools.cache
def quota_cores(process: Path = Path("/proc/self")) -> int | None:
    """The cores that the tightest quota pays for, rounded up; None if there is no quota."""
    limits = []
    for folder, files in _groups(process):
        with contextlib.suppress(OSError, ValueError):  # Version 2 spells no limit "max".
            quota, period = map(int, " ".join((folder / f).read_text() for f in files).split())
            if quota > 0:
                limits.append(-(-quota // period))
    return min(limits, default=None)


def _groups(process: Path) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """The folders of the process's own group and of those above it, whose quotas all bind it."""
    own = {}
    for line in _lines(process / "cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own["cgroup" if controllers else "cgroup2"] = Path(group)
    for line in _lines(process / "mountinfo"):
        mount, _, system = line.partition(" - ")
        kind, *_, options = system.split(" ")
        if kind not in own or (kind == "cgroup" and "cpu" not in options.split(",")):
            continue
        # A container mounts only a subtree, and may be told its group's path in the whole tree.
        root, mounted_at = (Path(_unescaped(field)) for field in mount.split(" ")[3:5])
        below = own[kind].relative_to(root) if own[kind].is_relative_to(root) else Path()
        for level in (below, *below.parents):
            yield mounted_at / level, _QUOTA_FILES[kind]


def _lines(file: Path) -> list[str]:
    try:
        return [os.fsdecode(line) for line in file.read_bytes().splitlines()]
    except OSError:  # Only Linux has them.
        return []


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
