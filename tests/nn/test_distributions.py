"""Distributions, against quadrature, their own draws, and numbers worked out by hand."""

import math

import numpy as np
import pytest
from nn_checks import MODES, check, in_mode, normal, unit
from scipy import stats

import dy2st
from dy2st import distribution as D


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def exact(*values):
    return [dy2st.to_tensor(value, "float64") for value in values]


# Two members of each family, and the range that holds the first one's mass.
FAMILIES = [
    (D.Normal, (0.5, 2.0), (1.0, 1.5), (-20, 20)),
    (D.Laplace, (0.5, 0.7), (1.0, 1.5), (-20, 20)),
    (D.LogNormal, (0.1, 0.4), (0.3, 0.6), (0, 30)),
    (D.Uniform, (-1.0, 2.0), (-2.0, 4.0), (-1, 2)),
    (D.Exponential, (2.0,), (0.5,), (0, 15)),
    (D.Gamma, (3.0, 2.0), (2.0, 0.5), (0, 20)),
    (D.Beta, (3.0, 2.5), (0.5, 1.5), (0, 1)),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("family", "first", "second", "span"), FAMILIES)
def test_closed_forms_and_draws_agree_with_the_density(mode, family, first, second, span):
    edges = np.linspace(*span, 20001)
    x, width = (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]

    def facts(p, q, x):
        closed = dy2st.stack([p.mean, p.variance, p.entropy(), D.kl_divergence(p, q)])
        return p.log_prob(x), q.log_prob(x), closed, p.sample([20000])

    dy2st.seed(0)
    found = in_mode(mode, facts)(family(*exact(*first)), family(*exact(*second)), *exact(x))
    log_p, log_q, closed, draws = (item.numpy() for item in found)

    mass = np.exp(log_p) * width
    mean = mass @ x
    integrals = [mean, mass @ (x - mean) ** 2, -mass @ log_p, mass @ (log_p - log_q)]
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    np.testing.assert_allclose(closed, integrals, atol=1e-5)
    np.testing.assert_allclose(
        np.searchsorted(np.sort(draws), x) / 20000, mass.cumsum(), atol=0.015
    )


@pytest.mark.parametrize("made", [D.Laplace(1.0, 2.0), D.Exponential(3.0)])
def test_cdf_has_the_density_as_its_slope_and_icdf_undoes_it(made):
    x = dy2st.to_tensor([0.2, 1.0, 1.5], stop_gradient=False)
    made.cdf(x).sum().backward()

    np.testing.assert_allclose(x.grad, made.prob(x), rtol=1e-5)
    np.testing.assert_allclose(made.icdf(made.cdf(x)), x, rtol=1e-4)


def test_outside_its_support_a_density_is_zero():
    for made in (D.Uniform(0.0, 1.0), D.Exponential(1.0), D.LogNormal(0.0, 1.0)):
        assert float(made.prob(-1.0)) == 0
    assert float(D.kl_divergence(D.Uniform(0.0, 2.0), D.Uniform(0.0, 1.0))) == math.inf


@pytest.mark.parametrize("mode", MODES)
def test_only_rsample_passes_gradients_to_broadcast_parameters(mode):
    def draw(loc, scale):
        made = D.Normal(loc, scale)
        return made.rsample([5]), made.sample([5])

    loc, scale = dy2st.zeros([3]).requires_grad_(), dy2st.ones([2, 1]).requires_grad_()
    drawn, detached = in_mode(mode, draw)(loc, scale)
    drawn.sum().backward()

    assert drawn.shape == detached.shape == [5, 2, 3] and detached.stop_gradient
    assert loc.grad.tolist() == [10, 10, 10]
    np.testing.assert_allclose(scale.grad[:, 0], drawn.sum([0, 2]), rtol=1e-5)


@pytest.mark.parametrize("mode", MODES)
def test_a_distribution_made_once_follows_its_parameters(mode):
    loc = dy2st.zeros([2])
    prior = D.Normal(loc, 1.0)
    mean = in_mode(mode, lambda: prior.mean + 0)
    mean()
    loc.set_value(loc + 3)

    assert mean().tolist() == [3, 3]


def test_a_distribution_may_be_chosen_in_a_branch_and_returned():
    @dy2st.to_static
    def policy(x):
        if x.sum() > 0:
            return D.Normal(x, 1.0)
        return D.Normal(-x, 2.0)

    assert [policy(dy2st.full([1], v)).stddev.item() for v in (1.0, -1.0)] == [1, 2]


@pytest.mark.parametrize("mode", MODES)
def test_categorical_draws_and_scores_by_one_softmax_with_a_class_masked(mode):
    def use(logits):
        made = D.Categorical(logits)
        even = D.Categorical(dy2st.zeros([3]))
        return made.sample([4000]), made.probs([0, 1, 2]), made.entropy(), made.kl_divergence(even)

    logits = dy2st.to_tensor([-1, -math.inf, math.log(3) - 1], stop_gradient=False)
    dy2st.seed(0)
    draws, probs, entropy, divergence = in_mode(mode, use)(logits)
    (entropy + divergence.sum()).backward()

    np.testing.assert_allclose(np.bincount(draws) / 4000, [0.25, 0, 0.75], atol=0.03)
    np.testing.assert_allclose(probs, [0.25, 0, 0.75], rtol=1e-6)
    assert float(entropy) == pytest.approx(math.log(4) - 0.75 * math.log(3))
    assert divergence.tolist() == pytest.approx([math.log(3) - float(entropy)])
    np.testing.assert_allclose(logits.grad, 0, atol=1e-6)  # their sum is log(3)


def test_categorical_looks_up_a_column_by_row_and_a_vector_in_every_row():
    logits = normal(2, 3)
    table = logits - np.log(np.exp(logits).sum(1, keepdims=True))

    check(lambda x: D.Categorical(x).log_prob([[2], [0]]), table[[[0], [1]], [[2], [0]]], logits)
    check(lambda x: D.Categorical(x).log_prob([2, 0]), table[:, [2, 0]], logits)
    with pytest.raises(IndexError):
        D.Categorical(logits).log_prob([-1])


def test_bernoulli():
    p, q = unit(3), unit(3, seed=1)
    divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    dy2st.seed(0)

    check(lambda p: D.Bernoulli(p).prob([1, 0, 1]), np.where([1, 0, 1], p, 1 - p), p)
    check(lambda p: D.Bernoulli(p).entropy(), -p * np.log(p) - (1 - p) * np.log(1 - p), p)
    check(lambda p, q: D.Bernoulli(p).kl_divergence(D.Bernoulli(q)), divergence, p, q)
    np.testing.assert_allclose(D.Bernoulli(p).sample([4000]).mean(0), p, atol=0.03)
    np.testing.assert_allclose((D.Bernoulli(p).rsample([4000], 0.5) > 0).mean(0), p, atol=0.03)
    assert D.Bernoulli(0.25).cdf([-1, 0, 1]).tolist() == [0, 0.75, 1]
    assert math.isfinite(D.Bernoulli(0.0).log_prob(1))


@pytest.mark.parametrize("form", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_multivariate_normal_from_each_kind_of_matrix(form):
    covariance = np.array([[2.0, 0.6], [0.6, 1.0]])
    precision = np.linalg.inv(covariance)
    matrix = {"c": covariance, "p": precision, "s": np.linalg.cholesky(covariance)}[form[0]]
    loc, x = normal(3, 2), normal(4, 1, 2, seed=1)
    squares = np.einsum("...i,ij,...j", x - loc, precision, x - loc)
    expected = -squares / 2 - np.log(np.linalg.det(2 * np.pi * covariance)) / 2
    dy2st.seed(0)

    check(lambda m, x: D.MultivariateNormal(m, **{form: matrix}).log_prob(x), expected, loc, x)
    draws = D.MultivariateNormal(loc, **{form: matrix}).sample([8000]).numpy()
    np.testing.assert_allclose(np.cov(draws[:, 0].T), covariance, atol=0.1)


def test_independent_normals_are_a_multivariate_one_with_a_diagonal_scale():
    def pair(loc, scale):
        joint = D.MultivariateNormal(loc, scale_tril=np.diag(scale))
        return D.Independent(D.Normal(loc, scale), 1), joint

    (p, joint_p), (q, joint_q) = pair(normal(3, 2), unit(2)), pair(normal(2), unit(2, seed=1))

    assert (p.batch_shape, p.event_shape) == ((3,), (2,))
    np.testing.assert_allclose(p.log_prob(q.mean), joint_p.log_prob(q.mean), strict=True)
    np.testing.assert_allclose(p.entropy(), joint_p.entropy(), strict=True)
    np.testing.assert_allclose(p.variance, joint_p.variance, strict=True)
    np.testing.assert_allclose(p.kl_divergence(q), joint_p.kl_divergence(joint_q), strict=True)


def test_a_divergence_is_found_for_the_nearest_classes_or_refused():
    class Sharp(D.Normal):
        pass

    p = Sharp(0.0, 1.0)
    assert float(D.kl_divergence(p, p)) == 0
    D.register_kl(Sharp, D.Normal)(lambda p, q: "own")
    assert D.kl_divergence(p, p) == "own"
    with pytest.raises(NotImplementedError, match="Sharp and Uniform"):
        D.kl_divergence(p, D.Uniform(0.0, 1.0))


def test_a_batch_may_have_a_size_that_only_the_run_knows():
    def act(x):
        choice, amount = D.Categorical(x), D.Independent(D.Normal(x, 0.5), 1)
        picked = choice.sample().unsqueeze(-1)
        return choice.log_prob(picked).squeeze(-1) + amount.log_prob(amount.rsample())

    compiled = dy2st.to_static(act, [dy2st.static.InputSpec([None, 3], "float64")])
    for rows in (1, 4):
        results = []
        for function in (act, compiled):
            dy2st.seed(0)
            results.append(function(*exact(normal(rows, 3))))
        np.testing.assert_allclose(*results, strict=True)


@pytest.mark.parametrize(
    ("family", "parameters", "reference"),
    [
        (D.Gamma, (0.2, 4.0), stats.gamma(0.2, scale=0.25)),
        (D.Chi2, (3.0,), stats.chi2(3)),
        (D.StudentT, (4.0, 1.0, 2.0), stats.t(4, 1, 2)),
        (D.Gumbel, (1.0, 2.0), stats.gumbel_r(1, 2)),
        (D.Cauchy, (1.0, 2.0), stats.cauchy(1, 2)),
    ],
)
def test_densities_and_draws_are_scipys(family, parameters, reference):
    made, x = family(*exact(*parameters)), [-1.0, 0.1, 3.0]
    dy2st.seed(0)

    np.testing.assert_allclose(made.log_prob(x), reference.logpdf(x))
    np.testing.assert_allclose(made.entropy(), reference.entropy())
    assert stats.kstest(made.sample([3000]).numpy(), reference.cdf).pvalue > 0.001


def test_draws_of_counts_and_of_probabilities_have_their_moments():
    dy2st.seed(0)
    (weights,) = exact([1.0, 0.5, 2.5])
    counts, shares = D.Multinomial(4, weights), D.Dirichlet(weights)
    for made in (counts, shares):
        draws = made.sample([4000]).numpy()
        np.testing.assert_allclose(draws.mean(0), made.mean, rtol=0.08)
        np.testing.assert_allclose(draws.var(0), made.variance, rtol=0.12)

    assert float(counts.prob([1, 0, 3])) == pytest.approx(4 * 0.25 * 0.625**3)
    point = [0.2, 0.3, 0.5]
    assert float(shares.prob(point)) == pytest.approx(stats.dirichlet([1, 0.5, 2.5]).pdf(point))


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_gamma_draw_moves_with_its_concentration_so_that_its_quantile_stays(mode):
    a = np.repeat([0.1, 1.0, 4.0, 300.0], 5)
    concentration = dy2st.to_tensor(a, stop_gradient=False)
    dy2st.seed(0)
    drawn = in_mode(mode, lambda a: D.Gamma(a, 1.0).rsample())(concentration)
    drawn.sum().backward()

    quantile = stats.gamma.cdf(drawn.numpy(), a)
    above, below = (stats.gamma.ppf(quantile, a * step) for step in (1 + 1e-6, 1 - 1e-6))
    np.testing.assert_allclose(concentration.grad, (above - below) / (2e-6 * a), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_transformed_density_is_the_bases_over_the_slope(mode):
    x, shift, scale = exact([[-0.5, 0.1], [0.3, 1.2]], 2.0, -0.7)

    def chain():
        steps = [D.TanhTransform(), D.AffineTransform(shift, scale), D.PowerTransform(shift)]
        return D.ChainTransform([*steps, D.SigmoidTransform(), D.ExpTransform()])

    def density(y):
        base = D.Normal(dy2st.zeros([2], "float64"), 1.0)
        return D.IndependentTransform(chain(), 1)(base).prob(y)

    slope = (chain()(x + 1e-6) - chain()(x - 1e-6)).abs().numpy() / 2e-6
    expected = (stats.norm.pdf(x.numpy()) / slope).prod(1)
    np.testing.assert_allclose(in_mode(mode, density)(chain()(x)), expected, rtol=1e-6)
