"""A `call` op runs a body that is staged once for each signature, and changes no result."""

import functools
import json
from collections import Counter

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import nn, optimizer

OPTIMIZERS = {
    "sgd": lambda p: optimizer.SGD(0.1, p, weight_decay=dy2st.regularizer.L1Decay(0.01)),
    "momentum": lambda p: optimizer.Momentum(0.1, 0.9, p, use_nesterov=True, rescale_grad=0.5),
    "adamw": lambda p: optimizer.AdamW(0.01, parameters=p, grad_clip=nn.ClipGradByGlobalNorm(0.1)),
    "amsgrad": lambda p: optimizer.Adam(0.01, parameters=p, amsgrad=True, weight_decay=0.1),
    "rmsprop": lambda p: optimizer.RMSProp(0.01, parameters=p, grad_clip=nn.ClipGradByValue(0.01)),
    "lamb": lambda p: optimizer.Lamb(0.01, parameters=p, grad_clip=nn.ClipGradByNorm(0.1)),
}


class Deep(nn.Layer):
    def __init__(self, depth, width=8):
        super().__init__()
        self.layers = nn.LayerList(nn.Linear(width, width) for _ in range(depth))

    def forward(self, x):
        for index, layer in enumerate(self.layers):
            if index < 4 or x[0, index % 8] > 0:
                x = x + dy2st.tanh(layer(x))
        return x


def step(model, opt, x):
    loss = model(x).square().mean()
    loss.backward()
    opt.step()
    opt.clear_grad(set_to_zero=False)
    return loss


def trained(make_optimizer, run, depth=8, width=8, dtype="float32"):
    dy2st.seed(0)
    model = Deep(depth, width).astype(dtype)
    opt = make_optimizer(model.parameters())
    for _ in range(4):
        run(model, opt, dy2st.randn([4, width]).astype(dtype))
    return {**model.state_dict(), **opt.state_dict()}


def calls(program):
    return Counter(op.body.name for op in program.all_ops() if op.type == "call")


def assert_close(actual, expected, tolerance=2e-5):
    for name, tensor in expected.items():
        if not name.endswith("identity"):
            np.testing.assert_allclose(actual[name], tensor, tolerance, tolerance, err_msg=name)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_shared_updates_give_what_eager_ones_do(name):
    compiled = dy2st.to_static(step)
    assert_close(trained(OPTIMIZERS[name], compiled), trained(OPTIMIZERS[name], step))
    assert calls(compiled.main_program) == {"update": 16}
    assert len(compiled.main_program.bodies) == 2  # one for weights, and one for biases


def test_a_shared_update_that_threads_share_gives_what_an_eager_one_does():
    make = OPTIMIZERS["lamb"]
    compiled = dy2st.to_static(step)
    assert_close(trained(make, compiled, width=320), trained(make, step, width=320), 2e-4)


def test_an_update_with_no_generated_code_still_runs():
    make = OPTIMIZERS["sgd"]
    compiled = dy2st.to_static(step)
    assert_close(
        trained(make, compiled, dtype="float16"), trained(make, step, dtype="float16"), 0.02
    )


def test_more_layers_add_no_update_to_the_c_and_no_copy():
    def source(depth):
        model = Deep(depth, 64)
        opt = OPTIMIZERS["adamw"](model.parameters())
        return dy2st.to_static(step).explain(model, opt, dy2st.ones([4, 64])).stage("c")

    for text in map(source, (8, 16)):
        assert text.count("void subroutine_") == 2
        assert f", {64 * 64 * 4});" not in text  # as a memcpy of a weight would end


def test_an_update_still_joins_the_product_that_gives_its_gradient():
    def peak(depth):
        layers = nn.Sequential(*(nn.Linear(512, 512) for _ in range(depth)))
        opt = optimizer.SGD(0.1, layers.parameters())
        report = dy2st.to_static(step).explain(layers, opt, dy2st.ones([8, 512]))
        return report.peak_bytes - report.parameter_bytes

    assert peak(8) < 2 * 512 * 512 * 4  # rather than a gradient for each weight


def test_the_profiler_sees_the_kernels_of_a_shared_update(tmp_path):
    make, compiled = OPTIMIZERS["adamw"], dy2st.to_static(step)
    with dy2st.profiler.Profiler() as profiler:
        state = trained(make, compiled)
    assert_close(state, trained(make, step))
    profiler.export(str(tmp_path / "trace.json"))
    names = [
        event["name"] for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    ]
    assert sum("sqrt" in name for name in names) >= 4 * 8


def test_a_setting_that_keeps_changing_is_not_baked_into_a_body():
    def train(run):
        dy2st.seed(0)
        model = Deep(4)
        opt = optimizer.Lamb(0.01, parameters=model.parameters())
        for decay in (0.1, 0.2, 0.3, 0.0, 0.4):
            opt._param_groups[0]["lamb_weight_decay"] = decay
            run(model, opt, dy2st.randn([4, 8]))
        return model.state_dict()

    compiled = dy2st.to_static(step)
    assert_close(train(compiled), train(step))
    assert compiled.get_traced_count() <= 3


def test_long_arms_that_are_alike_share_their_code():
    def train(run):
        dy2st.seed(0)
        layers = nn.LayerList(nn.TransformerEncoderLayer(8, 2, 16, 0.1) for _ in range(5))
        model = functools.partial(gated, layers)
        opt = optimizer.SGD(0.1, layers.parameters())
        for _ in range(3):
            run(model, opt, x := dy2st.randn([2, 3, 8]))
        return layers.state_dict(), (model, opt, x)

    def gated(layers, x):
        for index, layer in enumerate(layers):
            if x[0, 0, index] > -0.5:
                x = layer(x)
        return x

    compiled = dy2st.to_static(step)
    state, arguments = train(compiled)
    assert_close(state, train(step)[0])
    # Forward and backward, but for the first layer, whose input needs no gradient.
    assert compiled.explain(*arguments).stage("optimized").count("body=arm") == 2 * 4


def attend_and_convolve(x, weight, trips):
    """The same two bodies at the top, in a loop and in an arm."""

    def layer(x):
        x = F.scaled_dot_product_attention(x, x.tanh(), x, is_causal=True)
        return F.conv2d(x, weight, padding=1).tanh()

    x = layer(layer(x))
    for _ in range(trips):
        x = layer(x)
        if x.sum() > 0:
            x = -layer(x)
    return x.square().sum()


def derivatives(x, weight, trips):
    first = dy2st.grad(attend_and_convolve(x, weight, trips), [x, weight], create_graph=True)
    return *first, *dy2st.grad(first[0].square().sum() + first[1].sum(), [x, weight])


def inputs():
    dy2st.seed(1)
    x, weight = dy2st.randn([2, 3, 2, 4], "float64"), dy2st.randn([3, 3, 3, 3], "float64") / 2
    return x.requires_grad_(), weight.requires_grad_(), dy2st.to_tensor(2)


@pytest.mark.parametrize("inside", [True, False], ids=["inside", "across the call"])
def test_named_calls_have_first_and_second_derivatives(inside, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    expected = derivatives(*inputs())
    if inside:
        compiled = run = dy2st.to_static(derivatives)
    else:
        compiled, run = dy2st.to_static(attend_and_convolve), derivatives
        monkeypatch.setitem(globals(), "attend_and_convolve", compiled)
    for actual, wanted in zip(run(*inputs()), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, 1e-9, 1e-12)
    found = calls(compiled.main_program)
    assert found["attention"] == found["conv"] == 4 and found["conv_grad"] >= 4


def test_a_body_is_staged_and_differentiated_once_however_many_layers_call_it():
    def bodies(depth):
        def layers(x):
            for _ in range(depth):
                x = F.scaled_dot_product_attention(x, x, x)
            x.sum().backward()

        compiled = dy2st.to_static(layers)
        compiled(dy2st.ones([1, 2, 2, 2]).requires_grad_())
        assert calls(compiled.main_program) == {"attention": depth, "attention_grad": depth}
        return [body.name for body in compiled.main_program.bodies]

    assert bodies(2) == bodies(6) == ["attention", "attention_grad"]


def test_a_saved_program_holds_the_bodies_and_their_gradients(tmp_path):
    x, weight, trips = inputs()
    dy2st.jit.save(attend_and_convolve, str(tmp_path / "f"), [x, weight, trips])
    loaded = dy2st.jit.load(str(tmp_path / "f"))
    for function in (loaded, attend_and_convolve):
        function(x, weight, trips).backward()
        x.grad.scale_(-1)
    np.testing.assert_allclose(x.grad, 0, atol=1e-10)


def test_a_body_is_staged_on_what_its_operands_have_become():
    def gradient(compile):
        weight = dy2st.ones([1, 1, 2, 2])

        def thaw_and_convolve(x):
            weight.stop_gradient = False
            F.conv2d(x, weight).sum().backward()

        compile(thaw_and_convolve)(dy2st.arange(9.0).reshape([1, 1, 3, 3]))
        return weight.grad.tolist()

    assert gradient(dy2st.to_static) == gradient(lambda f: f) == [[[[8, 12], [20, 24]]]]


def test_a_wrong_named_call_raises_as_it_does_eagerly():
    compiled = dy2st.to_static(lambda x: F.conv2d(x, dy2st.ones([2, 5, 3, 3])))
    with pytest.raises(ValueError, match="does not fit a weight"):
        compiled(dy2st.ones([1, 3, 4, 4]))
