"""`amp`: which dtype each op runs in, master weights, and steps that are skipped."""

import contextlib
import pickle
import threading

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import amp, nn
from dy2st.distributed.fleet.utils import recompute

BF16 = {"dtype": "bfloat16"}
both_modes = pytest.mark.parametrize("wrap", [lambda f: f, dy2st.to_static], ids=["eager", "jit"])


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch):
    if "native" not in request.node.name:
        monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


# With x and b in float32 and h in half precision, the bits of each result at O1, at O2, at O2
# without `use_promote`, and at OD. They follow Paddle 3.3's lists.
BITS = {
    "x @ x": (16, 16, 16, 16),
    "x.numpy() @ x": (16, 16, 16, 16),
    "F.linear(x, x, bias=b)": (16, 16, 16, 16),
    "dy2st.einsum('ij,jk', x, x)": (16, 16, 16, 16),
    "nn.Conv2D(1, 1, 1)(x[None, None])": (16, 16, 16, 16),
    "F.conv1d(x[None], x[:, :, None])": (16, 16, 16, 16),
    "F.scaled_dot_product_attention(*[x[None, :, None]] * 3, x)": (16, 16, 16, 16),
    "nn.MultiHeadAttention(4, 2)(x[None])": (16, 16, 16, 16),
    "dy2st.addmm(x, x, x)": (32, 32, 16, 32),
    "x + x": (32, 32, 16, 32),
    "h + x": (32, 32, 16, 32),
    "h * b[0]": (32, 32, 16, 32),
    "2 * h": (16, 16, 16, 32),
    "F.gelu(h)": (16, 16, 16, 32),
    "h.var()": (16, 16, 16, 32),
    "h**2": (32, 16, 16, 32),
    "h.sum()": (32, 16, 16, 32),
    "F.softmax(h)": (32, 16, 16, 32),
    "F.cross_entropy(h, ids)": (32, 16, 16, 32),
    "F.layer_norm(h, 4, b, b)": (32, 16, 16, 32),
    "nn.BatchNorm1D(4)(h)": (16, 16, 16, 32),
    "F.embedding(ids, h)": (32, 32, 32, 32),
    "dy2st.linalg.pinv(h)": (32, 32, 32, 32),
    "dy2st.linspace(0, 1, 3)": (32, 32, 32, 32),
    "x.clone().add_(h)": (32, 32, 32, 32),
    "h.clone().exp_()": (16, 16, 16, 16),
    "x.double() @ x.double()": (64, 64, 64, 64),
    "ids @ ids": (64, 64, 64, 64),
}
LEVELS = [{}, {"level": "O2"}, {"level": "O2", "use_promote": False}, {"level": "OD"}]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("column", range(4))
def test_each_op_runs_in_the_precision_of_its_list(column, dtype):
    x, b, ids = dy2st.rand([4, 4]), dy2st.ones([4]), dy2st.arange(4)
    names = globals() | {"x": x, "h": x.astype(dtype), "b": b, "ids": ids}
    with amp.auto_cast(dtype=dtype, **LEVELS[column]):
        found = {text: 8 * eval(text, names).itemsize for text in BITS}
    assert found == {text: bits[column] for text, bits in BITS.items()}


def test_how_a_function_is_composed_has_no_say_in_its_precision():
    x = dy2st.rand([5, 5])
    calls = [dy2st.linalg.cov, dy2st.linalg.matrix_exp, lambda x: F.bilinear(x, x, x[None])]
    expected = [call(x).tolist() for call in calls]
    with amp.auto_cast(**BF16):
        assert [call(x).tolist() for call in calls] == expected


def test_writes_in_place_reach_their_tensors():
    x, out, norm = dy2st.full([2, 2], -1.0), dy2st.zeros([2, 2]), nn.BatchNorm1D(2, momentum=0.5)
    with amp.auto_cast(level="O2", use_promote=False):
        dy2st.matmul(x, x, out=out)
        norm(x)
        F.dropout(x, 1.0, inplace=True)
    assert (out.sum(), x.sum(), norm._mean.sum()) == (8, 0, -1)


def test_custom_lists_take_paddles_names_and_the_functions_own():
    x = dy2st.ones([2, 2])
    with amp.auto_cast(True, {"elementwise_add", "softmax"}, ["matmul_v2", "relu"]):
        results = x + x, F.softmax(x), x @ x, F.linear(x, x), nn.ReLU()(x.half())
    assert [y.itemsize for y in results] == [2, 2, 4, 4, 4]
    with pytest.raises(ValueError, match="both"):
        amp.auto_cast(True, ["exp"], ["exp"])
    with pytest.raises(TypeError, match="names of ops"):
        amp.auto_cast(custom_black_list="exp")


def test_the_state_nests_and_belongs_to_a_thread():
    seen = []
    with pytest.raises(KeyError), amp.auto_cast(dtype=dy2st.bfloat16):
        with amp.auto_cast(False):
            seen.append(amp.is_autocast_enabled())
        thread = threading.Thread(target=lambda: seen.append(amp.is_autocast_enabled()))
        thread.start()
        thread.join()
        seen.append(amp.get_autocast_dtype())
        raise KeyError
    assert (*seen, amp.is_autocast_enabled()) == (False, False, "bfloat16", False)


def test_published_functions_pickle():
    for function in (dy2st.matmul, dy2st.sum, F.relu, F.conv2d, F.logsigmoid):
        assert pickle.loads(pickle.dumps(function)) is function


@both_modes
def test_no_program_or_trace_outlives_the_state_that_it_was_made_for(wrap):
    conv, x = nn.Conv1D(2, 2, 1), dy2st.rand([1, 2, 2])
    inside = amp.auto_cast(**BF16)(lambda x: conv(x))

    @wrap
    def run(x):
        first, second = [conv(x) if cast else inside(x) for cast in (True, False)]
        return first, F.linear(x, x[0]), second

    states = {
        "float32": contextlib.nullcontext,
        "float16": amp.auto_cast,
        "bfloat16": lambda: amp.auto_cast(**BF16),
    }
    for _ in range(35):
        for name, state in states.items():
            with state():
                assert [y.dtype.name for y in run(x)] == [name, name, "bfloat16"]
    assert not hasattr(run, "get_traced_count") or run.get_traced_count() == 3


class Mixed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv1D(4, 4, 3, padding=1), nn.BatchNorm1D(4)
        self.block = nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0)
        self.rnn, self.head = nn.SimpleRNN(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        x = self.norm(self.conv(x)).transpose([0, 2, 1])
        x = recompute(self.block, x.astype("float32"))
        if x.mean() < 1:
            x = x + self.rnn(x)[0]
        return self.head(x)


@pytest.mark.parametrize("level", ["O1", "O2"])
def test_compiled_gradients_equal_eager_ones_wherever_backward_is_called(level):
    x, net = dy2st.randn([2, 4, 18]), amp.decorate(Mixed(), level=level, **BF16)

    def gradients(forward, backward_is_inside):
        with amp.auto_cast(level=level, **BF16):
            loss = forward(x).astype("float32").square().mean()
            if backward_is_inside:
                loss.backward()
        if not backward_is_inside:
            loss.backward()
        trained = [p for p in net.parameters() if not p.stop_gradient]
        assert all(p.grad.dtype == p.dtype for p in trained)
        found = dy2st.concat([p.grad.astype("float32").flatten() for p in trained])
        net.clear_gradients()
        return found

    expected = gradients(net, False).numpy()
    np.testing.assert_array_equal(gradients(net, True), expected)
    around, whole = dy2st.to_static(lambda x: net(x)), dy2st.to_static(gradients)
    for found in (gradients(around, True), gradients(around, False), whole(net, True)):
        np.testing.assert_allclose(found, expected, atol=2**-7 * abs(expected).max())


def sometimes(layer, x, n):
    if n > 0:
        x = layer(x)
    y = -x * 1.37 + x[0]
    y += x
    y[1] = x[2]
    joined = dy2st.concat([x, y]).reshape([len(x), -1])
    return joined * dy2st.full([1], 0.3, x.dtype), float(y[0, 0])


def repeatedly(layer, x, n):
    other, total = layer(x), 0
    for trip in range(n):
        if trip > 1:
            return x, float(total)
        x, other = other.tanh(), x
        total = total + x.mean()
    return x * 1.1, float(total)


@pytest.mark.parametrize("body", [sometimes, repeatedly])
def test_a_precision_that_the_run_decides_is_that_of_eager_mode(body):
    layer, x = nn.Linear(8, 8), dy2st.randn([4, 8]).requires_grad_()
    compiled = dy2st.to_static(body, full_graph=True)

    def outcome(function, n):
        with amp.auto_cast(**BF16):
            y, number = function(layer, x, dy2st.to_tensor(n))
        return y, number, dy2st.grad(y.square().sum(), x)[0]

    for n in range(4):
        (y, number, grad), expected = outcome(compiled, n), outcome(body, n)
        assert (y.dtype, y.tolist(), number) == (
            expected[0].dtype,
            expected[0].tolist(),
            expected[1],
        )
        np.testing.assert_allclose(grad, expected[2], atol=2**-7 * float(grad.abs().max()))


def test_a_recurrent_layer_takes_either_precision():
    layer, recurrent = nn.Linear(4, 4), nn.LSTM(4, 4)

    def encode(x):
        return recurrent(layer(x) if x.sum() > 0 else x)[0]

    compiled = dy2st.to_static(encode, input_spec=[dy2st.static.InputSpec([2, None, 4])])
    with amp.auto_cast(**BF16), dy2st.no_grad():
        for x in (dy2st.rand([2, 3, 4]), -dy2st.rand([2, 5, 4])):
            assert compiled(x).tolist() == encode(x).tolist()


@pytest.mark.filterwarnings("ignore::dy2st.jit.FallbackWarning")
def test_a_sum_that_is_still_a_number_does_not_widen_a_half_tensor():
    @dy2st.to_static
    def penalised(x, n):
        penalty = 0
        for _ in range(n):
            penalty = penalty + x.mean()
        return x.astype("bfloat16") + penalty

    with amp.auto_cast(**BF16):
        found = [penalised(dy2st.ones([2]), dy2st.to_tensor(n)).dtype for n in (2, 0)]
    assert found == ["float32", "bfloat16"]


def test_a_precision_that_the_run_would_decide_is_refused_with_a_remedy(tmp_path):
    @dy2st.to_static
    def squared(x):
        if x.sum() > 0:
            x = x @ x
        return x + 1

    with amp.auto_cast(), pytest.raises(dy2st.StagingError, match=r"auto_cast.*astype"):
        dy2st.jit.save(squared, str(tmp_path / "f"), input_spec=[dy2st.ones([2, 2])])


def test_recompute_runs_again_with_the_casts_of_the_first_run():
    layer, x, grads = nn.Linear(8, 8), dy2st.randn([4, 8]), []
    for call in (lambda f, x: f(x), recompute):
        with amp.auto_cast(**BF16):
            out = call(lambda x: layer(layer(x).tanh()), x)
        grads.append(dy2st.grad(out.sum(), layer.weight)[0].tolist())
    assert grads[0] == grads[1]


@pytest.mark.parametrize(("dtype", "norm"), [("float16", 4), ("bfloat16", 2)])
def test_decorate_spares_norms_and_excluded_layers(dtype, norm):
    spared = nn.Sequential(nn.Linear(1, 1))
    net = nn.Sequential(
        nn.Linear(1, 1), nn.BatchNorm1D(1), nn.LayerNorm(1), nn.Embedding(1, 1), spared
    )
    assert amp.decorate(net, dtype=dtype) is net and net[0].weight.itemsize == 4
    amp.decorate([net], level="O2", dtype=dtype, excluded_layers=[nn.Embedding, spared])
    assert [layer.parameters()[0].itemsize for layer in net] == [2, 4, norm, 4, 4]


def one_weight(make=dy2st.optimizer.SGD, **options):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    optimizer = make(2.0**-12, parameters=layer.parameters())
    return amp.decorate(layer, optimizer, "O2", "bfloat16", **options)


def descend(layer, optimizer):
    layer.weight.sum().backward()
    optimizer.step()
    optimizer.clear_grad()


@both_modes
@pytest.mark.parametrize("make", [dy2st.optimizer.SGD, dy2st.optimizer.RMSProp])
def test_master_weights_gather_updates_that_rounding_would_lose(wrap, make):
    plain = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    pairs = [(plain, make(2.0**-12, parameters=plain.parameters()))]
    pairs += [one_weight(make), one_weight(make, master_weight=False)]
    for pair in pairs:
        step = wrap(descend)
        for _ in range(20):
            step(*pair)
    exact, kept, lost = (layer.weight for layer, _ in pairs)
    assert pairs[1][1].state_dict()["param_0.master_weight"] == exact
    assert kept == exact.astype("bfloat16") < 1 == lost


def test_master_weights_resume_and_yield_to_weights_that_are_set(tmp_path):
    layer, optimizer = one_weight()
    assert optimizer.state_dict()["param_0.master_weight"] == 1
    descend(layer, optimizer)
    dy2st.save([layer.state_dict(), optimizer.state_dict()], tmp_path / "run")
    layer = nn.Linear(1, 1, bias_attr=False).to(dtype="bfloat16")
    optimizer = dy2st.optimizer.SGD(2.0**-12, layer.parameters(), multi_precision=True)
    for owner, state in zip((optimizer, layer), dy2st.load(tmp_path / "run")[::-1], strict=True):
        owner.set_state_dict(state)

    descend(layer, optimizer)
    assert optimizer.state_dict()["param_0.master_weight"] == 1 - 2.0**-11
    layer.weight.set_value([[3.0]])
    descend(layer, optimizer)
    assert optimizer.state_dict()["param_0.master_weight"] == 3 - 2.0**-12


@both_modes
def test_master_gradients_gather_in_float32(wrap):
    layer, optimizer = one_weight(master_grad=True)
    add = wrap(lambda factor: (layer.weight * factor).sum().backward())
    for _ in range(2):
        add(256.0), add(0.25)
        assert (layer.weight.grad.dtype, float(layer.weight.grad)) == (dy2st.float32, 256.25)
        wrap(lambda: (optimizer.step(), optimizer.clear_grad()))()
    assert optimizer.state_dict()["param_0.master_weight"] == 1 - 512.5 * 2.0**-12


def test_a_state_dict_in_the_save_dtype_can_be_loaded_and_its_layer_shipped(tmp_path):
    layer, _ = one_weight(save_dtype="float32")
    assert layer.state_dict()["weight"].dtype == dy2st.float32
    layer.set_state_dict({"weight": np.array([[2.0]])})
    assert (layer.weight.dtype, float(layer.weight)) == (dy2st.bfloat16, 2)
    dy2st.jit.save(layer, tmp_path / "net", [dy2st.static.InputSpec([1, 1], "bfloat16")])
    assert list(dy2st.jit.load(tmp_path / "net").state_dict()) == ["weight"]


@pytest.mark.parametrize("wrap", [lambda f: f, dy2st.to_static], ids=["eager", "native"])
def test_a_step_that_overflows_is_skipped_and_the_scale_follows(wrap):
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), bias_attr=False)
    optimizer = dy2st.optimizer.Adam(0.125, parameters=layer.parameters())
    amp.decorate(layer, optimizer, "O2")
    scaler = amp.GradScaler(True, 1024, incr_every_n_steps=2, decr_every_n_nan_or_inf=2)

    @wrap
    def step(x):
        with amp.auto_cast(level="O2"):
            loss = layer(x).sum()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        seen = layer.weight.grad.clone()
        scaler.step(optimizer)
        scaler.update()
        optimizer.clear_grad()
        return seen

    found = []
    for x in (1.0, 100.0, 1.0, 1.0, 100.0, np.nan, 1.0):
        grad = float(step(dy2st.full([1, 1], x)))
        found.append((grad == 1, float(layer.weight), scaler.state_dict()["scale"][0]))
    assert found == [
        (True, 0.875, 1024),
        (False, 0.875, 1024),
        (True, 0.75, 1024),
        (True, 0.625, 2048),
        (False, 0.625, 2048),
        (False, 0.625, 1024),
        (True, 0.5, 1024),
    ]
    assert optimizer.state_dict()["param_0.step"] == 4
    assert not hasattr(step, "get_traced_count") or step.get_traced_count() <= 2


@both_modes
def test_a_scaler_serves_two_optimizers_absent_gradients_and_a_step_under_an_if(wrap):
    weights = [dy2st.to_tensor(0.0, stop_gradient=False) for _ in range(3)]
    first, second = (
        dy2st.optimizer.SGD(1.0, weights[:1]),
        dy2st.optimizer.SGD(1.0, weights[1:], 0.5),
    )
    scaler = amp.GradScaler(init_loss_scaling=8)

    @wrap
    def step(a, b, is_due):
        loss = weights[0] * a + weights[1] * b
        if a > 1:
            loss = loss + weights[2]
        scaler.scale(loss).backward()
        if is_due:
            for optimizer in (first, second):
                scaler.step(optimizer)
                optimizer.clear_grad(False)
            scaler.update()

    for given in [(2.0, 1.0, False), (1.0, 1.0, True), (np.nan, 1.0, True)]:
        step(*map(dy2st.to_tensor, given))
    assert [*map(float, weights), scaler.state_dict()["scale"][0]] == [-3, -2, -1, 4]


@both_modes
def test_a_scaler_that_is_used_out_of_order_says_so(wrap):
    layer, optimizer = one_weight()
    scaler = amp.GradScaler()
    wrap(lambda: (scaler.scale(layer.weight).backward(), scaler.unscale_(optimizer)))()
    with pytest.raises(RuntimeError, match=r"unscale_\(\) has already"):
        scaler.unscale_(optimizer)
    wrap(lambda: scaler.step(optimizer))()
    assert layer.weight.grad == 1
    with pytest.raises(RuntimeError, match=r"step\(\) has already"):
        scaler.step(optimizer)


@pytest.mark.parametrize("configs", ["O1", "O2", {"level": "O2", **BF16}])
def test_a_model_fits_in_mixed_precision_and_resumes(configs, tmp_path):
    def prepared():
        net = nn.Linear(2, 1)
        model = dy2st.Model(net)
        model.prepare(dy2st.optimizer.SGD(0.3, net.parameters()), nn.MSELoss(), None, configs)
        return model

    x, model, dtypes = dy2st.to_tensor([[1.0, 0], [0, 1], [0, 0]]), prepared(), []
    model.network.register_forward_post_hook(lambda _, __, out: dtypes.append(out.itemsize))
    losses = [model.train_batch(x, 3 + x[:, :1])[0] for _ in range(60)]
    assert losses[-1] < 1e-2 and set(dtypes) == {2}
    model.save(tmp_path / "run")
    resumed = prepared()
    resumed.load(tmp_path / "run")
    for _ in range(2):
        assert resumed.train_batch(x, x[:, :1]) == model.train_batch(x, x[:, :1])
