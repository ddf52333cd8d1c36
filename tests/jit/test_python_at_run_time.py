"""`py_func`, PyLayers that use NumPy, hooks that keep gradients, and layers built on first use."""

import numpy as np
import pytest
import scipy.linalg
import scipy.special
from against_eager import BACKENDS, Scenarios, assert_same_as_eager, leaf, marked_line

import dy2st
from dy2st import nn, static
from dy2st.autograd import PyLayer
from dy2st.jit import FallbackWarning, StagingError

pytestmark = pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")
scenario = Scenarios()


@pytest.fixture(autouse=True)
def _interpreter(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


class Solve(PyLayer):
    """It fails on a matrix that is not positive definite, and keeps a factor that is no tensor."""

    @staticmethod
    def forward(ctx, matrix, right):
        ctx.factor = scipy.linalg.cho_factor(matrix.numpy())
        return dy2st.to_tensor(scipy.linalg.cho_solve(ctx.factor, right.numpy()))

    @staticmethod
    def backward(ctx, grad):
        return None, dy2st.to_tensor(scipy.linalg.cho_solve(ctx.factor, grad.numpy()))


class Noisy(PyLayer):
    calls = 0

    @staticmethod
    def forward(ctx, x, scale):
        Noisy.calls += 1
        ctx.noise = x.numpy() * 0 + np.random.rand(*x.shape).astype("float32") * scale
        return x * dy2st.to_tensor(ctx.noise)

    @staticmethod
    def backward(ctx, grad):
        return grad * dy2st.to_tensor(ctx.noise)


class Erf(PyLayer):
    """Only its backward needs NumPy."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.erf()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensor()
        return grad * dy2st.to_tensor(2 / scipy.special.gamma(0.5) * np.exp(-np.square(x)), x.dtype)


def host_tanh(x):
    def slope(y, dy):
        return np.array(dy) * (1 - np.square(np.array(y)))

    return static.py_func(np.tanh, x, dy2st.zeros_like(x), slope, skip_vars_in_backward_input=x)


@scenario
def host_calls_under_branches_and_loops_at_changing_sizes(compile):
    @compile
    def run(x, trips):
        matrix = dy2st.eye(x.shape[0]) + x[:, None] * x
        for _ in range(trips):
            x = Solve.apply(matrix, x) if x.sum() > 0 else Erf.apply(x)
        return host_tanh(x).square().sum()

    seen = []
    for values, trips in (([1.0, 2.0], 2), ([-1.0, -2.0], 1), ([3.0, 1.0, 2.0], 3), ([1.0] * 4, 0)):
        (loss := run(x := leaf(values), dy2st.to_tensor(trips))).backward()
        seen += [loss, x.grad]
    return seen


@scenario
def each_backward_finds_the_context_of_its_own_forward(compile):
    np.random.seed(0)
    Noisy.calls = 0
    run = compile(lambda x: Noisy.apply(x, x.max().item()).sum())
    inputs = [leaf([1.0, 2.0]), leaf([3.0, 4.0])]
    for loss in [run(x) for x in inputs]:
        loss.backward()
    return [x.grad for x in inputs], Noisy.calls


@scenario
def a_whole_step_goes_through_scipy(compile):
    net = nn.Linear(2, 2)
    optimizer = dy2st.optimizer.SGD(0.1, parameters=net.parameters())

    @compile
    def step(x):
        loss = Erf.apply(host_tanh(net(x))).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return [step(dy2st.ones([3, 2])) for _ in range(3)], net.weight


@scenario
def py_func_sees_its_closure_as_it_is_at_that_point(compile):
    log = []

    @compile
    def run(x, y):
        found = []
        for power in (1, 2):
            shift = (x * power).sum()
            spec = static.InputSpec([None], "float32")
            found += [static.py_func(lambda a: np.unique(a + shift * y) ** power, x, spec)]  # noqa: B023
        static.py_func(lambda a: log.append(a.tolist()), found[0], None)
        return found

    tensors = [dy2st.to_tensor(values) for values in ([1.0, 1.0, 2.0], [3.0, 2.0, 1.0])]
    return run(*tensors), run(*tensors[::-1]), log


@scenario
def hooks_keep_their_gradients(compile):
    class Watched(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner, self.norms, self.count = nn.Linear(2, 2), [], 0
            self.total = dy2st.zeros([2])

        def keep(self, gradient):
            self.latest["gradient"] = gradient.numpy().tolist()
            self.norms.append(float(gradient.norm()))
            self.count += 1
            self.total = self.total + gradient

        def forward(self, x, store):
            hidden, self.latest = self.inner(x), {}
            hidden.register_hook(self.keep)
            hidden.register_hook(lambda gradient: store.update(twice=gradient * 2))
            return hidden.square().sum()

    net, seen = compile(Watched()), []
    for value in range(4):
        net(dy2st.full([2], float(value)), store := {}).backward()
        seen += [store, net.latest]
    return seen, net.norms, net.count, net.total, net.inner.weight.grad


@scenario
def hooks_on_an_argument_and_a_parameter_outlast_the_call(compile):
    net, seen = nn.Linear(2, 1), []

    @compile
    def run(x):
        factor = 2
        x.register_hook(lambda gradient: gradient * factor)
        x.register_hook(lambda gradient: gradient * 5).remove()
        net.weight.register_hook(seen.append)
        return net(x).square().sum()

    inputs = [leaf([1.0, 2.0]), leaf([3.0, 4.0])]
    for x in (*inputs, inputs[0]):
        run(x).backward()
    return seen, [x.grad for x in inputs]


@scenario
def backward_reaches_a_leaf_that_the_call_made(compile):
    net = nn.Linear(2, 1)

    @compile
    def residual(points):
        points = points.detach().clone()
        points.stop_gradient = False
        (slope,) = dy2st.grad(net(points).tanh(), points, create_graph=True)
        return slope.square().sum(), points

    loss, points = residual(dy2st.ones([3, 2]))
    (first,) = dy2st.grad(loss, points, retain_graph=True)
    before = points.grad
    (loss + points.sum()).backward()
    return first, before, points.grad, net.weight.grad


@scenario
def a_layer_builds_its_sublayers_in_its_first_call(compile):
    class Lazy(nn.Layer):
        inner = None

        def forward(self, x):
            if self.inner is None:
                self.inner = nn.Sequential(nn.Linear(x.shape[-1], 2), nn.Dropout())
                self.inner[0].bias.set_value(np.sort(x.numpy()[0, :2]))
            return self.inner(x)

    net = compile(Lazy())
    outputs = [net(dy2st.ones([2, 3])) for _ in range(3)]
    sum(outputs).sum().backward()
    assert getattr(net.forward, "get_traced_count", lambda: 1)() == 1
    return outputs, [parameter.grad for parameter in net.parameters()]


@scenario
def a_variable_has_another_rank_or_dtype_on_each_path(compile):
    @compile
    def run(x, trips):
        loss = x.square().sum() if x.sum() > 0 else dy2st.zeros([1])
        count = trips
        for _ in range(trips):
            loss, count = loss + x[0], count / 2
        row = loss[None] if loss.ndim == 0 else loss
        return loss * 2, loss.shape, count, dy2st.concat([row, x])

    seen = []
    for values, trips in (([1.0, 2.0], 0), ([1.0, 2.0], 2), ([-1.0, -2.0], 1)):
        found = run(x := leaf(values), dy2st.to_tensor(trips))
        found[0].backward()
        seen += [found, x.grad]
    return seen


@scenario
def control_flow_as_functions(compile):
    @compile
    def run(x, n):
        _, y = static.nn.while_loop(lambda i, y: i < n, lambda i, y: [i + 1, y * 2], [0, x])
        z = static.nn.cond(y.sum() > 5, lambda: y - 1, lambda: y + 1)
        return static.nn.switch_case(n, {0: lambda: z, 2: lambda: -z, 1: lambda: z * z})

    return [run(dy2st.ones([2]), dy2st.to_tensor(n)) for n in range(4)]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("run", scenario)
def test_same_as_eager(run, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    assert_same_as_eager(run)


def test_py_func_and_cond_in_a_program_that_is_built_by_hand():
    with static.program_guard(program := static.Program()):
        x = static.data("x", [None])
        x.stop_gradient = False
        y = static.nn.cond(x.sum() > 0, lambda: host_tanh(x), lambda: x * 3)
        (slope,) = static.gradients(y, x)

    def run(value):
        feed = {"x": np.array([value], "float32")}
        return np.concatenate(static.Executor().run(program, feed, [y, slope]))

    np.testing.assert_allclose(run(0.5), [np.tanh(0.5), np.cosh(0.5) ** -2], rtol=1e-6)
    np.testing.assert_allclose(run(-1), [-3, 3])


def test_a_result_whose_size_changes_runs_eagerly_once_and_is_then_open():
    class Distinct(PyLayer):
        @staticmethod
        def forward(ctx, x):
            return dy2st.to_tensor(np.unique(x.numpy()))

    compiled = dy2st.to_static(lambda x: Distinct.apply(x) + 1)
    assert compiled(dy2st.to_tensor([1, 1, 1])).tolist() == [2]
    with pytest.warns(FallbackWarning, match="Distinct.forward"):
        assert compiled(dy2st.to_tensor([1, 2, 1])).tolist() == [2, 3]
    assert compiled(dy2st.to_tensor([3, 2, 1])).tolist() == [2, 3, 4]
    assert "int64[?] = add" in str(compiled.main_program)


def test_a_write_to_what_the_call_has_made_is_not_lost():
    @dy2st.to_static
    def run(x):
        seen = []
        static.py_func(lambda a: seen.append(float(a)), x, None)
        return seen

    with pytest.warns(FallbackWarning, match="changes something"):
        assert run(dy2st.to_tensor(2.0)) == [2.0]


def test_the_call_does_not_miss_what_python_code_has_stored():
    found = {"calls": 0}

    @dy2st.to_static
    def run(x):
        static.py_func(lambda a: found.update(calls=found["calls"] + 1), x, None)
        return x * found["calls"]

    with pytest.warns(FallbackWarning, match="changes something"):
        assert [run(dy2st.ones([])).item() for _ in range(3)] == [1, 2, 3]


def test_python_code_is_not_shown_state_that_the_call_has_changed():
    settings = {"scale": 1}

    def run(x):
        settings["scale"] += 1
        return static.py_func(lambda a: a * settings["scale"], x, dy2st.zeros([1]))  # here

    with pytest.raises(StagingError, match=rf"(?s)settings\['scale'\].*line {marked_line(run)},"):
        dy2st.to_static(run)(dy2st.ones([1]))


@pytest.mark.parametrize("compile", [lambda function: function, dy2st.to_static])
@pytest.mark.parametrize("result", [np.ones(3, "int64"), np.ones(2), (1, 2), None])
def test_py_func_refuses_a_result_that_does_not_fit_out(compile, result):
    run = compile(lambda x: static.py_func(lambda _: result, x, dy2st.zeros([2], "int64")))
    with pytest.raises(ValueError, match="py_func's function gave"):
        run(dy2st.ones([2]))


def test_a_second_derivative_through_python_is_an_error_and_not_zero():
    @dy2st.to_static
    def curvature(x):
        (slope,) = dy2st.grad(Erf.apply(x), x, create_graph=True)
        return dy2st.grad(slope * x, x)

    with pytest.raises(StagingError, match="Erf.backward runs in Python"):
        curvature(leaf(1.0))


def test_saving_names_the_python_call_and_its_line(tmp_path):
    def run(x):
        return Erf.apply(x)  # here

    with pytest.raises(StagingError, match=rf"(?s)Erf.forward.*line {marked_line(run)},"):
        dy2st.jit.save(run, tmp_path / "model", [dy2st.ones([2])])
    assert not [*tmp_path.iterdir()]


def test_a_function_that_makes_parameters_on_every_call_warns():
    compiled = dy2st.to_static(lambda: nn.Linear(1, 1))
    with pytest.warns(FallbackWarning, match="keeps running eagerly"):
        assert len({compiled().weight for _ in range(4)}) == 4


def test_the_mode_of_a_compiled_method_is_its_layers():
    layer = dy2st.to_static(nn.Dropout())
    with pytest.raises(RuntimeError, match=r"layer's eval\(\)"):
        layer.forward.eval()
    layer.eval().forward.eval()
    assert layer(dy2st.ones([8])).tolist() == [1.0] * 8


def holds_a_value_of_the_call(x):
    scale = x * 2
    x.register_hook(lambda gradient: gradient * scale)  # here


def takes_the_gradient_inside(x):
    x.register_hook(lambda gradient: gradient * 2)  # here
    x.sum().backward()


@pytest.mark.parametrize("function", [holds_a_value_of_the_call, takes_the_gradient_inside])
def test_a_hook_on_an_argument_is_refused_if_it_cannot_wait_for_the_run(function):
    with pytest.raises(StagingError, match=f"line {marked_line(function)},"):
        dy2st.to_static(function)(leaf([1.0]))
