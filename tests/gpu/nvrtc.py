"""Compiles CUDA C with the real NVRTC, which needs no driver: `python nvrtc.py sm_90 FILE...`.

It is a program of its own because the tests put a stand-in in CuPy's place.
"""

import sys
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

from dy2st_core.codegen.cuda import OPTIONS


def compile_to_cubin(path: Path, architecture: str) -> None:
    program = nvrtc.createProgram(path.read_text(), path.name, [], [])
    try:
        # CuPy adds the last two.
        nvrtc.compileProgram(program, [*OPTIONS, "-ftz=true", f"-arch={architecture}"])
        assert nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program)[:4000])
    finally:
        nvrtc.destroyProgram(program)


if __name__ == "__main__":
    for name in sys.argv[2:]:
        compile_to_cubin(Path(name), sys.argv[1])
