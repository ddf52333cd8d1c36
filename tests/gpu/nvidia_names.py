"""Prints, as JSON, the real signatures of the given names, and cuBLAS's constants."""

import importlib.util
import inspect
import json
import pkgutil
import re
import sys
from pathlib import Path

import nvmath
from nvmath.bindings import cublas


def params_in(heading: str) -> list[str]:
    """Of a Cython signature, where a C type may come before a name, or an annotation after it."""
    inside = re.sub(r"\[.*?\]", "", heading[heading.index("(") + 1 : heading.rindex(")")])
    return [param.strip() for param in inside.split(",") if param.strip() not in ("", "self")]


def name_of(param: str) -> str:
    return re.split("[:=]", param)[0].split()[-1]


def signature_of(name: str) -> tuple[list[str], int]:
    """The names of its params, and how many have no default."""
    thing = pkgutil.resolve_name(name)
    if inspect.isdatadescriptor(thing):
        return [], 0
    params = params_in(thing.__doc__.partition("\n")[0].partition(" -> ")[0])
    return [*map(name_of, params)], sum("=" not in param for param in params)


def raw_gemm() -> list[str]:
    """CuPy's binding does not load without cuBLAS itself, so this reads its docstrings."""
    folder = Path(importlib.util.find_spec("cupy_backends").origin).parent / "cuda" / "libs"
    binary = next(folder.glob("cublas.*.so")).read_bytes()
    assert b"create() -> " in binary and b"setMathMode(intptr_t handle, int mode)" in binary
    heading = re.search(rb"gemmStridedBatchedEx\(intptr_t.*?\)", binary)[0].decode()
    return [name_of(param).lower() for param in params_in(heading)]


enums = nvmath.CudaDataType, cublas.ComputeType, cublas.Math, cublas.GemmAlgo, cublas.Operation
found = {
    "signatures": {name: signature_of(name) for name in sys.argv[1:]},
    "raw_gemm": raw_gemm(),
    "constants": {name: int(value) for enum in enums for name, value in enum.__members__.items()},
}
print(json.dumps(found))
