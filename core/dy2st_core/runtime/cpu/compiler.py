"""The system's C compiler, and how to call it."""

from __future__ import annotations

import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

INCLUDE = Path(__file__).parents[2] / "codegen" / "cpu" / "include"

# No contraction: generated arithmetic then rounds exactly as NumPy's does.
FLAGS = (
    "-O2 -std=gnu11 -fPIC -pipe -fwrapv -fno-strict-aliasing -ffp-contract=off "
    "-fno-math-errno -fno-trapping-math -fopenmp-simd -fno-asynchronous-unwind-tables"
)
# These passes turn selects into branches, which the vectoriser then gives up on.
GCC_FLAGS = "-fno-thread-jumps -fno-tree-pre -fno-tree-sink -fno-ipa-cp -fno-ipa-sra"
_MACHINE_FLAGS = {
    "x86_64": "-march=native -mprefer-vector-width=512",
    "aarch64": "-mcpu=native",
}
_CPU_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "flags",
    "Features",
    "CPU implementer",
    "CPU part",
)
_ATTEMPTS_IF_KILLED = 2


class BuildError(RuntimeError):
    """There is no working C compiler, or nowhere to put what it builds."""


@dataclass(frozen=True)
class Compiler:
    """A compiler's command line: the program, then any options that the user gave with it."""

    command: tuple[str, ...]

    @functools.cached_property
    def fingerprint(self) -> bytes:
        """All but the source that decides what is built: compiler, flags, headers and CPU."""
        program = os.stat(self.command[0])
        facts = (self.command, program.st_size, program.st_mtime_ns, FLAGS, GCC_FLAGS)
        headers = b"".join(path.read_bytes() for path in sorted(INCLUDE.glob("*.h")))
        return repr((facts, _MACHINE_FLAGS, describe_cpu())).encode() + headers

    @functools.cached_property
    def flags(self) -> list[str]:
        """The options for every build. The user's come last, and so win."""
        is_gcc = "Free Software Foundation" in self._run(["--version"])
        machine = _MACHINE_FLAGS.get(platform.machine(), "")
        ours = f"{FLAGS} -w {GCC_FLAGS if is_gcc else ''} {machine}".split()
        return [*ours, f"-I{INCLUDE}", *self.command[1:]]

    def build(self, units: Sequence[str], flags: Sequence[str], folder: Path) -> Path:
        """Build a shared library in the empty `folder`, compiling its units side by side."""
        options = [*self.flags, *flags]
        inputs = [folder / f"unit{index}.c" for index in range(len(units))]
        for path, text in zip(inputs, units, strict=True):
            path.write_text(text)
        if len(inputs) > 1:
            jobs = [[*options, "-c", str(c), "-o", str(c.with_suffix(".o"))] for c in inputs]
            with ThreadPoolExecutor(len(jobs)) as pool:
                list(pool.map(self._run, jobs))
            inputs = [path.with_suffix(".o") for path in inputs]
        library = folder / "library"
        # Calls into the pool and matmul libraries are resolved at load time.
        link = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []
        self._run([*options, "-shared", *link, *map(str, inputs), "-o", str(library), "-lm"])
        return library

    def _run(self, arguments: Sequence[str]) -> str:
        for _ in range(_ATTEMPTS_IF_KILLED):
            try:
                done = subprocess.run(
                    [self.command[0], *arguments],
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    check=False,
                )
            except OSError as error:
                raise BuildError(f"{self.command[0]} cannot be run: {error}") from error
            if done.returncode == 0:
                return done.stdout
            if done.returncode > 0 and "Killed" not in done.stderr:
                break
        reason = done.stderr.strip()[:2000] or f"it ended with status {done.returncode}"
        raise BuildError(f"{self.command[0]} failed: {reason}")


def find_compiler() -> Compiler:
    """The compiler that `CC` names, or else the first usual one on the path."""
    return _find(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


@functools.cache
def _find(named: str, path: str | None) -> Compiler:
    try:
        candidates = [shlex.split(named)] if named else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise ValueError(f"CC is {named!r}, which is not a command line: {error}.") from None
    for name, *options in candidates:
        if program := shutil.which(name, path=path):
            return Compiler((program, *options))
    raise BuildError(
        f"CC names {named!r}, which was not found" if named else "no C compiler was found"
    )


def describe_cpu() -> str:
    """What tells this CPU from an unlike one that shares the cache folder."""
    try:
        with open("/proc/cpuinfo") as file:
            first = file.read(16384).partition("\n\n")[0].splitlines()
    except OSError:
        first = []
    known = [line for line in first if line.partition(":")[0].strip() in _CPU_FIELDS]
    return repr((platform.machine(), platform.libc_ver(), known or platform.node()))
