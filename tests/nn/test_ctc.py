"""`ctc_loss`, against a sum over every alignment."""

import itertools
import math

import numpy as np
import pytest
from nn_checks import MODES, check, in_mode, normal, unit

import dy2st
import dy2st.nn.functional as F
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def by_every_path(logits, label, blank):
    chances = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    total = 0
    for path in itertools.product(range(3), repeat=len(logits)):
        if [k for k, _ in itertools.groupby(path) if k != blank] == label:
            total += chances[np.arange(len(path)), path].prod()
    return -np.log(total)


@pytest.mark.parametrize("blank", [0, 2])
def test_ctc_sums_over_every_alignment(blank):
    logits, other = normal(5, 4, 3), 2 - blank
    labels = np.array([[1, 1, other], [other, 1, -1], [7, 7, 7], [1, other, 1]], "int32")
    steps, lengths = np.array([5, 3, 2, 3]), np.array([3, 2, 0, 3])
    losses = np.array(
        [
            by_every_path(logits[: steps[i], i], labels[i, : lengths[i]].tolist(), blank)
            for i in range(4)
        ]
    )

    check(lambda x: F.ctc_loss(x, labels, steps, lengths, blank, "none"), losses, logits)
    mean = nn.CTCLoss(blank)(dy2st.to_tensor(logits), labels, steps, lengths)
    assert float(mean) == pytest.approx((losses / lengths.clip(1)).mean())


@pytest.mark.parametrize("mode", MODES)
def test_ctc_of_an_impossible_label_and_its_gradient_over_time(mode):
    def run(**options):
        def loss(x, labels, steps, lengths):
            return F.ctc_loss(x, labels, steps, lengths, reduction="none", **options)

        x = dy2st.zeros([2, 2, 2]).requires_grad_()
        out = in_mode(mode, loss)(x, *map(dy2st.to_tensor, ([[1, 1], [1, 1]], [2, 2], [2, 1])))
        out.sum().backward()
        return out.tolist(), x.grad.numpy()

    (plain, grad), (zeroed, halved) = run(), run(zero_infinity=True, norm_by_times=True)

    assert plain == pytest.approx([math.inf, -math.log(0.75)])
    assert zeroed == pytest.approx([0, plain[1]])
    assert not grad[:, 0].any()
    np.testing.assert_allclose(halved, grad / 2, rtol=1e-6)


def test_generated_code_samples_and_aligns_images_of_any_width(monkeypatch):
    monkeypatch.delenv("DY2ST_BACKEND")

    def loss(x, theta):
        line = F.grid_sample(x, F.affine_grid(theta, x.shape)).sum(2).transpose([2, 0, 1])
        steps = dy2st.full([1], x.shape[3], "int64")
        return F.ctc_loss(line, np.array([[1, 2]]), steps, np.array([2]))

    compiled = dy2st.to_static(loss, [dy2st.static.InputSpec([1, 3, 2, None], "float64")])
    results = []
    for function in (loss, compiled):
        x = dy2st.to_tensor(normal(1, 3, 2, 6))
        theta = dy2st.to_tensor(unit(1, 2, 3), stop_gradient=False)
        function(x, theta).backward()
        results.append(theta.grad)
    np.testing.assert_allclose(*results)
