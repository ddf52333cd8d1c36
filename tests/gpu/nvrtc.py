"""Compiles CUDA C with the real NVRTC, with no driver: `nvrtc.py [--OPTION] sm_90 FILE...`.

It is a program of its own because the tests put a stand-in in CuPy's place.
"""

import sys
from pathlib import Path

from cupy_backends.cuda.libs import nvrtc

from dy2st_core.codegen.cuda import OPTIONS


def compile_to_cubin(path: Path, architecture: str, options: list[str]) -> None:
    program = nvrtc.createProgram(path.read_text(), path.name, [], [])
    try:
        # CuPy adds the last two.
        nvrtc.compileProgram(program, [*OPTIONS, *options, "-ftz=true", f"-arch={architecture}"])
        assert nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        sys.exit(nvrtc.getProgramLog(program)[:4000])
    finally:
        nvrtc.destroyProgram(program)


if __name__ == "__main__":
    flags = [word for word in sys.argv[1:] if word.startswith("--")]
    target, *names = (word for word in sys.argv[1:] if word not in flags)
    for name in names:
        compile_to_cubin(Path(name), target, flags)
