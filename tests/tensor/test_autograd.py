"""Grad modes, `grad`, hooks, PyLayer and recompute."""

import collections
import gc
import weakref

import numpy as np
import pytest

import dy2st
from dy2st.autograd import PyLayer, hessian, jacobian
from dy2st.distributed.fleet.utils import recompute


def leaf(values):
    return dy2st.to_tensor(values, "float64", stop_gradient=False)


@pytest.fixture(params=["eager", "compiled"])
def mode(request, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    return dy2st.to_static if request.param == "compiled" else lambda function: function


def test_no_grad_holds_inside_a_generator_and_not_between_its_steps():
    @dy2st.no_grad()
    def steps():
        yield dy2st.is_grad_enabled()
        yield dy2st.is_grad_enabled()

    assert [(inside, dy2st.is_grad_enabled()) for inside in steps()] == [(False, True)] * 2


def test_set_grad_enabled_acts_at_once_but_as_a_decorator_only_in_calls():
    decorated = dy2st.set_grad_enabled(False)(dy2st.is_grad_enabled)
    assert (dy2st.is_grad_enabled(), decorated()) == (True, False)
    with dy2st.enable_grad():
        dy2st.set_grad_enabled(False)
        assert not dy2st.is_grad_enabled()


def test_no_gradient_flows_through_no_grad_vars(mode):
    def slopes(x):
        square = x * x
        y = square * x
        return dy2st.grad(y, x, no_grad_vars=square, retain_graph=True) + dy2st.grad(y, x)

    assert [float(slope) for slope in mode(slopes)(leaf(2.0))] == [4, 12]


def test_a_result_that_changes_nothing_has_a_gradient_of_its_own():
    x = leaf([1.0]) * 1
    same = x.reshape([1])
    assert dy2st.grad(2 * same + 5 * x, same)[0].tolist() == [2]


def test_retain_grads_fills_in_the_gradient_of_an_intermediate():
    middle = leaf(2.0) * 3
    middle.retain_grads()
    middle.retain_grads()
    (middle * middle).backward()
    assert float(middle.grad) == 12


def test_a_hook_may_change_the_gradient_but_not_its_shape(mode):
    def tripled(x):
        y = x * 1
        y.register_hook(lambda gradient: gradient * 3)
        return y * y

    x = leaf([1.0, 2.0])
    mode(tripled)(x).backward()
    assert x.grad.tolist() == [6, 12]
    x.register_hook(lambda gradient: gradient[:1])
    with pytest.raises(ValueError, match=r"shape \[1\]"):
        x.sum().backward()


def test_jacobian_and_hessian(mode):
    def derivatives(x):
        return jacobian(x * x[0], x), hessian((x**2 * x[0]).sum(), x)

    first, second = mode(derivatives)(leaf([2.0, 3.0]))
    assert (first.tolist(), second.tolist()) == ([[4, 0], [3, 2]], [[12, 6], [6, 4]])
    batch = leaf([[1.0, 2.0], [3.0, 4.0]])
    assert jacobian(batch.prod(1), batch, batch_axis=0).tolist() == [[[2, 1]], [[4, 3]]]


class Exp(PyLayer):
    @staticmethod
    def forward(ctx, x):
        y, positive = x.exp(), (x > 0).astype(x.dtype)
        ctx.save_for_backward(y)
        ctx.mark_non_differentiable(positive)
        return y, positive

    @staticmethod
    def backward(ctx, dy, _):
        return dy * ctx.saved_tensor()[0]


def test_a_py_layer_has_second_derivatives_through_a_saved_output():
    x = leaf(1.0)
    y, positive = Exp.apply(x)
    (slope,) = dy2st.grad(y, x, create_graph=True)
    assert positive.stop_gradient
    assert float(dy2st.grad(slope, x)[0]) == pytest.approx(np.e)


def test_a_py_layer_in_a_loop_saves_each_trips_tensors(mode):
    def tower(x):
        while x < 2:
            x = Exp.apply(x)[0]
        return x

    x = leaf(0.0)
    mode(tower)(x).backward()
    assert float(x.grad) == pytest.approx(np.e)


def test_a_py_layer_must_return_a_gradient_for_each_tensor():
    class Short(PyLayer):
        forward = staticmethod(lambda ctx, a, b: a * b)
        backward = staticmethod(lambda ctx, gradient: gradient)

    with pytest.raises(ValueError, match="returned 1 gradients, but forward got 2"):
        Short.apply(leaf(1.0), leaf(2.0)).backward()


def test_recompute_gives_the_plain_gradients_with_the_same_draws(mode):
    def gradients(wrap):
        dy2st.seed(0)
        x, weight, calls = leaf([1.0, 2.0]), leaf([3.0, 4.0]), []
        weight.register_hook(lambda gradient: calls.append(gradient.tolist()))

        def model(x):
            shared = weight.sin()

            def block(h, scale):
                return {"h": (h * weight * shared * dy2st.rand([2])).tanh() * scale, "tag": 1}

            return wrap(block, wrap(block, x, scale=2)["h"], scale=x[0])["h"]

        mode(model)(x).backward()
        return np.array([x.grad.tolist(), *calls, dy2st.rand([2]).tolist()])

    plain = gradients(lambda function, *args, **kwargs: function(*args, **kwargs))
    np.testing.assert_allclose(gradients(recompute), plain, rtol=1e-12)


def test_recompute_lets_go_of_intermediates():
    seen = []

    def block(x):
        hidden = x.exp()
        seen.append(weakref.ref(np.asarray(hidden).base))
        return hidden.sin()

    x = leaf([1.0])
    y = recompute(block, x)
    gc.collect()
    assert seen[0]() is None
    (slope,) = dy2st.grad(y, x, create_graph=True)
    curvature = np.e * np.cos(np.e) - np.e**2 * np.sin(np.e)
    assert float(dy2st.grad(slope, x)[0]) == pytest.approx(curvature)


def test_recompute_keeps_the_classes_of_containers():
    Pair = collections.namedtuple("Pair", "square counts")

    def squared(groups):
        return Pair(groups["x"] ** 2, collections.OrderedDict(missing=groups["y"]))

    x = dy2st.to_tensor(3.0, stop_gradient=False)
    result = recompute(squared, collections.defaultdict(int, x=x))
    result.square.backward()

    assert type(result.counts) is collections.OrderedDict and result.counts == {"missing": 0}
    assert float(x.grad) == 6
