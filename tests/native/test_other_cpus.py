"""The libraries of products give the same with AVX-512's widths and on Arm as they do here."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from dy2st_core.runtime.cpu.compiler import INCLUDE

COMMON = "-O1 -std=gnu11 -w -fno-strict-aliasing -fopenmp-simd -DDY_T=f32 -DDY_T_BYTES=4".split()
LIBRARIES = [
    ['-DWHICH="attention.h"'],
    ['-DWHICH="winograd.h"'],
    ['-DWHICH="matmul.h"', "-DNARROW="],
    ['-DWHICH="matmul.h"', "-DNARROW=dy_narrow_bf16", "-DDY_HALF=bf16"],
    ['-DWHICH="matmul.h"', "-DNARROW=dy_narrow_f16", "-DDY_HALF=f16"],
]
TARGETS = {
    "wide": (["cc", "-D__AVX512F__"], []),  # The compiler splits vectors that the CPU lacks.
    "arm": (["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
}


def printed(folder, flags, compiler, emulator=()):
    source, program = Path(__file__).with_name("other_cpus.c"), folder / "program"
    subprocess.run([*compiler, *COMMON, *flags, f"-I{INCLUDE}", source, "-o", program], check=True)
    done = subprocess.run([*emulator, program], check=True, capture_output=True)
    return np.array(done.stdout.split(), float)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
def test_values_do_not_depend_on_the_cpu(target, tmp_path):
    compiler, emulator = TARGETS[target]
    if not all(map(shutil.which, (compiler[0], *emulator))):
        pytest.skip(f"needs {compiler[0]} and {emulator}")
    for flags in LIBRARIES:
        here = printed(tmp_path, flags, ["cc"])
        assert np.isfinite(here).all() and here.std() > 0.01
        np.testing.assert_allclose(printed(tmp_path, flags, compiler, emulator), here, 0, 2e-5)
