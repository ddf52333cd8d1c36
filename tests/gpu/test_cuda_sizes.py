"""Kernels for sizes that only the run knows give the CPU's results, whatever the sizes."""

from __future__ import annotations

import os
import re
from unittest import mock

import numpy as np
import pytest
from gpu_helpers import CASES, NVRTC, assert_same, check_case, check_random_function

import dy2st
import dy2st.nn.functional as F
from dy2st.static import InputSpec
from dy2st_core.codegen import cuda
from dy2st_core.codegen.cuda import launches
from dy2st_core.pipeline import Compilation

# A fallback to eager mode would leave nothing to check.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")]

# Around a warp and a block, and long enough for several blocks to take one row.
LENGTHS = (40, 5, 0, 1, 31, 33, 256, 257, 9001, 2)


@pytest.fixture
def builds(cupy):
    """Counts the Programs for which CUDA C is generated."""
    with mock.patch.object(cuda, "generate", wraps=cuda.generate) as generate:
        yield generate


def assert_as_on_the_cpu(function, calls, tolerance=0.0):
    """Compiled on the GPU against eager on the CPU. A dim that differs between calls is open."""
    specs = [
        InputSpec(
            [n[0] if len(set(n)) == 1 else None for n in np.transpose([x.shape for x in xs])],
            xs[0].dtype,
        )
        for xs in zip(*calls, strict=True)
    ]
    compiled = dy2st.to_static(function, input_spec=specs, full_graph=True)
    for arrays in calls:
        expected = function(*(dy2st.to_tensor(x, place="cpu") for x in arrays))
        on_gpu = [dy2st.to_tensor(x, place="gpu") for x in arrays]
        for found, again, wanted in zip(
            compiled(*on_gpu), compiled(*on_gpu), expected, strict=True
        ):
            assert_same(found.numpy(), wanted.numpy(), tolerance, f"for {arrays[0].shape}")
            assert found.is_cuda and found.numpy().tobytes() == again.numpy().tobytes()


def whole_numbers(*shape):
    """Every order of summation gives the same bits on these."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype("float32")


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("float32")


def every_kind_of_kernel(rows, columns, index):
    sums = [(rows * rows).sum(1), rows.sum(0), rows.sum(), columns.sum(0), (rows > 2).any(1)]
    scans = [rows.cumsum(1), columns.cumsum(0), rows.flip(1).cumsum(1)]
    table = rows[:, :0].sum(1)[:, None] + dy2st.zeros_like(columns.sum(0))
    return [*sums, *scans, rows @ columns, dy2st.index_add(table, index, 0, columns)]


def calls_of_every_length():
    return [
        (whole_numbers(3 + n % 2, n), whole_numbers(n, 5 + n % 3), np.arange(n) % 3)
        for n in LENGTHS
    ]


@pytest.mark.parametrize("blocks", [2, launches.MAX_BLOCKS])
def test_any_length_costs_one_more_build(blocks, builds, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", blocks)
    assert_as_on_the_cpu(every_kind_of_kernel, calls_of_every_length())
    assert builds.call_count == 2


def test_a_wrong_guess_costs_a_third(builds):
    calls = [
        (whole_numbers(m), whole_numbers(n)) for m, n in [(2, 2), (3, 3), (4, 1), (1, 5), (6, 6)]
    ]
    assert_as_on_the_cpu(lambda x, y: [x * y], calls)
    assert builds.call_count == 3


def test_symbolic_kernels_compile_for_sm_90(real_cupy, launch, tmp_path):
    specs = [InputSpec([None, None]), InputSpec([None, None]), InputSpec([None], "int64")]
    compiled = dy2st.to_static(every_kind_of_kernel, input_spec=specs)
    compiled(*map(dy2st.to_tensor, calls_of_every_length()[0]))
    source = Compilation(compiled.main_program, len(specs)).cuda.source
    for kind in ("map", "reduce", "scan", "scatter"):  # by itself, or as part of a batch
        assert re.search(rf"^DY_(KERNEL|SHARED_BODY) {kind}_", source, re.MULTILINE)
    assert "i64 s0" in source and not re.search(r"for \(u32 .*\bs\d", source)
    (tmp_path / "kernels.cu").write_text(source)
    launch(None, NVRTC, "sm_90", tmp_path / "kernels.cu", seconds=600)


@pytest.mark.skipif(not os.environ.get("DEVICE"), reason="takes minutes on the emulator")
def test_more_points_than_32_bits_can_count(gpu):
    count = dy2st.to_static(lambda n: (dy2st.arange(n) % 2).sum())
    assert int(count(dy2st.to_tensor(2**32 + 1000))) == 2**31 + 500


def test_a_long_float32_sum_of_a_run_time_length_keeps_its_digits(cupy):
    calls = [(np.full(n, 0.1, "float32"),) for n in (3, 4, 1 << 19)]
    assert_as_on_the_cpu(lambda x: [x.sum()], calls, tolerance=1e-6)


@pytest.mark.parametrize("name", CASES)
def test_odd_sizes_give_eagers_result_or_error(name, gpu):
    check_case(name)


@pytest.mark.parametrize("seed", [0, 2, 3, 4, 5, 11, 16])
def test_random_function(seed, gpu, monkeypatch):
    if seed % 2:  # small reductions are then cut into parts, as large ones are
        monkeypatch.setattr(launches, "MIN_PART_TERMS", 1)
    check_random_function(seed, calls=4)


def test_a_mixture_of_experts_and_its_gradients(builds):
    def experts(x, router, weights):
        x, weights = x.detach(), weights.detach()
        x.stop_gradient = weights.stop_gradient = False
        scores, chosen = dy2st.topk(x @ router, 2)
        gates, y = F.softmax(scores, -1), x
        for expert in range(3):
            rows, ranks = dy2st.nonzero(chosen == expert, as_tuple=True)
            output = F.gelu(x[rows] @ weights[expert])
            y = dy2st.index_add(y, rows, 0, gates[rows, ranks][:, None] * output)
        return [y.detach(), *dy2st.grad(y.square().sum(), [x, weights])]

    calls = [(normal(n, 4), normal(4, 3), normal(3, 4, 4)) for n in (9, 40, 1, 17)]
    assert_as_on_the_cpu(experts, calls, tolerance=1e-3)
    assert builds.call_count <= 3


def test_sampling_with_a_cache_that_grows(builds):
    def sample(tokens, table, uniforms):
        cache = table[tokens].reshape([-1, 2, 3]).transpose([1, 0, 2])
        for step in dy2st.arange(uniforms.shape[0]):
            weights = F.softmax(cache[:, -1:] @ cache.transpose([0, 2, 1]), -1)
            logits = table @ (weights @ cache).flatten()
            logits = logits.masked_fill(logits < dy2st.topk(logits, 5)[0][-1], -np.inf)
            order = dy2st.argsort(logits, descending=True)
            token = order[(F.softmax(logits[order] / 9, -1).cumsum(0) < uniforms[step]).sum()]
            tokens = dy2st.concat([tokens, token.reshape([1])])
            cache = dy2st.concat([cache, table[token].reshape([2, 1, 3])], 1)
        return [tokens, cache]

    uniforms = np.random.default_rng(0).uniform(0, 0.99, 14).astype("float32")
    calls = [(np.arange(n), normal(11, 6), uniforms[n:]) for n in (3, 1, 8)]
    assert_as_on_the_cpu(sample, calls)
    assert builds.call_count <= 3


def test_suppression_with_a_tensor_that_shrinks(builds):
    def suppress(places, scores):
        places, scores = places[scores > 0], scores[scores > 0]
        order, kept = dy2st.argsort(scores, descending=True), []
        while order.shape[0] > 0:
            best, rest = order[0], order[1:]
            kept.append(best)
            order = rest[(places[rest] - places[best]).abs().sum(1) > 1]
        return [places[dy2st.stack(kept)]]

    assert_as_on_the_cpu(suppress, [(normal(n, 2), normal(n)) for n in (30, 12, 300)])
    assert builds.call_count <= 3


def test_eager_scatter_builds_no_more_for_other_sizes(gpu):
    def added(rows, count):
        x, index = whole_numbers(rows, 2), np.arange(count) % rows
        found = dy2st.index_add(
            dy2st.to_tensor(x), dy2st.to_tensor(index), 0, dy2st.ones([count, 2])
        )
        np.add.at(x, index, 1)
        assert_same(found.numpy(), x)

    added(3, 4)
    with mock.patch.object(gpu, "RawModule", side_effect=AssertionError):
        for rows, count in [(5, 300), (1, 1), (300, 2), (2, 0)]:
            added(rows, count)


@pytest.mark.parametrize("mode", ["amax", "amin", "mul", "add"])
def test_ops_that_are_routines_on_the_cpu(mode, cupy):
    def function(x, index):
        scattered = dy2st.put_along_axis(dy2st.ones_like(x), index, x, 0, reduce=mode)
        ordered, counts = x.sort(), dy2st.bincount(index)
        found = [dy2st.searchsorted(ordered, x), dy2st.unique(index), *dy2st.topk(x, 2)]
        return [scattered, ordered, counts, *found, *x.cummax(0), index[:, None] @ counts[None, :]]

    assert_as_on_the_cpu(function, [(whole_numbers(n), np.arange(n) // 3) for n in (7, 2, 300)])


@pytest.fixture
def counter(gpu):
    """A compiled function whose result has a run-time size, and the state that it updates."""
    steps = dy2st.zeros([2])

    @dy2st.to_static
    def count(n):
        numbers = dy2st.arange(n) + n
        steps.add_(1)
        return numbers

    return lambda n: count(dy2st.to_tensor(n)), steps


def test_slots_are_kept_between_calls(counter, stand_in):
    count, _ = counter
    first = count(1000)
    with mock.patch.object(stand_in, "empty", wraps=stand_in.empty) as allocate:
        assert count(3).tolist() == [3, 4, 5]
    assert not allocate.called and first.tolist() == [*range(1000, 2000)]


def test_a_result_that_cannot_be_copied_out_keeps_its_slot(counter, stand_in):
    count, steps = counter
    count(5)
    with mock.patch.object(stand_in.ndarray, "copy", side_effect=MemoryError) as copy:
        kept = count(3)
    assert copy.called and count(2).tolist() == [2, 3]
    assert kept.tolist() == [3, 4, 5] and steps.tolist() == [3, 3]
