"""`dy2st doctor`."""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dy2st.cli.errors import CommandError
from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu import cache
from dy2st_core.runtime.cpu.compiler import BuildError, find_compiler
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.mpi import launcher

SUMMARY = "check the compiler, BLAS, MPI, GPUs and the kernel cache, and say how to fix them"

_SECONDS_TO_ANSWER = 30
# What each family of MPI calls itself. A launcher can start any library of its own family.
_FAMILIES = {
    "Open MPI": re.compile("Open MPI|OpenRTE|Spectrum MPI"),
    "MPICH": re.compile(r"MPICH|HYDRA|MVAPICH|Intel\(R\) MPI"),
}
_INSTALL_MPI = 'pip install "dy2st[mpich]", or install your system\'s MPICH or Open MPI'


class _Finding(NamedTuple):
    """A note is something missing that dy2st works without."""

    status: Literal["ok", "note", "problem"]
    topic: str
    text: str
    fix: str = ""


def run(options: argparse.Namespace) -> None:
    versions = f"Python {platform.python_version()}, NumPy {np.__version__}"
    print(f"dy2st {importlib.metadata.version('dy2st')}, {versions}, {platform.machine()}")
    problems = 0
    for check in (_settings, _compiler, _blas, _mpi, _gpu, _cache):
        for finding in check():
            print(f"{finding.status:<9}{finding.topic:<14}{finding.text}", flush=True)
            if finding.fix:
                print(f"{'':<23}fix: {finding.fix}", flush=True)
            problems += finding.status == "problem"
    if problems:
        raise CommandError(f"found {problems} problem{'s' if problems > 1 else ''}")


def _settings() -> Iterator[_Finding]:
    readers: tuple[Callable[[], object], ...] = (
        *(settings.backend, settings.profiling, settings.thread_count, settings.cache_limit),
        *(settings.cuda_graphs, settings.tf32, launcher.timeout),
    )
    for read in readers:
        try:
            value = read()
        except ValueError as error:
            yield _Finding("problem", "settings", str(error), "correct the variable, or unset it")
            continue
        if read is settings.thread_count:
            yield _Finding("ok", "threads", f"{value} for generated code")
        elif value == "interpreter":
            text = "compiled functions run on the interpreter"
            yield _Finding("note", "settings", text, "unset DY2ST_BACKEND")


def _compiler() -> Iterator[_Finding]:
    source = '#include "driver.h"\nint dy_vector_bytes(void) { return DY_VECTOR_BYTES; }\n'
    try:
        compiler = find_compiler()
        version = _first_line(_answer(compiler.command[0], "--version"))
        with warnings.catch_warnings(action="ignore"):  # the cache has a check of its own
            width = cache.load_library(compiler, [source]).dy_vector_bytes()
    except (BuildError, ValueError) as error:
        if "DY2ST_" not in str(error):  # a bad setting has been reported already
            fix = "install gcc (apt install gcc), or name a working C compiler in CC"
            yield _Finding("problem", "C compiler", _first_line(str(error)), fix)
        return
    yield _Finding("ok", "C compiler", f"{compiler.command[0]}: {version}")
    yield _Finding("ok", "vector width", f"{8 * width} bits")


def _blas() -> Iterator[_Finding]:
    from threadpoolctl import threadpool_info

    found = [library for library in threadpool_info() if library["user_api"] == "blas"]
    for library in found:
        text = "{internal_api} {version}, {num_threads} threads, for eager products"
        yield _Finding("ok", "BLAS", text.format_map(library))
    if not found:
        built = np.show_config("dicts").get("Build Dependencies", {}).get("blas", {})
        if built.get("found"):
            yield _Finding("ok", "BLAS", f"{built.get('name')}, for eager products")
        else:
            fix = "pip install --force-reinstall --only-binary numpy numpy"
            yield _Finding("problem", "BLAS", "NumPy has none, so eager products are slow", fix)


def _mpi() -> Iterator[_Finding]:
    # In a process of its own, which a broken library can only take down alone.
    probe = (
        "import mpi4py; mpi4py.rc(initialize=False); from mpi4py import MPI; "
        "print('library:', MPI.Get_library_version())"
    )
    _, loaded, library = _answer(sys.executable, "-c", probe).partition("library:")
    if not loaded:
        fix = _INSTALL_MPI + ("; check MPI4PY_LIBMPI" if "MPI4PY_LIBMPI" in os.environ else "")
        yield _Finding("problem", "MPI library", "mpi4py can load none, so only one rank runs", fix)
        return
    yield _Finding("ok", "MPI library", _first_line(library).partition(",")[0])
    beside = shutil.which("mpiexec", path=Path(sys.executable).parent)
    on_path = dict.fromkeys(filter(None, map(shutil.which, ("mpirun", "mpiexec"))))
    programs = list(on_path) or ([beside] if beside else [])
    if not programs:
        yield _Finding("problem", "MPI launcher", "there is no mpirun or mpiexec", _INSTALL_MPI)
    for program in programs:
        yield _launcher(program, _family(library), beside)


def _launcher(program: str, wanted: str | None, beside: str | None) -> _Finding:
    family = _family(_answer(program, "--version"))
    if family is None or wanted is None:
        text = f"{program}: cannot tell whether it matches the library"
        fix = f"see that `{program} -n 2 python -m mpi4py.bench helloworld` counts 2 processes"
        return _Finding("note", "MPI launcher", text, fix)
    if family == wanted:
        return _Finding("ok", "MPI launcher", f"{program} ({family}) matches the library")
    fits = beside is not None and _family(_answer(beside, "--version")) == wanted
    fix = (
        f"start jobs with {beside if fits else f'the mpiexec of {wanted}'}, "
        f"or point MPI4PY_LIBMPI at the libmpi of {family}"
    )
    text = f"{program} ({family}) does not match the library ({wanted})"
    return _Finding("problem", "MPI launcher", text, fix)


def _family(version: str) -> str | None:
    return next((name for name, pattern in _FAMILIES.items() if pattern.search(version)), None)


def _gpu() -> Iterator[_Finding]:
    try:
        count, advice = devices.count(), ""
    except RuntimeError as error:
        count, advice = 0, str(error)
    if (cupy := sys.modules.get("cupy")) is not None:
        yield _Finding("ok", "CuPy", cupy.__version__)
        for index in range(count):
            device = cupy.cuda.runtime.getDeviceProperties(index)
            kind, memory = f"sm_{device['major']}{device['minor']}", device["totalGlobalMem"]
            text = f"gpu:{index} is {device['name'].decode()} ({kind}, {memory / 1e9:.0f} GB)"
            yield _Finding("ok", "GPU", text)
    if advice:
        yield _Finding("note", "GPU", "none can be used; dy2st runs on the CPU", advice)


def _cache() -> Iterator[_Finding]:
    folder = settings.cache_directory()
    try:
        cache.prepare(folder)
        tempfile.TemporaryFile(dir=folder).close()
        sizes = [item.stat().st_size for item in folder.iterdir() if item.is_file()]
    except OSError as error:
        fix = "set DY2ST_CACHE_DIR to a folder that only you can write to"
        yield _Finding("problem", "cache", f"{folder}: {error.strerror or error}", fix)
        return
    yield _Finding("ok", "cache", f"{folder}: {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB")


def _answer(*command: str) -> str:
    """What a program prints; nothing if it fails or does not end."""
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_SECONDS_TO_ANSWER,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return ""
    return done.stdout + done.stderr


def _first_line(text: str) -> str:
    return " ".join(text.strip().partition("\n")[0].replace("\0", "").split())
