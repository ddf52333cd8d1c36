"""Complex tensors and Python's complex numbers, eagerly and compiled."""

import cmath
import io
import math
import pickle

import numpy as np
import pytest

import dy2st
from dy2st import nn
from dy2st.static import InputSpec

# A compiled call that fails runs again eagerly and warns, which would hide the failure.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

DTYPES = ["complex64", "complex128"]


def drawn(*shape, dtype="complex128", seed=0):
    return (np.random.default_rng(seed).normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


def leaf(array):
    return dy2st.to_tensor(array, stop_gradient=False)


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@pytest.mark.parametrize(
    ("own", "other", "expected"),
    [
        ("float32", 1j, "complex64"),
        ("float64", 1j, "complex128"),
        ("float16", 1j, "complex64"),
        ("int64", np.complex128(1j), "complex64"),
        ("complex64", 0.1, "complex64"),
        ("complex64", np.ones(1), "complex128"),
        ("complex64", np.ones(1, "int64"), "complex64"),
        ("float64", np.ones((), "complex64"), "complex128"),
        ("float32", np.ones((), "complex128"), "complex64"),
    ],
)
def test_promotion_is_pytorchs(own, other, expected):
    assert (dy2st.ones([1], own) * other).dtype == expected


def test_a_step_against_the_gradient_descends():
    z = leaf(3 + 4j)
    (z.abs() ** 2).backward()

    assert complex(z.grad) == pytest.approx(6 + 8j)


def test_abs_angle_and_sgn_are_flat_at_zero():
    z = leaf([0j, complex(-0.0, 0.0), complex(-0.0, -0.0)])
    (z.abs() + z.angle() + z.sgn().real()).sum().backward()

    assert z.angle().tolist() == pytest.approx([0, math.pi, -math.pi])
    assert z.grad.tolist() == [0, 0, 0]


def test_writes_to_a_part_reach_the_whole():
    z = dy2st.to_tensor([1 + 2j, 3 + 4j])
    z.imag().zero_()
    z.as_real()[1, 0] = 7
    z[0] += 1j

    assert z.tolist() == [1 + 1j, 7]


def test_only_a_cast_that_is_asked_for_drops_the_imaginary_part():
    z, x = dy2st.to_tensor([1 + 2j]), dy2st.zeros([1])
    for attempt in (
        lambda: x.__setitem__(0, 1j),
        lambda: x.add_(z),
        lambda: x.copy_(z),
        lambda: x.set_value(z.numpy()),
        lambda: x.fill_(1j),
        lambda: dy2st.to_tensor(z.numpy(), "float32"),
        lambda: nn.Linear(1, 1).set_state_dict({"weight": z[None], "bias": z}),
        lambda: dy2st.autograd.jacobian(z, z),
    ):
        with pytest.raises(TypeError, match="complex"):
            attempt()
    with pytest.warns(np.exceptions.ComplexWarning) as seen:
        assert z.astype("float32").tolist() == [1]

    assert seen[0].filename == __file__


def squared_singular_values(z):
    u, s, vh = dy2st.linalg.svd(z)
    return (u * s * s) @ vh


def hermitian(z):
    return z @ z.mH + dy2st.eye(3)


HIGHER_ORDERS = {
    "pointwise": lambda z: z.tanh() / z**z + z.abs() * z.angle() * z.sgn() + z.asinh().sigmoid(),
    "products": lambda z: (z @ z.conj()).cumprod(1) * z.prod(0),
    "solve": lambda z: dy2st.linalg.inv(z) * dy2st.linalg.det(z) * dy2st.linalg.slogdet(z).sum(),
    "cholesky": lambda z: dy2st.linalg.cholesky(hermitian(z)),
    "eigh": lambda z: dy2st.linalg.eigh(hermitian(z))[1].abs(),
    "svd": lambda z: squared_singular_values(z[:2]).T * squared_singular_values(z[:, 1:]),
    "qr": lambda z: dy2st.linalg.qr(z[:2])[1].T * dy2st.linalg.qr(z[:, 1:])[0],
    "fft": lambda z: dy2st.fft.rfft2(dy2st.fft.irfft(dy2st.fft.fft(z) ** 2) ** 2, [3, 5]),
}


@pytest.mark.parametrize("order", [2, 3])
@pytest.mark.parametrize("name", HIGHER_ORDERS)
def test_higher_derivatives_match_finite_differences(name, order):
    def value(z):
        result = HIGHER_ORDERS[name](z)
        total = (result * drawn(*result.shape, seed=1)).real().sum()
        for seed in range(order - 1):
            [slope] = dy2st.grad(total * total if seed else total, z, create_graph=True)
            total = (slope * drawn(3, 3, seed=2 + seed)).real().sum()
        return total

    start, step = drawn(3, 3), 1e-6 * drawn(3, 3, seed=9)
    value(z := leaf(start)).backward()
    rise = float(value(leaf(start + step)) - value(leaf(start - step))) / 2

    assert np.vdot(z.grad.numpy(), step).real == pytest.approx(rise, rel=1e-5)


@pytest.mark.parametrize("factorise", [dy2st.linalg.eigh, dy2st.linalg.svd])
def test_a_loss_that_depends_on_an_arbitrary_phase_raises(factorise):
    vectors = factorise(hermitian(leaf(drawn(3, 3))))[-1]
    with pytest.raises(RuntimeError, match="arbitrary phase"):
        vectors.imag().sum().backward()


def evolve(z, w, steps):
    """Branches, a loop, a list, an indexed write and Python's complex numbers."""
    total, phase, states = 0j, 1 + 0j, []
    for k in range(steps):
        phase *= cmath.exp(-2j * math.pi * k / z.shape[0])
        z = z @ w * phase if z.abs().mean() < 1.5 else z.conj() / complex(2, k)
        z[k % z.shape[0]] += (1j if z[0, 0].real() > 0 else -1j) * phase.real
        states.append(z.tanh())
        total = total + z.sum()
    spectrum = dy2st.fft.fft(dy2st.stack(states), axis=0)
    return (spectrum * states[steps // 2]).abs().sum() + (total * 1j).real(), z[0, 1].item() * 2j


@pytest.mark.slow
def test_control_flow_and_run_time_sizes_give_eagers_values_and_gradients():
    specs = [InputSpec(shape, "complex128") for shape in ([None, 3], [3, 3])]
    compiled = dy2st.to_static(evolve, [*specs, InputSpec([], "int64")])
    for rows, steps in ((4, 5), (2, 1), (7, 4)):
        seen = []
        for function in (compiled, evolve):
            z, w = leaf(drawn(rows, 3)), leaf(drawn(3, 3, seed=1))
            loss, number = function(z, w, dy2st.to_tensor(steps))
            loss.backward()
            assert type(number) is complex
            grads = [x.grad.numpy().ravel() for x in (z, w) if x.grad is not None]
            seen.append(np.concatenate([[float(loss), number], *grads]))
        np.testing.assert_allclose(*seen, rtol=1e-9)

    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize("start", [0, 0.5, 2j])
def test_a_sum_that_takes_no_term_stays_the_number_that_it_began_as(start, interpreted):
    @dy2st.to_static
    def total(z, count):
        result = start
        for k in range(count):
            result = result + z[k]
        return result, result * 1j

    z = dy2st.to_tensor([1j, 2])

    assert [*map(complex, total(z, dy2st.to_tensor(2)))] == [start + 2 + 1j, start * 1j + 2j - 1]
    with pytest.warns(dy2st.jit.FallbackWarning):
        assert [*map(repr, total(z, dy2st.to_tensor(0)))] == [repr(start), repr(start * 1j)]


def test_a_number_that_may_be_real_or_complex_is_refused_at_its_line(interpreted):
    @dy2st.to_static
    def turned(x):
        phase = 1j if x.sum() > 0 else 1
        return x * phase

    with pytest.raises(dy2st.StagingError, match="phase"):
        turned(dy2st.ones([2]))


def test_a_complex_argument_that_keeps_changing_becomes_an_input(interpreted):
    scaled = dy2st.to_static(lambda x, factor: x * factor)

    assert [complex(scaled(dy2st.ones([]), k * 1j)) for k in range(9)] == [k * 1j for k in range(9)]
    assert scaled.get_traced_count() <= 3


OPTIMIZERS = {
    "Adam": {"learning_rate": 0.1, "grad_clip": nn.ClipGradByGlobalNorm(0.5)},
    "Adagrad": {"learning_rate": 0.1, "initial_accumulator_value": 0.5, "weight_decay": 0.1},
    "Momentum": {"grad_clip": nn.ClipGradByValue(0.5)},
    "LBFGS": {"max_iter": 2, "weight_decay": 0.1},
}


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_complex_parameter_trains_as_a_pair_of_real_ones(name, interpreted):
    def trained(start, as_complex, compile):
        parameter, target = nn.Parameter(start), dy2st.to_tensor(drawn(3, seed=1))
        optimizer = getattr(dy2st.optimizer, name)(parameters=[parameter], **OPTIMIZERS[name])

        def closure():
            optimizer.clear_grad()
            loss = (as_complex(parameter) ** 2 - target).abs().sum()
            loss.backward()
            return loss

        def step():
            return optimizer.step(closure) if name == "LBFGS" else (closure(), optimizer.step())

        step = compile(step)
        for _ in range(3):
            step()
        return as_complex(parameter).numpy()

    pairs = dy2st.as_real(dy2st.to_tensor(drawn(3))).numpy()
    expected = trained(pairs, dy2st.as_complex, lambda f: f)
    for compile in (lambda f: f, dy2st.to_static):
        np.testing.assert_allclose(trained(drawn(3), lambda z: z, compile), expected, rtol=1e-9)


class Filter(nn.Layer):
    def __init__(self, dtype):
        super().__init__()
        self.gains = self.create_parameter([5], dtype=dtype)

    def forward(self, x):
        spectrum = dy2st.signal.stft(x, 8) * (self.gains[:, None] + (0.5 - 2j))
        return dy2st.signal.istft(spectrum, 8), spectrum.conj().exp()


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_saved_program_and_a_state_file_keep_both_parts(dtype, tmp_path, interpreted):
    layer, x = Filter(dtype), dy2st.randn([21], dy2st.finfo(dtype).dtype)
    dy2st.jit.save(layer, str(tmp_path / "filter"), [InputSpec([None], x.dtype.name)])
    dy2st.save(layer.state_dict(), stream := io.BytesIO())
    restored = Filter(dtype)
    restored.set_state_dict(dy2st.load(io.BytesIO(stream.getvalue())))

    assert layer.gains.imag().abs().min() > 0
    for other in (dy2st.jit.load(str(tmp_path / "filter")), restored):
        for found, expected in zip(other(x), layer(x), strict=True):
            np.testing.assert_allclose(found.numpy(), expected.numpy(), 1e-4, 1e-5, strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_dlpack_pickles_and_loaders_keep_both_parts(dtype):
    array = drawn(2, 3, dtype=dtype)
    z = dy2st.from_dlpack(array)
    [batch] = dy2st.io.DataLoader([*array], batch_size=2)

    assert np.shares_memory(np.from_dlpack(z), array)
    assert (np.from_dlpack(z.imag()) == array.imag).all()
    for same in (pickle.loads(pickle.dumps(z)), batch):
        np.testing.assert_array_equal(same.numpy(), array, strict=True)


def test_text_shows_both_parts(capsys, interpreted):
    z = dy2st.to_tensor([1.5 - 2j])
    dy2st.to_static(lambda z: print(f"{z[0]:.1f}", z[0].item()))(z)

    assert "dtype=complex64" in repr(z) and "[1.5-2.j]" in repr(z)
    assert capsys.readouterr().out == "1.5-2.0j (1.5-2j)\n"


def test_normal_draws_have_a_variance_of_one_shared_by_independent_parts():
    dy2st.seed(0)
    parts = dy2st.randn([20_000], "complex64").as_real().numpy()

    np.testing.assert_allclose(np.cov(parts.T), np.eye(2) / 2, atol=0.02)
