"""Puts a CUDA source together. NVRTC is given one text, so headers are pasted in."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from dy2st_core.codegen.cuda.launches import THREADS
from dy2st_core.codegen.loops.expressions import has_complex, known_monoids

_OWN = Path(__file__).parent / "include"
_INCLUDE = re.compile(r'^#include "(\w+)\.h"\n', re.MULTILINE)
_FOR_EACH_TYPE = {"complex_functions"}


def source_of(
    headers: Iterable[str], functions: Mapping[str, str], kernels: Mapping[str, str]
) -> str:
    """`functions` and `kernels` have the name for each text."""
    complexes = ["complex_types"] * has_complex([*functions, *kernels])
    return "\n".join(
        [
            prelude(*complexes, *sorted(headers)),
            *(f"DY_SHARED_BODY {name}{text}\n" for text, name in functions.items()),
            *(f"DY_KERNEL {name}{text}\n" for text, name in kernels.items()),
        ]
    )


@functools.cache
def prelude(*headers: str) -> str:
    pasted: set[str] = set()

    def paste(name: str) -> str:
        if name in pasted - _FOR_EACH_TYPE:
            return ""
        pasted.add(name)
        own = _OWN / f"{name}.h"
        path = own if own.exists() else _OWN.parents[1] / "cpu" / "include" / own.name
        return _INCLUDE.sub(lambda line: paste(line[1]), path.read_text())

    return "\n".join(
        [
            f"#define DY_THREADS {THREADS}",
            '#define DY_KERNEL extern "C" __global__ void __launch_bounds__(DY_THREADS)',
            "#define DY_SHARED_BODY static __device__ __noinline__ void\n",
            *map(paste, ("scalar", "teams")),
            *(f"DY_COMBINER({name}, {monoid.c})" for name, monoid in known_monoids().items()),
            *map(paste, headers),
            "",
        ]
    )
