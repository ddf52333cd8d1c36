"""Chains, batches, scatters, sorts, scans and attention: their results, and their launches."""

from __future__ import annotations

from unittest import mock

import numpy as np
import pytest
from gpu_helpers import NVRTC, assert_same, benchmark

import dy2st
import dy2st.nn.functional as F
from dy2st.jit.function import Switch
from dy2st.static import InputSpec
from dy2st_core.codegen import cuda
from dy2st_core.codegen.cuda import launches
from dy2st_core.codegen.loops.steps import Callback, Copy, Product, walk

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def plan_of(function, *arguments):
    """What a GPU would run. It needs none."""
    plans, generate = [], cuda.generate
    with mock.patch.object(cuda, "generate", lambda *x: plans.append(generate(*x)) or plans[0]):
        function.explain(*arguments).stage("cuda")
    return plans[0]


def kinds_of(function, *arrays):
    plan = plan_of(dy2st.to_static(function), *map(dy2st.to_tensor, arrays))
    assert not any(isinstance(step, Callback) for step in plan.steps)
    return [call.name.rpartition("_")[0] for call in plan.calls.values()]


def with_gradients(function):
    """Takes the output's gradient first. Gives the output, and the gradients of the floats."""

    def both(grad, *inputs):
        inputs = [x.detach() for x in inputs]
        floats = [x for x in inputs if x.is_floating_point()]
        for x in floats:
            x.stop_gradient = False
        out = function(*inputs)
        return [out.detach(), *dy2st.grad(out, floats, grad)]

    return both


def assert_as_on_the_cpu(*calls, tolerance=0.0):
    """A call is a list of (function, *arrays), which share a build. Dims that vary are open.

    Each is checked against eager mode, relative to a result's largest element, and must repeat.
    """

    def run_all(*tensors):
        remaining = iter(tensors)
        return [y for function, *xs in calls[0] for y in function(*[next(remaining) for _ in xs])]

    arrays = [[x for _, *xs in call for x in xs] for call in calls]
    specs = [
        InputSpec([n[0] if len({*n}) == 1 else None for n in zip(*map(np.shape, xs))], xs[0].dtype)  # noqa: B905
        for xs in zip(*arrays, strict=True)
    ]
    compiled = dy2st.to_static(run_all, input_spec=specs, full_graph=True)
    for given in arrays:
        expected = run_all(*(dy2st.to_tensor(x, place="cpu") for x in given))
        on_gpu = [dy2st.to_tensor(x, place="gpu") for x in given]
        results = zip(compiled(*on_gpu), compiled(*on_gpu), expected, strict=True)
        for number, tensors in enumerate(results):
            found, again, wanted = (x.numpy() for x in tensors)
            assert found.dtype == wanted.dtype and found.tobytes() == again.tobytes()
            found, wanted = found.astype("float64"), wanted.astype("float64")
            most = tolerance * abs(wanted[np.isfinite(wanted)]).max(initial=0)
            note = f"result {number}, for {given[0].shape}"
            np.testing.assert_allclose(found, wanted, 0, most, err_msg=note, strict=True)


# ---- Chains and batches ----

ROW_OPS = {
    "softmax": F.softmax,
    "log_softmax": F.log_softmax,
    "layer_norm": lambda x, w: F.layer_norm(x, x.shape[-1:], w, w),
    "rms_norm": lambda x, w: F.rms_norm(x, x.shape[-1:], w)[0],
}


def cross_entropy(x, labels):
    return F.cross_entropy(x, labels, reduction="none")


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ROW_OPS)
def test_an_op_along_rows_is_one_kernel_with_its_gradient(name, dtype):
    x, w = dy2st.empty([1024, 768], dtype), dy2st.empty([768], dtype)
    inputs = [x, w] if "norm" in name else [x]
    assert kinds_of(ROW_OPS[name], *inputs) == ["chain"]
    kinds = kinds_of(with_gradients(ROW_OPS[name]), x, *inputs)
    # What follows finishes the sums across rows, which give the gradient of the weights.
    assert kinds[0] == "chain" and len(kinds) <= (3 if "norm" in name else 1)


def test_cross_entropy_and_softmax_along_any_axis_are_one_kernel():
    x, labels = normal(8, 50257), np.arange(8)
    checked = kinds_of(with_gradients(cross_entropy), x[:, 0], x, labels)
    assert checked.count("chain") == 1 and checked[-1] == "chain"
    assert kinds_of(lambda x: F.softmax(x, 1), normal(32, 10, 8, 8)) == ["chain"]
    assert kinds_of(lambda x: F.instance_norm(x), normal(32, 10, 8, 8)) == ["chain"]


def chains(rows, width):
    x, grad, w = normal(rows, width), normal(rows, width, seed=1), normal(width)
    labels, cube = np.arange(rows) % width, normal(2, rows, width)
    return [
        (with_gradients(lambda x, w: ROW_OPS["rms_norm"](F.log_softmax(x), w)), grad, x, w),
        (with_gradients(lambda x, w: F.layer_norm(x, w.shape, w, w)), grad, x, w),
        (with_gradients(cross_entropy), grad[:, 0], x, labels),
        (with_gradients(lambda x: F.softmax(x, 1)), cube, cube),
        # Each thread reads what others wrote.
        (lambda x: [F.softmax(x).flip(1) / x.abs().sum(1, keepdim=True), x.argmax(1)], x),
    ]


@pytest.mark.parametrize(
    "shapes", [[(37, 300), (5, 300), (0, 300)], [(3, 9001), (9, 33), (70, 2), (2, 1300)]]
)
def test_chains_give_eagers_results(shapes, cupy, monkeypatch):
    monkeypatch.setattr(launches, "MAX_BLOCKS", 3)
    assert_as_on_the_cpu(*(chains(*shape) for shape in shapes), tolerance=2e-5)


def test_an_optimizer_updates_many_tensors_in_each_launch(gpu, stand_in):
    def train(wrap):
        weights = [dy2st.nn.Parameter(dy2st.to_tensor(normal(3 + n % 2 * 300))) for n in range(70)]
        optimizer = dy2st.optimizer.AdamW(0.1, parameters=weights)
        step = wrap(optimizer.step)
        for turn in range(3):
            for number, weight in enumerate(weights):
                weight.grad = None if turn and number % 3 == turn else weight.detach().sin()
            stand_in._arrays.events.clear()
            step()
        return stand_in._arrays.events["launch"], dy2st.concat(weights).numpy()

    count, found = train(dy2st.to_static)
    dy2st.set_device("cpu")
    assert_same(found, train(lambda step: step)[1], 1e-5)
    assert count <= 6


def test_a_step_of_the_gpt_benchmark_makes_at_most_200_launches_and_products(monkeypatch):
    def intercept(function, arguments, _):
        raise StopIteration(plan_of(function, *arguments))

    monkeypatch.setattr(Switch, "intercept", intercept)
    with pytest.raises(StopIteration) as stopped:
        benchmark("with_paddle_api").build("dy2st", benchmark("models").workload("gpt"), "cpu")(0)
    plan = stopped.value.value
    work = [x for x in walk(plan.steps) if x in plan.calls or isinstance(x, (Product, Copy))]
    assert 75 < len(work) <= 200
    assert not any(isinstance(step, Callback) for step in plan.steps)


# ---- Scatters, sorts and scans ----


def scatters(count, places):
    random = np.random.default_rng(count)
    # Most go to one place, whose run then has whole spans.
    index = np.where(random.random((2, count)) < 0.9, 1, random.integers(0, places, (2, count)))
    updates = random.integers(-3, 4, (2, count)).astype("float32")

    def along_rows(x, index, updates):
        modes = "assign", "add", "amax"
        return [dy2st.put_along_axis(x, index, updates, 1, mode, broadcast=False) for mode in modes]

    def whole_rows(x, index, updates):
        return [dy2st.index_add(x.T, index[0], 0, updates.T), dy2st.bincount(index[1])]

    x = random.integers(-3, 4, (2, places)).astype("float32")
    return [(function, x, index, updates) for function in (along_rows, whole_rows)]


def test_scatters_give_eagers_results_however_often_an_index_recurs(cupy):
    assert_as_on_the_cpu(
        *(scatters(*sizes) for sizes in [(7001, 50), (40, 900), (0, 3), (9001, 2)])
    )


def test_scatters_share_a_sort_only_while_their_index_is_the_same(cupy):
    def added(x, index, rows):
        index = index.clone()
        first, second = (
            dy2st.index_add(x, index, 0, rows),
            dy2st.index_add(x[:, 0], index, 0, rows[:, 1]),
        )
        index[3] = 4
        return [
            first,
            second,
            dy2st.index_add(x, index, 0, rows),
            dy2st.index_add(x, index.flip(0), 0, rows),
        ]

    arrays = normal(5, 3), np.arange(40) % 3, normal(40, 3)
    assert kinds_of(added, *arrays).count("sort_tiles") == 3
    assert_as_on_the_cpu([(added, *arrays)])


def test_the_threads_of_a_scatter_grow_only_with_its_indices():
    def threads(count):
        added = dy2st.to_static(lambda x, index, rows: dy2st.index_add(x, index, 0, rows))
        arguments = dy2st.ones([50257, 8]), dy2st.zeros([count], "int64"), dy2st.ones([count, 8])
        calls = plan_of(added, *arguments).calls.values()
        assert "scatter" not in [call.name.rpartition("_")[0] for call in calls]  # the serial kind
        return next(
            call.blocks for call in calls if "runs" in call.name and "merge" not in call.name
        )

    assert [threads(count) * launches.THREADS for count in (1024, 65536)] == [8 * 1024, 8 * 65536]


def orderings(rows, n):
    x = (normal(rows, n) * 20).round()
    x[:, 1::7], x[:, 2::11], x[:, 3::13] = np.nan, -0.0, np.inf

    def sorts(x, wide):
        orders = [dy2st.argsort(x, 1, descending=True), dy2st.argsort(wide, 1), dy2st.argsort(x, 0)]
        tops = [dy2st.topk(x, 3, 1)[1], dy2st.topk(wide, wide.shape[1] // 2 + 1, 1, False)[1]]
        found = dy2st.searchsorted(x.sort(1), x, right=True), dy2st.nonzero(x > 9)
        return [*orders, *tops, *found, dy2st.unique(wide.T % 3, axis=0)]

    def scans(x, wide):
        running = *x.cummax(1), *wide.cummin(1), wide.cumsum(1), wide.T.tile([1, 5]).cumsum(0)
        return [*running, (wide > 0).cumsum(1)]

    return [(function, x, (normal(rows, n) * 9).astype("int64")) for function in (sorts, scans)]


def test_sorts_searches_and_scans_give_eagers_results(cupy):
    shapes = (2, 4500), (9, 70), (1, 2048), (1, 8300)
    assert_as_on_the_cpu(*(orderings(*shape) for shape in shapes))
    kinds = kinds_of(lambda x: dy2st.topk(x, 50)[1], normal(4, 50257))
    assert kinds == ["sort_tiles"] * 2


def test_a_long_logcumsumexp_and_its_gradient(cupy):
    x = normal(9001).astype("float64")
    assert_as_on_the_cpu([(with_gradients(dy2st.logcumsumexp), x, x)], tolerance=1e-12)


# ---- Attention and convolution ----


def attending(queries, keys, heads=(2, 2), width=8, dtype="float32", mask=None, **options):
    def attend(q, k, v, *masks):
        dy2st.seed(3)
        half = [x.astype(dtype) if x.is_floating_point() else x for x in (q, k, v, *masks)]
        return F.scaled_dot_product_attention(*half, **options).astype(q.dtype)

    given = "float64" if dtype == "float64" else "float32"
    shapes = [(1, queries, heads[0], width)] * 2 + [(1, keys, heads[1], width)] * 2
    arrays = [normal(*shape, seed=seed).astype(given) for seed, shape in enumerate(shapes)]
    return with_gradients(attend), *arrays, *([] if mask is None else [mask])


def test_attention_with_masks_dropout_and_groups(cupy):
    def cases(queries, keys):
        mask = normal(1, 1, queries, keys) > -1
        mask[..., 64:128], mask[:, :, :1] = False, False  # a tile, and a query, that see nothing
        return [
            attending(queries, keys, (4, 2), is_causal=True, dropout_p=0.3),
            attending(queries, keys, (1, 1), 70, mask=mask),
        ]

    assert_as_on_the_cpu(cases(131, 140), cases(5, 200), cases(70, 0), tolerance=1e-5)


def test_attention_of_one_query_and_in_float64(cupy):
    bias = np.where(normal(1, 2, 1, 300) > 1, -np.inf, normal(1, 2, 1, 300)).astype("float64")

    def biased(q, k, v):
        return [F.scaled_dot_product_attention(q, k, v, dy2st.to_tensor(bias))]

    wide = attending(9, 20, (1, 1), 130, "float64", is_causal=True)
    assert_as_on_the_cpu([(biased, *attending(1, 300, dtype="float64")[2:]), wide], tolerance=1e-13)


@pytest.mark.parametrize(("dtype", "tolerance"), [("bfloat16", 2**-7), ("float16", 2**-10)])
def test_attention_of_half_floats_is_within_one_rounding(dtype, tolerance, cupy):
    case = attending(40, 70, (2, 1), 40, dtype, is_causal=True)
    assert_as_on_the_cpu([case], tolerance=tolerance)


def test_half_floats_that_the_user_has_widened_keep_the_accuracy_of_float32(cupy):
    def attend(*operands):
        return [F.scaled_dot_product_attention(*(x.half().float() for x in operands))]

    assert_as_on_the_cpu([(attend, *attending(9, 20)[2:])], tolerance=1e-6)


@pytest.mark.parametrize("spoilt", range(1, 5))
def test_a_nan_in_a_hidden_tile_spreads_as_in_eager_mode(spoilt, cupy):
    case = attending(200, 200, (1, 1), 2, is_causal=True)
    case[spoilt][0, 0 if spoilt < 3 else -1, 0, 0] = np.nan
    assert_as_on_the_cpu([case], tolerance=1e-5)


def test_attention_takes_memory_in_proportion_to_the_length():
    def arena(length):
        function, *arrays = attending(length, length, width=64, dtype="bfloat16", is_causal=True)
        return plan_of(dy2st.to_static(function), *map(dy2st.to_tensor, arrays)).storage.arena_bytes

    assert arena(4096) < 8.1 * arena(512)


def test_convolution_pooling_and_batch_norm_with_their_gradients(cupy):
    def network(x, first, second, depthwise):
        x = F.conv2d(x, first, padding=1)
        x = F.batch_norm(x, dy2st.zeros([16]), dy2st.ones([16]), training=True).tanh()
        x = F.max_pool2d(F.conv2d(x, second, stride=2, dilation=2, groups=2), 2, 1)
        return F.conv2d(x, depthwise, padding=1, groups=4).mean([2, 3])

    weights = normal(16, 16, 3, 3) / 9, normal(4, 8, 3, 3), normal(4, 1, 3, 3)
    calls = (
        [(with_gradients(network), normal(n, 4), normal(n, 16, size, size), *weights)]
        for n, size in [(2, 16), (3, 11)]
    )
    assert_as_on_the_cpu(*calls, tolerance=1e-4)


def test_tensor_cores_and_merges_compile_for_sm_90(real_cupy, launch, tmp_path):
    """The primitives' own samples are too small for these."""

    def function(q, mask, x, index):
        attended = F.scaled_dot_product_attention(q, q, q, mask, dropout_p=0.1)
        return attended, dy2st.index_add(x, index, 0, x), x.logcumsumexp()

    q, mask = dy2st.ones([1, 9, 1, 8], "bfloat16"), dy2st.ones([9, 9], "bool")
    arguments = q, mask, dy2st.ones([9001]), dy2st.arange(9001)
    source = plan_of(dy2st.to_static(function, full_graph=True), *arguments).source
    assert "dy_attending<f32, dy_bf16" in source and "DY_KERNEL merge_runs" in source
    (tmp_path / "kernels.cu").write_text(source)
    launch(None, NVRTC, "sm_90", tmp_path / "kernels.cu", seconds=600)
