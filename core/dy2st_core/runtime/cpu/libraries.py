"""Builds and loads a Program's C, and the fixed libraries that it calls."""

from __future__ import annotations

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dy2st_core.codegen.cpu import Tables
from dy2st_core.codegen.loops.steps import Library
from dy2st_core.runtime import settings
from dy2st_core.runtime.cpu.cache import load_library
from dy2st_core.runtime.cpu.compiler import BuildError, Compiler, find_compiler
from dy2st_core.runtime.cpu.memory import address

_SIZES = (
    f"-DDY_OBJECT_BYTES={object.__basicsize__}",
    f"-DDY_TUPLE_BYTES={tuple.__basicsize__}",
)
_RUNTIME = Library("runtime")

# One of each for the process, whatever the settings become: there must be only one pool.
_loaded: dict[Library, ctypes.CDLL] = {}
_loading = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_loading.acquire, after_in_parent=_loading.release, after_in_child=_loading.release
    )


class EntryPoints(NamedTuple):
    """`call(frame, residents, arrays)` starts a driver, and `resume(frame)` is the driver."""

    call: Callable[[int, int, tuple[Any, ...]], int]
    resume: Callable[[int], int]
    address: int
    unload: Callable[[], object]
    reserve: Callable[[int, int], int]
    release: Callable[[int, int], object]


def load_driver(tables: Tables) -> EntryPoints:
    """Raises BuildError if there is no way to."""
    _check_array_layout()
    compiler = find_compiler()
    missing = [name for name in (_RUNTIME, *tables.libraries) if name not in _loaded]
    units = tables.units
    if missing:  # they are built alongside the Program, which can be loaded only after them
        with _loading, ThreadPoolExecutor(len(missing)) as pool:
            jobs = [pool.submit(_load_fixed, compiler, n) for n in missing if n not in _loaded]
            library = load_library(compiler, units, ready=lambda: [job.result() for job in jobs])
    else:
        library = load_library(compiler, units)
    runtime = _loaded[_RUNTIME]
    runtime.dy2st_reserve_threads(ctypes.c_int64(settings.thread_count()))
    call, resume = runtime.dy2st_call, library.dy_main
    call.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object)
    resume.argtypes = (ctypes.c_void_p,)
    call.restype = resume.restype = ctypes.c_int64
    unload = functools.partial(ctypes.CDLL(None).dlclose, ctypes.c_void_p(library._handle))
    reserve, release = runtime.dy2st_reserve, runtime.dy2st_release
    reserve.argtypes = release.argtypes = (ctypes.c_void_p, ctypes.c_int64)
    start = ctypes.cast(resume, ctypes.c_void_p).value or 0
    return EntryPoints(call, resume, start, unload, reserve, release)


@functools.cache
def list_function(name: str, arguments: int) -> Callable[..., int]:
    """`dy2st_<name>` of lists.h, for use once a driver is loaded. All that it takes are words."""
    function = getattr(_loaded[_RUNTIME], f"dy2st_{name}")
    function.argtypes, function.restype = (ctypes.c_int64,) * arguments, ctypes.c_int64
    return function  # type: ignore[no-any-return]


def data_of(array: NDArray[Any]) -> int:
    """A quicker `address`, for use once a driver is loaded and so the layout is checked."""
    return ctypes.c_int64.from_address(id(array) + object.__basicsize__).value


def _load_fixed(compiler: Compiler, library: Library) -> None:
    source, flags = library.source, ["-ffp-contract=fast"] * library.may_contract
    if library == _RUNTIME:
        source = "".join(f'#include "{name}.h"\n' for name in ("pool", "call", "sizes", "lists"))
        flags = ["-pthread", *_SIZES]
    _loaded[library] = load_library(compiler, [source], flags, export=True)


@functools.cache
def _check_array_layout() -> None:
    """call.h reads arrays and tuples directly, so make sure that they are as it expects."""
    probe = np.zeros((2, 3), np.float32)
    arrays = (probe,)
    head = (ctypes.c_int64 * 8).from_address(id(probe) + object.__basicsize__ - 8)
    item = ctypes.c_int64.from_address(id(arrays) + tuple.__basicsize__).value
    found = (item, head[0], head[1], head[2] & 0xFFFFFFFF, head[6], head[7] & 0x101)
    if found != (id(probe), id(np.ndarray), address(probe), 2, id(probe.dtype), 0x101):
        raise BuildError("this Python or NumPy lays out its objects in an unknown way")
