"""Sizes that change with no InputSpec: few builds, and always eager's results."""

import dataclasses
import functools
import gc
import math
import numbers
import warnings
import weakref

import numpy as np
import pytest
from against_eager import Scenarios, approximately, marked_line, spelt_out

import dy2st
from dy2st import nn
from dy2st.jit import FallbackWarning, RestagingWarning
from dy2st.static import InputSpec
from dy2st_core.runtime.cpu import frame


@pytest.fixture
def interpreted(monkeypatch):
    """What is staged and built is decided alike for every back end, and this one is quick."""
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@pytest.fixture
def loaded(monkeypatch):
    """A weak reference to each library of generated C that has been loaded."""
    found, real = [], frame.Code.__init__

    def spy(self, *arguments):
        found.append(weakref.ref(self))
        real(self, *arguments)

    monkeypatch.setattr(frame.Code, "__init__", spy)
    return found


def data(*shape, grad=False):
    values = np.random.RandomState(sum(shape)).randn(*shape).astype("float32")
    return dy2st.to_tensor(values, stop_gradient=not grad)


def count(function, event):
    return sum(entry.startswith(event) for entry in function.history)


def compare(scenario):
    """Like `assert_same_as_eager`, with no warning allowed. Gives the compiled function."""
    made = []

    def compile(function):
        made.append(dy2st.to_static(function))
        return made[-1]

    dy2st.seed(0)
    expected = spelt_out(scenario(lambda function: function))
    dy2st.seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert spelt_out(scenario(compile)) == approximately(expected, rel=1e-4)
    return made[0]


# ---- What opens ----

opens = Scenarios()
LENGTHS = [4, 6, 3, 9, 2, 1, 12, 7, 5, 11, 4]


@dataclasses.dataclass
class Batch:
    x: dy2st.Tensor


class Holder:
    def __init__(self, x):
        self.x = x


@opens
def arguments_that_change_together(compile):
    f = compile(lambda x, y: (x.sum(1) * y).mean())
    return [f(data(n, 3), y=data(n)) for n in LENGTHS]


@opens
def nested_arguments(compile):
    f = compile(lambda a, b, c: a[0].sum() + b["x"][0].sum() + c.x.sum())
    return [f([data(n)], {"x": (data(2, n),)}, Batch(data(n + 1))) for n in LENGTHS]


@opens
def an_object_of_the_users_class(compile):
    f = compile(lambda holder: holder.x * 2)
    return [f(Holder(data(n))) for n in LENGTHS]


@opens
def an_attribute_that_is_replaced(compile):
    net = nn.Linear(3, 2)
    f, seen = compile(lambda: net(net.memory).sum(0)), []
    for n in LENGTHS:
        net.memory = data(n, 3)
        seen.append(f())
    return seen


@opens
def an_attribute_of_a_replaced_object(compile):
    state = Holder(None)
    f, seen = compile(lambda: state.x.x.sum()), []
    for n in LENGTHS:
        state.x = Holder(data(n))
        seen.append(f())
    return seen


@opens
def a_tensor_that_gets_other_data(compile):
    kept, seen = data(2), []
    f = compile(lambda: kept.scale_(2.0).sum())
    for n in LENGTHS:
        kept.data = data(n)
        seen += [f(), kept.clone()]
    return seen


@opens
def a_cache_that_the_function_grows(compile):
    state = Holder(data(1, 2))

    def step(x):
        state.x = dy2st.concat([state.x, x])
        return state.x.mean(0)

    f = compile(step)
    return [f(data(1, 2) * n) for n in LENGTHS], state.x


@opens
def an_int_that_is_a_size(compile):
    x, f = data(12), compile(lambda x, n: x[:n] + dy2st.ones([n]))
    return [f(x, n) for n in LENGTHS]


@opens
def an_int_beside_the_size_that_it_repeats(compile):
    f = compile(lambda x, n: x.sum() / n)
    return [f(data(n), n) for n in LENGTHS]


@opens
def sizes_that_python_only_passes_on(compile):
    state = Holder(0)

    def f(x):
        state.x = n = len(x)
        is_int = isinstance(n, numbers.Integral) and type(n) is int
        return n, x.shape, f"{n:03d} of {x.shape}", is_int, n / 2, x / math.sqrt(n), x.size

    f = compile(f)
    return [(f(data(n, 2)), state.x) for n in LENGTHS]


@opens
def loops_and_branches_on_a_size(compile):
    def f(x):
        total = 0
        for i in range(x.shape[0]):
            total = total + x[i] * i
        return total if x.shape[0] % 2 else -total, [row.sum() for row in x]

    f = compile(f)
    return [f(data(n, 2)) for n in LENGTHS]


@opens
def gradients_of_an_argument(compile):
    def f(x):
        (x * x).sum().backward()
        slope = x.grad * 1
        x.clear_grad()
        return slope

    f, inputs = compile(f), [data(n, grad=True) for n in LENGTHS]
    return [(f(x), x.grad) for x in inputs]


@opens
def backward_after_the_call(compile):
    net = nn.Linear(3, 2)
    f, inputs = compile(lambda x: net(x).tanh()), [data(n, 3, grad=True) for n in LENGTHS]
    sum(f(x).sum() for x in inputs).backward()
    return net.weight.grad, [x.grad for x in inputs]


@opens
def backward_after_a_call_of_library_layers(compile):
    net = nn.TransformerEncoderLayer(4, 2, 8)
    f = compile(lambda x: net(x))
    sum((f(x := data(2, n, 4)) * x).sum() for n in LENGTHS[:6]).backward()
    return net.linear1.weight.grad


@opens
def random_numbers(compile):
    f = compile(lambda x: nn.functional.dropout(x, 0.5) + dy2st.rand(x.shape))
    return [f(data(n, 2)) for n in LENGTHS]


@pytest.mark.parametrize("scenario", opens)
def test_sizes_that_change_are_staged_and_built_once_more(scenario, interpreted):
    f = compare(scenario)
    assert (f.get_traced_count(), count(f, "build")) == (2, 2), f.history
    assert count(f, "backward build") <= 2


def test_dims_that_change_one_after_another_cost_three_builds(interpreted):
    def scenario(compile):
        f, sizes, seen = compile(lambda x, y: x.sum() + y.sum()), [2, 3, 4, 5, 6], []
        for index in [0, *range(5), *range(5)]:
            sizes[index] += 1
            seen.append(f(data(*sizes[:3]), data(*sizes[3:])))
        return seen

    assert count(compare(scenario), "build") == 3


def test_training_on_any_length_and_batch_builds_three_times_and_keeps_one(loaded):
    def scenario(compile):
        net = nn.Linear(3, 2)
        optimizer = dy2st.optimizer.SGD(0.1, parameters=net.parameters())

        def step(x):
            net(x).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()

        step = compile(step)
        for rows, length in [*((4, n) for n in LENGTHS), (2, 5), (1, 8), (4, 4)]:
            step(data(rows, length, 3))
        return net.weight

    step = compare(scenario)
    gc.collect()
    assert [code() is not None for code in loaded] == [False, False, True]
    assert "Open: x.shape[0], x.shape[1]." in step.history[-2]


def test_a_later_backward_keeps_no_more_of_open_sizes_than_of_fixed_ones(interpreted):
    def f(x):
        return ((x * 2 + x[0]) - x.mean(0)).tanh()

    compiled = dy2st.to_static(f)
    fixed = compiled.explain(data(1000, 8, grad=True)).backward.peak_bytes
    compiled(data(2, 8, grad=True)), compiled(data(3, 8, grad=True))
    assert compiled.explain(data(1000, 8, grad=True)).backward.peak_bytes < 1.7 * fixed


def test_models_of_other_sizes_keep_their_own_fixed_code(interpreted):
    f = dy2st.to_static(lambda net, x: net(x.tile([1, net.width])))
    nets = [nn.BatchNorm1D(width) for width in (2, 3)]
    for net, width in zip(nets * 2, (2, 3) * 2, strict=True):
        net.width = width
        f(net, data(4, 1))
    assert f.get_traced_count() == 2 and "?" not in str(f.main_program)


def test_an_int_that_is_no_size_is_left_fixed(interpreted):
    f = dy2st.to_static(lambda x, power: x**power)
    assert [float(f(dy2st.to_tensor(2.0), power)) for power in (2, 3)] == [4, 8]
    assert len(f.main_program.block.params) == 1


def test_stagings_that_differ_in_more_than_sizes_are_all_kept(interpreted):
    f = dy2st.to_static(lambda x, flag: x * 2 if flag else x)
    for _ in range(3):
        for n, flag, dtype in [(2, True, "float32"), (3, False, "float32"), (4, True, "float64")]:
            f(data(n).astype(dtype), flag)
    assert f.get_traced_count() == 3


# ---- What stays fixed ----

unchanged = Scenarios()
SHAPES = [(4, 3), (2, 3), (1, 3), (3, 3), (1, 3), (5, 3), (1, 3), (3, 3)]


def on_all_shapes(function, shapes=SHAPES):
    def scenario(compile):
        f = compile(function)
        return [f(data(*shape)) for shape in shapes]

    scenario.__name__ = function.__name__
    return unchanged(scenario)


@on_all_shapes
def squeeze_of_all_dims(x):
    return x[:, :1].squeeze()


@on_all_shapes
def squeeze_of_a_named_dim(x):
    return x.squeeze(0)


@on_all_shapes
def python_needs_the_int(x):
    return "ab" * len(x), tuple(x), x.shape[0].bit_length(), np.arange(len(x)).tolist()


@on_all_shapes
def a_handler_that_would_swallow_the_refusal(x):
    try:
        return np.ones(x.shape[0]).sum().item()
    except Exception:
        return -1.0


@dy2st.jit.not_to_static
def is_int(size):
    return isinstance(size, int)


@on_all_shapes
def code_that_is_not_converted_asks_for_the_class(x):
    return is_int(x.shape[0])


@on_all_shapes
def numpy_asks_for_the_class(x):
    return np.isscalar(x.shape[0])


@on_all_shapes
def numpy_gives_its_own_class(x):
    return dy2st.to_tensor(np.sqrt(x.shape[0])), np.sqrt(x.shape[0])


@on_all_shapes
def the_first_axis_of_size_three(x):
    return dy2st.cross(x, x.flip([0, 1]))


@on_all_shapes
def ranks_that_differ_by_size(x):
    return x[0] if len(x) == 1 else x


@on_all_shapes
def text_of_one_element(x):
    return f"{x[:, 0]}"


@on_all_shapes
def a_size_of_zero_in_reshape(x):
    return x.reshape([x.shape[0] // 2 * 0, -1])


@on_all_shapes
def repeats_of_one_element(x):
    return dy2st.ones([len(x)]).repeat_interleave(dy2st.full([len(x)], 2, "int64"))


@on_all_shapes
def a_stack_of_vectors_to_solve_for(x):
    matrices = dy2st.eye(3) * dy2st.arange(1, len(x) + 1).astype("float32")[:, None, None]
    return dy2st.linalg.solve(matrices, x)


@unchanged
def an_empty_vector_joins_anything(compile):
    f = compile(lambda a, b: dy2st.concat([a, b]))
    return [f(data(n), data(2).astype("float64")) for n in (2, 3, 0, 0)]


@unchanged
def a_table_by_size(compile):
    table = {0: None}

    def f(x):
        if len(x) not in table:
            table[len(x)] = dy2st.rand([len(x)])
        return table[len(x)]

    f = compile(f)
    return [f(data(n)) for n in (2, 3, 2, 4, 3)], list(table)


@unchanged
def a_cache_by_size(compile):
    noise = functools.cache(lambda n: dy2st.rand([n]))
    f = compile(lambda x: x + noise(len(x)))
    return [f(data(n)) for n in (2, 3, 2, 3)]


@unchanged
def views_that_share_writes(compile):
    def f(x):
        y = x * 2
        return y[1:], y[:2], x[-1]

    f, seen = compile(f), []
    for n in (3, 4, 5):
        first, second, last = f(x := data(n, 2))
        first.zero_(), last.zero_()
        seen += [second, x]
    return seen


@unchanged
def second_gradients_through_a_list(compile):
    f, seen = compile(lambda x: [row**3 for row in x]), []
    for n in (2, 3, 4):
        (slope,) = dy2st.grad(sum(f(x := data(n, grad=True))), x, create_graph=True)
        seen += dy2st.grad(slope.sum(), x)
    return seen


@pytest.mark.parametrize("scenario", unchanged)
def test_opening_changes_no_result_and_warns_of_nothing(scenario, interpreted):
    compare(scenario)


def test_a_size_that_python_needs_does_not_hold_back_the_others(interpreted):
    def f(x):
        first, *_ = x  # here
        return first.sum()

    compiled = dy2st.to_static(f)
    for shape in [(2, 5), (3, 6), (3, 7), (3, 8), (3, 9)]:
        assert float(compiled(x := data(*shape))) == pytest.approx(float(f(x)))
    assert compiled.get_traced_count() == 2
    assert "Open: x.shape[1]. Fixed: x.shape[0], because of" in compiled.history[2]
    assert f"test_changing_sizes.py:{marked_line(f)} `first, *_ = x" in compiled.history[2]


def test_only_the_size_that_squeeze_removes_gets_code_of_its_own(interpreted, capsys):
    def f(x):
        print("once")
        return x.squeeze()

    compiled, rows = dy2st.to_static(f), [2, 3, 1, 1, 4, 1, 5, 6]
    assert [compiled(data(n, 1)).ndim for n in rows] == [int(n > 1) for n in rows]
    assert compiled.get_traced_count() == 3
    assert capsys.readouterr().out == "once\n" * len(rows)


def test_the_users_own_error_is_eagers_and_leaves_the_sizes_open(interpreted):
    f = dy2st.to_static(lambda x: x[3])
    f(data(4)), f(data(5))
    for _ in range(2):
        with pytest.raises(IndexError):
            f(data(2))
    f(data(6))
    assert f.get_traced_count() == 2


def test_a_size_that_must_stay_fixed_warns_once_with_its_line(interpreted):
    f = dy2st.to_static(lambda x: "a" * len(x))
    with pytest.warns(RestagingWarning, match=r"Fixed: x.shape\[0\], because of test_chan") as seen:
        assert [f(data(n)) for n in range(1, 20)] == ["a" * n for n in range(1, 20)]
    assert len(seen) == 1


def test_sizes_that_must_stay_fixed_hold_one_arena(loaded):
    def f(x):
        wide = (x @ x.T).tanh()
        return (wide @ wide).sum() * x.shape[0].bit_length()

    compiled = dy2st.to_static(f)
    for n in (600, 620, 640, 600):
        compiled(dy2st.zeros([n, 2]))
    assert [len(code().idle) for code in loaded] == [1, 0, 0]


# ---- History ----


def test_history_says_what_changed_and_how(interpreted):
    net = nn.Dropout()
    net.train()
    f = dy2st.to_static(lambda x: net(x))
    assert f.history == []
    f(data(2)), net.eval(), f(data(2)), f(data(3))
    assert f.history == [
        "staging 1: the first call.",
        "build 1: for the first sizes.",
        "staging 2: net.training changed from True to False.",
        "build 2: for the first sizes.",
        "staging 3: the shape, dtype, layout or stop_gradient of x changed from float32[2] to "
        "float32[3]. Open: x.shape[0].",
        "build 3: for any sizes, with x: float32[?].",
    ]


def test_history_is_bounded(interpreted):
    f = dy2st.to_static(lambda name: name)
    with pytest.warns(RestagingWarning):
        for index in range(120):
            f(str(index))
    assert len(f.history) == 200 and f.history[-1].startswith("build 120:")


def test_history_names_the_line_of_a_wrong_guess(loaded):
    def f(x, y):
        return x + y  # here

    compiled = dy2st.to_static(f)
    for m, n in [(2, 2), (3, 3), (4, 1), (1, 5), (6, 6)]:
        x, y = data(m), data(n)
        np.testing.assert_array_equal(compiled(x, y), x + y)
    assert count(compiled, "build") == len(loaded) == 3
    assert (
        f"no guesses about sizes. At test_changing_sizes.py:{marked_line(f)}"
        in compiled.history[-1]
    )


def test_a_wrong_guess_is_not_made_again_for_a_further_dim(loaded):
    f = dy2st.to_static(lambda x, y: x + y)
    for m, n, width in [(2, 2, 2), (3, 3, 2), (4, 1, 2), (4, 1, 3), (1, 5, 4)]:
        x, y = data(m, width), data(n, width)
        np.testing.assert_array_equal(f(x, y), x + y)
    assert len(loaded) == 4


def test_a_last_batch_of_one_row_is_not_taken_for_the_usual_size(loaded):
    f = dy2st.to_static(lambda x, y: x + y[:, :1] + dy2st.zeros([len(x), 2]))
    for n in (32, 1, 32):
        np.testing.assert_array_equal(f(x := data(n, 2), x * 2), x + x[:, :1] * 2)
    assert len(loaded) == 2
    assert f.explain(x, x * 2)._compiled.likely == [(32, 2)] * 2


# ---- No memory ----


def test_a_failed_allocation_gives_eagers_error_and_state():
    calls = dy2st.zeros([])

    def f(n):
        calls.add_(1)
        return dy2st.arange(n).astype("float32").exp()  # here

    compiled = dy2st.to_static(f)
    compiled(dy2st.to_tensor(2))
    with pytest.raises(MemoryError) as caught:
        compiled(dy2st.to_tensor(2**39))
    assert marked_line(f) in [entry.lineno + 1 for entry in caught.traceback]
    assert float(calls) == 2


def test_a_failed_allocation_that_the_function_handles_gives_eagers_result():
    def f(x, n):
        try:
            return dy2st.arange(n).astype("float32").exp()
        except MemoryError:
            return x

    compiled = dy2st.to_static(f, input_spec=[InputSpec([None])])
    with pytest.warns(FallbackWarning, match="allocate"):
        assert compiled(dy2st.ones([2]), dy2st.to_tensor(2**39)).tolist() == [1, 1]
