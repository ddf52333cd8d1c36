"""Every name and keyword that dy2st uses is in the installed CuPy, nvmath and cuda.core.

Two lists cover them: what the source spells out, and all that the stand-in offers, which includes
the methods and the names that are looked up at run time.
"""

from __future__ import annotations

import ast
import inspect
import json
import re
from collections import defaultdict
from pathlib import Path

import pytest

from dy2st_core.runtime.cuda import blas, graphs

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# These kernels get `xp` = NumPy only: the GPU has its own for erf, scatter and the reductions.
NUMPY_ONLY = {"cupy.add.at", "cupy.add.reduce", "cupy.multiply.reduce"}
CODES = {"float16": "R_16F", "bfloat16": "R_16BF", "float32": "R_32F", "float64": "R_64F"}
CODES |= {"complex64": "C_32F", "complex128": "C_64F"}
# Attributes of objects that CuPy returns, under the names of their classes.
ON_RESULTS = {
    "cupy.cuda.Stream.synchronize": [],
    "cupy.cuda.Stream.__enter__": [],
    "cupy.cuda.Event.record": [],
    "cupy.cuda.Event.synchronize": [],
    "cupy.cuda.MemoryPointer.memset_async": [],
    "cupy.cuda.Device.use": [],
    "cupy.cuda.Device.id": [],
    "cupy.cuda.Device.__enter__": [],
    "cupy.cuda.MemoryPointer.ptr": [],
    "cupy.cuda.MemoryPointer.__add__": [],
    "cupy.cuda.MemoryPointer.copy_from_device_async": [],
    "cupy.RawModule.get_function": [],
    "cupy.RawKernel.__call__": [],
    "cupy.ndarray.device": [],
}


@pytest.fixture
def missing(real_cupy, launch):
    def run(names):
        listing = json.dumps({name: sorted(keywords) for name, keywords in names.items()})
        return json.loads(launch(None, Path(__file__).with_name("cupy_names.py"), listing).stdout)

    return run


def test_the_names_in_the_source(missing):
    names = defaultdict(set)
    for path in [*ROOT.glob("dy2st/**/*.py"), *ROOT.glob("core/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            callee, keywords = (node.func, node.keywords) if type(node) is ast.Call else (node, [])
            if isinstance(callee, ast.Attribute):
                name = re.sub(r"^xp\.", "cupy.", ast.unparse(callee))
                if re.fullmatch(r"cupyx?(\.\w+)+", name) and name not in NUMPY_ONLY:
                    names[name].update(keyword.arg for keyword in keywords if keyword.arg)
    assert {"order"} <= names["cupy.asarray"] and len(names) > 40
    assert missing(names) == []


def test_all_that_the_stand_in_offers(stand_in, missing):
    import cupy
    import cupyx

    names = dict(ON_RESULTS)
    spaces = {"cupy": cupy, "cupyx": cupyx, "cupy.ndarray": cupy.ndarray}
    spaces |= {"cupy.linalg": cupy.linalg, "cupy.cuda": cupy.cuda, "cupy.fft": cupy.fft}
    for prefix, space in spaces.items():
        for name, thing in vars(space).items():
            is_operator = re.fullmatch("__[a-z_]+__", name) and inspect.isfunction(thing)
            is_import = inspect.ismodule(thing) or name in ("Path", "SimpleNamespace")
            if is_operator or not (name.startswith("_") or is_import):
                names[f"{prefix}.{name}"] = [] if is_operator else _keywords(thing)
    assert names["cupy.ndarray.get"] == ["out", "blocking"] and len(names) > 120
    assert missing(names) == []


def test_cublas_and_graphs_take_what_their_stand_ins_do(stand_in, real_cupy, launch):
    from cuda import core
    from nvmath.bindings import cublas

    called = "create set_stream set_workspace set_math_mode gemm_strided_batched_ex_64".split()
    ours = {f"nvmath.bindings.cublas.{name}": getattr(cublas, name) for name in called}
    ours["nvmath.bindings.cublas.gemm_strided_batched_ex"] = cublas.gemm_strided_batched_ex_64
    for kind in (core.Device, core.Stream, core.GraphBuilder, core.GraphCondition, core.Graph):
        home = "cuda.core.graph" if kind.__name__.startswith("Graph") else "cuda.core"
        public = [name for name in vars(kind) if name[0] != "_" or name == "__cuda_stream__"]
        ours |= {f"{home}.{kind.__name__}.{name}": getattr(kind, name) for name in public}
    real = json.loads(launch(None, Path(__file__).with_name("nvidia_names.py"), *ours).stdout)

    assert len(ours) > 16
    for name, thing in ours.items():
        params = [] if isinstance(thing, property) else inspect.signature(thing).parameters
        params = [param for param in params if param != "self"]
        names, required = real["signatures"][name]
        assert params == names[: len(params)] and len(params) >= required, name
    gemm = real["signatures"]["nvmath.bindings.cublas.gemm_strided_batched_ex"][0]
    assert real["raw_gemm"] == [name.replace("_", "") for name in gemm]
    constants = real["constants"]
    assert blas.DATA_TYPES == {name: constants[f"CUDA_{code}"] for name, code in CODES.items()}
    for name in ("COMPUTE_32F", "COMPUTE_64F", "COMPUTE_32F_FAST_TF32"):
        assert getattr(blas, name) == constants[name]
    reduction = "DISALLOW_REDUCED_PRECISION_REDUCTION"
    assert (getattr(blas, reduction), blas.DEFAULT_ALGORITHM) == (
        constants[reduction],
        constants["DEFAULT"],
    )
    assert (constants["N"], constants["T"]) == (0, 1)


def test_the_kernels_that_steer_graphs_compile_for_sm_90(real_cupy, launch, tmp_path):
    (tmp_path / "decisions.cu").write_text(graphs.DECISIONS)
    launch(None, Path(__file__).with_name("nvrtc.py"), "sm_90", tmp_path / "decisions.cu")


def _keywords(thing) -> list[str]:
    if hasattr(thing, "keywords"):
        return thing.keywords
    if not (inspect.isfunction(thing) or getattr(thing, "__module__", "").startswith("cupy")):
        return []
    params = inspect.signature(thing).parameters.values()
    return [param.name for param in params if param.default is not param.empty]


def test_the_check_notices_what_cupy_lacks(missing):
    lacking = {"cupy.errstate": [], "cupy.take": ["mode"], "cupy.ndarray.max": ["initial"]}
    assert missing(lacking) == ["cupy.errstate", "cupy.take(mode=)", "cupy.ndarray.max(initial=)"]


def test_the_real_cupy_with_no_gpu_says_what_is_missing(real_cupy, launch):
    script = "import dy2st; dy2st.set_device('gpu')"
    done = launch(None, "-c", script, env={"CUDA_VISIBLE_DEVICES": ""}, check=False)
    assert re.search("RuntimeError: .*(needs the NVIDIA driver|see no GPU)", done.stderr)
