"""The generated CUDA C compiles with NVRTC, and on the emulator gives what NumPy gives."""

from __future__ import annotations

import numpy as np
import pytest
from gpu_helpers import (
    BATCHES,
    NVRTC,
    assert_same,
    check,
    op,
    program_of,
    random_program,
    samples_of,
    stage,
    total,
)
from native_helpers import compile_program, matmul

from dy2st_core.codegen.cuda import launches, source
from dy2st_core.codegen.loops.steps import Callback
from dy2st_core.ir import REGISTRY, literal
from dy2st_core.ir.dtypes import named
from dy2st_core.pipeline import Compilation
from dy2st_core.runtime.cuda import devices
from dy2st_core.runtime.cuda.kernels import run_kernel

pytestmark = pytest.mark.slow

# Around a warp and a block, and long enough for a block to take one row, or for several to.
SIZES = (1, 5, 31, 32, 33, 255, 256, 257, 1300, 9001)
DTYPES = ("bool", "uint8", "int16", "int32", "int64", "float32", "float64")


def whole_numbers(*shape: int, dtype: str = "float32") -> np.ndarray:
    """Every order of summation gives the same bits on these."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


def reductions(size: int):
    def function(rows, columns, cube):
        results = [total(rows * rows, 1), total(columns, 0), total(cube, 0, 2), total(cube, 1)]
        results += [total(rows), total(rows, 1, name="reduce_max"), op("argmin", columns, axis=0)]
        return [*results, rows - total(rows, 1), total(rows * rows, 0)]

    arrays = whole_numbers(3, size), whole_numbers(size, 35), whole_numbers(3, size, 2)
    return stage(function, *arrays), *arrays


def scans(size: int):
    def function(rows, columns, signs):
        return [
            *(op("cumsum", rows, axis=1, reverse=reverse) for reverse in (False, True)),
            op("cumsum", columns, axis=0),
            op("cumprod", signs, axis=0),
        ]

    arrays = whole_numbers(9, size), whole_numbers(size, 3), whole_numbers(size, dtype="int64") | 1
    return stage(function, *arrays), *arrays


def selections(size: int):
    def function(table, index, updates):
        at = {"axis": 0, "batch": 0}
        return [
            op("gather", table, index, **at) * updates,
            *(op("scatter", table, index, updates, **at, mode=mode) for mode in ("set", "add")),
            op("random_bits", index, op("iota", shape=(size,), axis=0)),
        ]

    # Fractions and many repeats: the sums match only if they are made in NumPy's order.
    random = np.random.default_rng(size)
    table, updates = (random.normal(size=(n, 3)).astype("float32") for n in (7, size))
    arrays = table, random.integers(0, 7, size), updates
    return stage(function, *arrays), *arrays


def every_dtype():
    def function(*tables):
        kinds = [f"reduce_{kind}" for kind in ("sum", "prod", "max", "min")]
        sums = [total(x, axis, name=kind) for x in tables for axis in (0, 1) for kind in kinds]
        return sums + [op("cumsum", x, axis=1) for x in tables]

    arrays = [whole_numbers(37, 300).clip(-1, 1).astype("int8").astype(dtype) for dtype in DTYPES]
    return stage(function, *arrays), *arrays


def halves():
    """Every half float through casts and arithmetic, and each kind of op that accumulates."""

    def function(index, *pairs):
        results = []
        for x, y in zip(pairs[::2], pairs[1::2], strict=True):
            wide, at = x.astype(np.dtype("float32")), {"axis": 0, "batch": 0, "mode": "add"}
            results += [wide, (wide * 1.3).astype(x.dtype), x * x + x, total(y, 1)]
            results += [op("cumsum", y, axis=1), matmul(y, y, False, True)]
            row = op("gather", y, literal(1, index.dtype), axis=0, batch=0)
            results += [op("scatter", y, index, y, **at)]
            results += [op("scatter", y, literal(2, index.dtype), row, **at)]
        return results

    arrays = [np.array([1, 1, 0, 1, 1])]
    for dtype in map(named, ("bfloat16", "float16")):
        numbers = (abs(whole_numbers(5, 3000)) + 1).astype(dtype)
        arrays += [np.arange(2**16, dtype="uint16").view(dtype), numbers]
    return stage(function, *arrays), *arrays


TEMPLATES = (reductions, scans, selections)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_primitive_compiles_for_sm_90(batch, real_cupy, launch, tmp_path):
    (tmp_path / "kernels.cu").write_text(Compilation(program_of(samples_of(batch))[0]).cuda.source)
    launch(None, NVRTC, "sm_90", tmp_path / "kernels.cu", seconds=600)


def test_each_way_of_dealing_out_threads_compiles_for_sm_90(real_cupy, launch, tmp_path):
    programs = [make(size)[0] for make in TEMPLATES for size in (33, 9001)] + [
        every_dtype()[0],
        halves()[0],
    ]
    for index, program in enumerate(programs):
        (tmp_path / f"{index}.cu").write_text(Compilation(program).cuda.source)
    launch(None, NVRTC, "sm_90", *tmp_path.glob("*.cu"), seconds=600)


def test_nvrtc_rejects_a_broken_kernel(real_cupy, launch, tmp_path):
    (tmp_path / "bad.cu").write_text(
        Compilation(scans(5)[0]).cuda.source.replace("typedef short i16;", "i16")
    )
    done = launch(None, NVRTC, "sm_90", tmp_path / "bad.cu", check=False)
    assert done.returncode and "error" in done.stderr


def assert_gives(results, name, sample):
    with np.errstate(all="ignore"):
        expected = REGISTRY[name].kernel(np, *sample.arrays, **sample.attrs)
    for wanted in map(np.asarray, expected if REGISTRY[name].multiple else [expected]):
        tolerance = 5e-7 if wanted.dtype == np.float32 else 1e-14
        assert_same(next(results).get(), wanted, tolerance, f"{name} on {sample}")


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_primitive_matches_numpy_when_compiled(batch, cupy):
    samples = samples_of(batch)
    program, arrays = program_of(samples)
    results = iter(compile_program(program, len(arrays), 0).bind([])(*arrays))
    for name, sample in samples:
        assert_gives(results, name, sample)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_each_primitive_matches_numpy_when_eager(batch, cupy):
    for name, sample in samples_of(batch):
        operands = [devices.transfer(array, 0) for array in sample.arrays]
        result = run_kernel(REGISTRY[name], operands, sample.attrs)
        assert_gives(iter(result if REGISTRY[name].multiple else [result]), name, sample)


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("make", TEMPLATES)
def test_sizes_that_do_and_do_not_fill_a_warp_or_a_block(make, size, cupy):
    check(*make(size))


@pytest.mark.parametrize("make", TEMPLATES)
def test_a_small_grid_strides_over_the_rest(make, cupy, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", 2)
    check(*make(1300))


def test_reductions_and_scans_of_every_dtype(cupy):
    check(*every_dtype())


def test_half_floats_have_kernels(cupy):
    program, *arrays = halves()
    assert not any(isinstance(step, Callback) for step in Compilation(program).cuda.steps)
    check(program, *arrays)


def test_a_long_float32_sum_keeps_its_digits(cupy):
    x = np.full(1 << 20, 0.1, "float32")
    [result] = compile_program(stage(total, x), 1, 0).bind([])(x)
    assert result.item() == pytest.approx(x.sum(dtype="float64"), rel=1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_random_program(seed, cupy, monkeypatch):
    if seed % 2:  # small reductions are then cut into parts, as large ones are
        monkeypatch.setattr(launches, "MIN_PART_TERMS", 1)
        monkeypatch.setattr(launches, "MAX_BLOCKS", 3)
    program, arrays, arguments = random_program(seed)
    check(program, *arrays, arguments=arguments)


@pytest.mark.parametrize(
    ("make", "barrier"),
    [
        (reductions, "all shares are written"),
        (reductions, "all shares are read"),
        (scans, "all totals are written"),
        (scans, "all totals are read"),
    ],
)
def test_the_emulator_notices_each_deleted_barrier(make, barrier, stand_in, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", 2)
    intact, line = source.prelude, f"__syncthreads(); /* {barrier} */"
    assert intact().count(line) == 1 and intact().count("__syncthreads") == 4
    monkeypatch.setattr(source, "prelude", lambda *headers: intact(*headers).replace(line, ""))
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        check(*make(1300))


@pytest.mark.parametrize(
    ("call", "fault"), [("__syncthreads()", "barrier"), ("__shfl_sync(~0u, 1, 0)", "shuffle")]
)
def test_the_emulator_notices_threads_that_part_ways(call, fault, stand_in):
    kernel = f"DY_KERNEL odd(i32 *p0) {{\n  if (threadIdx.x % 2) {call};\n}}"
    launch = stand_in.RawModule(code=source.prelude() + kernel).get_function("odd")
    with pytest.raises(RuntimeError, match=fault):
        launch((1,), (64,), (stand_in.empty(1, "int32"),))
