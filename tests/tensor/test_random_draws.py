"""The random generator."""

import numpy as np
import pytest

import dy2st


@pytest.fixture(autouse=True)
def seeded():
    dy2st.seed(0)


def draws(weights):
    return [
        dy2st.rand([5]),
        dy2st.randn([5], "float64"),
        dy2st.randint(-9, 9, [5]),
        dy2st.randperm(9),
        dy2st.multinomial(weights, 3),
        dy2st.bernoulli(weights),
    ]


def test_compiled_draws_equal_eager_ones_call_after_call():
    runs = []
    for function in (draws, dy2st.to_static(draws)):
        dy2st.seed(3)
        calls = [function(dy2st.full([8], 0.5)) for _ in range(2)]
        runs.append(np.concatenate([x.numpy() for call in calls for x in call]))
    np.testing.assert_allclose(*runs, rtol=1e-6)


def test_a_saved_state_resumes_the_sequence(tmp_path):
    dy2st.rand([3])
    dy2st.save(dy2st.get_rng_state(), tmp_path / "state")
    expected = dy2st.rand([3]).tolist()
    dy2st.set_rng_state(dy2st.load(tmp_path / "state"))
    assert dy2st.rand([3]).tolist() == expected != dy2st.rand([3]).tolist()


def test_a_seed_argument_repeats_and_leaves_the_generator_alone():
    before = dy2st.get_rng_state()[0].item()
    assert dy2st.uniform([4], seed=5).tolist() == dy2st.uniform([4], seed=5).tolist()
    assert dy2st.get_rng_state()[0].item() == before


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_draws_follow_their_distributions(dtype):
    levels = np.linspace(0.05, 0.95, 19)
    unit = dy2st.rand([50_000], dtype)
    normal = (dy2st.randn([50_000], dtype).double() / 2**0.5).erf() / 2 + 0.5
    exponential = (-2 * dy2st.zeros([50_000], dtype).exponential_(2).double()).exp()
    assert unit.min() >= 0 and unit.max() < 1
    for x in (unit, normal, exponential):
        np.testing.assert_allclose(np.quantile(x.double().numpy(), levels), levels, atol=0.01)


def test_neighbours_calls_and_seeds_are_uncorrelated():
    rows = [dy2st.randn([20_000]), dy2st.randn([20_000])]
    dy2st.seed(1)
    rows += [dy2st.randn([20_000]), rows[0].roll(1)]
    np.testing.assert_allclose(np.corrcoef(dy2st.stack(rows).numpy()), np.eye(4), atol=0.03)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_the_weights_and_skips_zeros(replacement):
    weights = dy2st.to_tensor([0.0, 1, 0, 3, 0]).expand([20_000, 5])
    drawn = weights.multinomial(2, replacement)
    assert drawn.unique().tolist() == [1, 3]
    assert float((drawn[:, 0] == 3).mean()) == pytest.approx(0.75, abs=0.01)
    assert bool((drawn[:, 0] == drawn[:, 1]).any()) == replacement


def test_multinomial_refuses_impossible_weights():
    for weights, count in [([0.0, 0.0], 1), ([1.0, -1.0], 1), ([1.0, 0.0], 2), ([np.nan, 1], 1)]:
        with pytest.raises(ValueError, match="weights"):
            dy2st.multinomial(dy2st.to_tensor(weights), count)
