"""The tensor checker names the call that makes a NaN or an infinity, eager or compiled."""

import cProfile
import math
import pstats
import sys

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import amp, nn
from dy2st.amp.debugging import (
    DebugMode,
    NonFiniteError,
    TensorCheckerConfig,
    check_numerics,
    disable_tensor_checker,
    enable_tensor_checker,
)
from dy2st.autograd import PyLayer
from dy2st.distributed.fleet.utils import recompute
from dy2st.jit import StaticFunction

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def checker(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    enable_tensor_checker(TensorCheckerConfig(enable=True))
    yield
    disable_tensor_checker()
    assert sys.getprofile() is None


def compiled(function):
    """With no second run in eager mode, which would hide what the compiled code says."""
    return StaticFunction(function, eager_form=False)


@pytest.fixture(params=["eager", "compiled"])
def mode(request):
    return compiled if request.param == "compiled" else lambda function: function


def leaf(values):
    return dy2st.to_tensor(values, stop_gradient=False)


def message_of(function, *arguments):
    with pytest.raises(NonFiniteError) as caught:
        function(*arguments)
    return str(caught.value)


class Steep(PyLayer):
    forward = staticmethod(lambda ctx, x: x * 1)

    @staticmethod
    def backward(ctx, gradient):
        return gradient / 0


def hidden(x):
    return x.masked_fill(x < 5, -math.inf)


def shrunk(x):
    while x.sum() > 0.5:
        x = recompute(lambda x: x.abs().sqrt() * 0.1, x)
    return x


SOFTMAX = nn.Softmax()
FAULTS = [
    (lambda x: (x - 1).log().clip(min=0), "forward, `log` made a NaN out of finite", ".log()"),
    (lambda x: (1 / x).tanh(), "forward, `divide` made an infinity", "1 / x"),
    (lambda x: [x.lgamma(), x][1], "forward, `lgamma` made an infinity", "lgamma"),
    (lambda x: (x * 99).exp_(), "forward, `exp_` made an infinity", "exp_"),
    (lambda x: (x * 1e5).astype("float16"), "forward, `cast` made an infinity", "float16"),
    (lambda x: x.astype("bfloat16").rsqrt(), "forward, `rsqrt` made an infinity", "rsqrt"),
    (lambda x: x.astype("complex64").log().real(), "forward, `log` made an inf", "complex64"),
    (lambda x: SOFTMAX(hidden(x)), "forward, `softmax` made a NaN out of an inf", "SOFTMAX"),
    (lambda x: x.sqrt() * 0, "backward, the gradient of `sqrt` made a NaN", "sqrt"),
    (lambda x: shrunk(x), "backward, the gradient of `sqrt` made an infinity", "recompute"),
    (lambda x: Steep.apply(x), "backward, `divide` made an infinity", "gradient / 0"),
]


@pytest.mark.parametrize(("function", "said", "line"), FAULTS)
def test_the_first_fault_is_named_with_its_line_and_direction(mode, function, said, line):
    x = leaf([0.0, 2.0])
    message = message_of(mode(lambda x: function(x).sum().backward()), x)

    summary, place, text = message.splitlines()
    assert said in summary and __file__ in place and line in text
    assert x.grad is None


def test_masks_and_infinities_inside_functions_are_no_fault(mode):
    def step(x):
        q = x.reshape([1, 4, 1, 1]) / 1000
        mask = dy2st.triu(dy2st.full([4, 4], -math.inf), 1)
        results = [F.sigmoid(x), F.softplus(x), F.elu(x), x.logsumexp(), x[:0].exp()]
        results += [F.softmax(hidden(x) * 2 + 1), F.softmax(x + mask), (x * 0) ** x.abs()]
        results += [F.scaled_dot_product_attention(q, q, q, mask, 0.1, is_causal=True)]
        sum(result.sum() for result in results).backward()

    x = leaf([-1000.0, 0.0, 1000.0, 7.0])
    mode(step)(x)
    assert np.isfinite(x.grad.numpy()).all()


@pytest.mark.parametrize("backend", ["interpreter", pytest.param("native", marks=pytest.mark.slow)])
def test_no_update_is_made_from_a_fault_or_from_data_that_is_not_finite(mode, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    layer = nn.Linear(2, 1, weight_attr=nn.initializer.Constant(1.0))
    optimizer = dy2st.optimizer.Adam(parameters=[layer.bias, layer.weight])

    @mode
    def step(x):
        optimizer.clear_grad()
        (layer(x).abs() ** 0.5 + layer(x)).sum().backward()
        optimizer.step()

    def state():
        return [x.tolist() for x in (*layer.parameters(), *optimizer.state_dict().values())]

    before = state()
    for rows, said in [
        ([[1.0, -1.0]], "In backward"),
        ([[1.0, 1e30], [1.0, 2.0], [1.0, 3.0]], "In the update, `Optimizer.step` made an infinity"),
        ([[math.nan, 1.0], [1.0, 2.0]], "In the update, `Optimizer.step` made a NaN"),
    ]:
        assert said in message_of(step, dy2st.to_tensor(rows))
        assert state() == before
    step(dy2st.ones([2, 2]))
    assert state() != before


def test_a_tensor_that_is_changed_in_place_keeps_its_value(mode):
    x = dy2st.to_tensor([-1.0])
    assert "`sqrt`" in message_of(mode(lambda: x.sqrt_()))
    assert x.tolist() == [-1]


@pytest.mark.parametrize("compiles", ["nothing", "forward", "step"])
def test_a_scaler_may_overflow_but_not_divide_by_zero(compiles):
    first, second = (nn.Linear(2, 2, weight_attr=nn.initializer.Constant(1.0)) for _ in range(2))
    optimizer = dy2st.optimizer.SGD(1e-3, [*first.parameters(), *second.parameters()])
    scaler = amp.GradScaler(init_loss_scaling=2.0**18)

    def forward(x):
        with amp.auto_cast():
            return (second(first(x)) * dy2st.to_tensor([1.0, -0.5])).abs().sqrt().sum()

    forward = compiled(forward) if compiles == "forward" else forward

    def step(x):
        optimizer.clear_grad()
        scaler.scale(forward(x)).backward()
        scaler.unscale_(optimizer)
        nn.utils.clip_grad_norm_([first.weight, second.weight], 1.0)
        scaler.step(optimizer)
        scaler.update()

    step = compiled(step) if compiles == "step" else step
    assert "the gradient of `sqrt`" in message_of(step, dy2st.zeros([1, 2]))
    assert "forward, `linear` made an infinity" in message_of(step, dy2st.full([1, 2], 1e5))
    for _ in range(4):
        step(dy2st.ones([1, 2]))
    assert scaler.state_dict()["scale"] < 2.0**18 and float(first.weight[0, 0]) < 1


def test_a_backward_pass_after_a_compiled_call_is_checked():
    y = dy2st.to_static(lambda x: x.sqrt())(leaf([0.0]))
    assert "backward, the gradient of `sqrt`" in message_of(y.backward)


def test_compiled_code_has_checks_only_while_the_checker_is_on(tmp_path):
    def ops():
        return [op.type for op in root.main_program.all_ops()]

    root, x = dy2st.to_static(lambda x: x.sqrt()), dy2st.to_tensor([-1.0])
    message_of(root, x)
    dy2st.jit.save(root, tmp_path / "root", input_spec=[x])
    loaded = dy2st.jit.load(tmp_path / "root")
    assert "loaded(x)" in message_of(lambda: loaded(x))
    for _ in range(3):
        disable_tensor_checker()
        assert math.isnan(root(x)) and math.isnan(loaded(x)) and ops() == ["sqrt"]
        dy2st.set_flags({"FLAGS_check_nan_inf": True})
        message_of(root, x)
    assert root.get_traced_count() == 2

    with pytest.raises(dy2st.StagingError, match="Switch it before the call"):
        dy2st.to_static(lambda: disable_tensor_checker())()


def test_a_config_chooses_functions_steps_and_printing(mode, capsys):
    config = TensorCheckerConfig(
        True, DebugMode.CHECK_NAN_INF, skipped_op_list=["sqrt"], debug_step=[1, 3]
    )
    step, printed = mode(lambda x: x.sqrt() + x.log()), []
    for _ in range(4):
        enable_tensor_checker(config)
        step(dy2st.to_tensor(-1.0))
        printed.append([line.split("`")[1] for line in capsys.readouterr().err.splitlines()[::3]])
    assert printed == [[], ["log"], ["log"], []]

    enable_tensor_checker(TensorCheckerConfig(True, checked_op_list=["log"]))
    assert "`log`" in message_of(step, dy2st.to_tensor(-1.0))


def test_check_numerics_counts_and_raises(mode):
    disable_tensor_checker()
    check = mode(lambda x: check_numerics(x, "gate", "scores"))

    assert [x.tolist() for x in check(leaf([0.0, 4.0, -1.0]))] == [[0, 0, 1], [4, -1, 1]]
    message = message_of(check, leaf([math.nan, math.inf, -math.inf]))
    assert message == "`scores` of `gate` has 1 NaNs and 2 infinities."


def test_a_profiler_goes_on_after_each_checked_call():
    with cProfile.Profile() as profile:
        dy2st.ones([2]).exp()
        hidden(dy2st.ones([2]))
    assert "hidden" in pstats.Stats(profile).get_stats_profile().func_profiles


def test_flags_are_validated_and_read_from_the_environment(launch):
    for flags in ({"FLAGS_check_nan": 1}, {"FLAGS_check_nan_inf": "maybe"}):
        with pytest.raises(ValueError, match="FLAGS_check_nan"):
            dy2st.set_flags(flags)
    assert dy2st.get_flags("FLAGS_check_nan_inf") == {"FLAGS_check_nan_inf": True}

    script = "import dy2st; dy2st.zeros([1]).log()"
    job = launch(None, "-c", script, env={"FLAGS_check_nan_inf": "1"}, check=False)
    assert "NonFiniteError: In forward, `log` made an infinity" in job.stderr
