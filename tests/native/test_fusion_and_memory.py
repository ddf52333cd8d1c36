"""The shape of generated code: what fuses, what is copied, and how much memory it takes."""

from __future__ import annotations

import re
import subprocess

import numpy as np
import pytest
from native_helpers import branch, check, loop, matmul, op, stage, total

from dy2st_core.ir import literal
from dy2st_core.ir.dtypes import INT64
from dy2st_core.runtime.cpu.compiler import find_compiler

ZERO = literal(0, INT64)


@pytest.fixture(autouse=True)
def two_threads(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("DY2ST_NUM_THREADS", "2")


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def softmax(x):
    weights = op("exp", x - total(x, x.ndim - 1, name="reduce_max"))
    return weights / total(weights, x.ndim - 1)


def layer_norm(x, scale):
    centred = x - total(x, 1) / x.shape[1]
    return centred / op("sqrt", total(centred * centred, 1) / x.shape[1] + 1e-5) * scale


def adam(gradient, weight, mean, square):
    mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient * gradient
    return [weight - 0.1 * mean / (op("sqrt", square) + 1e-8), mean, square]


def test_views_and_elementwise_ops_are_one_kernel_with_no_temporary() -> None:
    def function(x, bias):
        y = op("reshape", op("transpose", x * 2, perm=(1, 0)) + bias, shape=(3, 2, 8))
        return op("flip", op("slice", y, bounds=(None, None, (1, 8, 2))), axes=(0,)) - 1

    arrays = normal(8, 6), normal(8)
    executable = check(stage(function, *arrays), *arrays)
    assert (executable.kernel_count, executable.arena_bytes) == (1, 0)


def test_row_reductions_fuse_and_keep_only_a_tile_of_temporaries() -> None:
    arrays = normal(1001, 250), normal(250)
    program = stage(lambda x, scale: softmax(layer_norm(x, scale)), *arrays)
    executable = check(program, *arrays, tolerance=1e-5)
    assert executable.kernel_count == 1
    assert executable.arena_bytes < arrays[0].nbytes / 8


def test_bias_and_activation_are_the_epilogue_of_a_product() -> None:
    arrays = normal(400, 60), normal(60, 70), normal(70)
    program = stage(lambda x, w, b: op("tanh", matmul(x, w) + b), *arrays)
    assert check(program, *arrays, tolerance=1e-5).kernel_count == 1


def test_attention_never_holds_all_its_scores() -> None:
    def function(*operands):
        q, k, v = (op("transpose", x, perm=(0, 2, 1, 3)) for x in operands)
        return matmul(softmax(matmul(q, k, flip_y=True)), v)

    arrays = [normal(4, 96, 4, 16) * scale for scale in (0.5, -0.3, 1)]
    executable = check(stage(function, *arrays), *arrays, tolerance=1e-5)
    assert executable.kernel_count == 1
    assert executable.arena_bytes < 4 * 4 * 96 * 96 * 4 / 2


def test_an_optimizer_update_is_one_pass_in_place_even_before_a_check() -> None:
    def function(index, *state):
        updates = adam(*state)
        op("check_index", index, literal(3, INT64), wrap=False)
        return updates

    arrays = [
        np.array(1),
        normal(300, 70),
        normal(70, 300).T,
        normal(300, 70),
        normal(300, 70) ** 2,
    ]
    executable = check(stage(function, *arrays, updates={0: 2, 1: 3, 2: 4}), *arrays, arguments=2)
    assert sum("sqrt" in kernel for kernel in executable.kernels) == 1
    assert executable.kernel_count == 2
    assert executable.arena_bytes <= 128
    assert "memcpy" not in executable.source


def test_a_carried_cache_is_patched_in_place() -> None:
    def function(row):
        def body(n, cache):
            def write():
                return [op("scatter", cache, n, row * total(cache), axis=0, batch=0, mode="set")]

            return [n + 1, *branch((n % 2).equals(0), write, lambda: [cache])]

        cache = op("expand", literal(1 / 64, row.dtype), shape=(500, 64))
        return total(loop(lambda n, _: n < 4, body, ZERO, cache)[1])

    executable = check(stage(function, normal(64)), normal(64), tolerance=1e-3)
    assert executable.arena_bytes < 1.1 * 500 * 64 * 4
    assert not re.search(rf"memcpy.*, {500 * 64 * 4}\);", executable.source)


def test_layers_share_their_functions_and_their_memory() -> None:
    def stack(layers):
        def function(x, w, scale):
            for _ in range(layers):
                x = x + op("tanh", matmul(layer_norm(x, scale), w))
            return x

        arrays = normal(16, 64), normal(64, 64) / 8, normal(64)
        return check(stage(function, *arrays), *arrays, tolerance=1e-4)

    few, many = stack(3), stack(12)
    assert few.source.count("DY_KERNEL") == many.source.count("DY_KERNEL")
    assert many.arena_bytes <= few.arena_bytes


def test_the_trips_of_an_unrolled_loop_share_their_functions() -> None:
    def function(xs, w, h):
        for t in range(30):
            x = op("slice", xs, bounds=((4 * t, 4 * t + 4, 1), None))
            h = op("tanh", matmul(x, w) + matmul(h, w) / (t + 2.1) + x)
        return h

    arrays = normal(120, 8), normal(8, 8) / 4, normal(4, 8)
    assert check(stage(function, *arrays), *arrays, tolerance=1e-5).source.count("DY_KERNEL") <= 3


def test_a_shared_weight_gets_one_product_and_not_one_for_each_item() -> None:
    arrays = normal(50, 60, 4), normal(50, 70, 4)
    program = stage(lambda x, y: matmul(x, y, flip_y=True, sum_batch=True), *arrays)
    executable = check(program, *arrays, tolerance=1e-4)
    assert executable.kernels[-1].startswith("matmul 60x200x70")


def test_a_program_that_only_moves_data_builds_nothing() -> None:
    def function(x):
        return [x, op("concat", x, op("flip", x, axes=(0,)), axis=1)]

    assert check(stage(function, normal(2, 3)), normal(2, 3)).source is None


def test_gcc_vectorises_every_inner_loop(tmp_path) -> None:
    compiler = find_compiler()
    if "-fno-tree-pre" not in compiler.flags or "-march=native" not in compiler.flags:
        pytest.skip("the report is gcc's, and the loops are chosen for x86")

    def function(x, scale, on):
        y = softmax(op("where", x > scale, op("erf", x), op("tanh", x)))
        y = op("where", on, op("log", y), op("maximum", y, x))
        return [*adam(y, x, x, y), total(layer_norm(y, scale), 0), op("sign", y) * op("abs", x)]

    arrays = normal(32, 64), normal(64), np.array(True)
    source = check(stage(function, *arrays), *arrays, tolerance=1e-3).source
    (tmp_path / "k.c").write_text(source)
    # Without the second option, a fill becomes a call of memset and is not reported.
    options = ["-fopt-info-vec", "-fno-tree-loop-distribute-patterns", "-march=haswell"]
    command = [compiler.command[0], *compiler.flags, *options, "-c", "k.c"]
    report = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True, check=True
    ).stderr
    vectorised = {int(line) for line in re.findall(r"k\.c:(\d+):\d+: optimized: loop", report)}
    lines = source.splitlines()
    starts = [number for number, line in enumerate(lines, 1) if "omp simd" in line]
    assert len(starts) > 4
    for start in starts:
        end = next(n for n in range(start, len(lines)) if lines[n].strip() == "}")
        assert vectorised & set(range(start, end + 2)), "\n".join(lines[start:end])
