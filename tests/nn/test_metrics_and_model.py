"""Metrics, `summary`, and the training loop of `Model`."""

import numpy as np
import pytest
from nn_checks import MODES, in_mode, normal

import dy2st
import dy2st.nn.functional as F
from dy2st import callbacks, metric, nn


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


SCORES = [[0.1, 0.2, 0.7], [0.6, 0.1, 0.3], [0.2, 0.5, 0.3], [0.9, 0.1, 0.0]]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("labels", [[2, 2, 0, 0], [[2], [2], [0], [0]], np.eye(3)[[2, 2, 0, 0]]])
def test_accuracy_counts_batches_of_different_sizes(mode, labels):
    score = metric.Accuracy(topk=(1, 2))
    step = in_mode(mode, lambda x, y: score.update(score.compute(x, y)))
    x, y = dy2st.to_tensor(SCORES), dy2st.to_tensor(labels)

    assert [step(x[:3], y[:3]), step(x[3:], y[3:])] == [[1 / 3, 2 / 3], [1, 1]]
    assert (score.name(), score.accumulate()) == (["acc_top1", "acc_top2"], [0.5, 0.75])
    assert float(in_mode(mode, lambda x, y: metric.accuracy(x, y, k=2))(x, y)) == 0.75
    score.reset()
    assert score.accumulate() == [0, 0]
    with pytest.raises(ValueError, match=r"\[4, 3\]"):
        step(x, y[:1])


@pytest.mark.parametrize("mode", MODES)
def test_scores_of_two_classes(mode):
    precision, recall, area = metric.Precision(), metric.Recall(), metric.Auc()

    def count(p, labels):
        precision.update(p, labels)
        recall.update(p, labels)
        area.update(dy2st.stack([1 - p, p], 1), labels)

    count = in_mode(mode, count)
    count(dy2st.to_tensor([1.0, 0.8, 0.3]), dy2st.to_tensor([[1], [0], [1]]))
    count(dy2st.to_tensor([0.3, 0.3, 0.0]), dy2st.to_tensor([[1], [0], [0]]))

    # Of the 9 pairs of a positive and a negative, 5 are in order and 2 are ties.
    assert [m.accumulate() for m in (precision, recall, area)] == [1 / 2, 1 / 3, 6 / 9]


@pytest.mark.parametrize("mode", MODES)
def test_summary_lists_each_layer_and_leaves_the_model_as_it_was(mode, capsys):
    net = in_mode(mode, nn.Sequential(nn.Embedding(5, 2), nn.Flatten(), nn.BatchNorm1D(6)))
    net[1].eval()

    counts = dy2st.summary(net, (None, 3), "int64")

    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert counts == {"total_params": 34, "trainable_params": 22}
    assert rows[2:4] == ["0 (Embedding) [1, 3] [1, 3, 2] 10", "1 (Flatten) [1, 3, 2] [1, 6] 0"]
    assert [layer.training for layer in net] == [True, False, True]
    assert not net[2]._mean.any()


X, Y = normal(10, 4).astype("float32"), np.arange(10)[:, None] % 3


class Rows(dy2st.io.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return X[index], Y[index]


class Stream(dy2st.io.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def prepared(mode="eager", rate=0.1):
    dy2st.seed(0)
    model = dy2st.Model(in_mode(mode, nn.Linear(4, 3)), dy2st.static.InputSpec([None, 4]))
    optimizer = dy2st.optimizer.Momentum(rate, parameters=model.parameters())
    model.prepare(optimizer, nn.CrossEntropyLoss(), metric.Accuracy())
    return model, optimizer


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("data", [Rows(), Stream()])
def test_fit_is_the_loop_that_one_would_write(mode, data):
    model, _ = prepared(mode)
    by_hand, optimizer = prepared()
    for batches in [[0, 4], [8], [0, 4], [8], [0]]:
        for at in batches:
            F.cross_entropy(by_hand.network(X[at : at + 4]), Y[at : at + 4]).backward()
        optimizer.step()
        optimizer.clear_grad()
    logits = by_hand.network(X)

    model.fit(data, None, 4, 3, shuffle=False, accumulate_grad_batches=2, num_iters=7)

    np.testing.assert_allclose(model.predict(data, 4, stack_outputs=True)[0], logits, atol=1e-5)
    assert model.evaluate(data, 4) == {
        "loss": pytest.approx([float(F.cross_entropy(logits[8:], Y[8:]))], rel=1e-4),
        "acc": (logits.numpy().argmax(1) == Y[:, 0]).mean(),
    }


def test_fit_steps_the_schedule_and_saves_what_load_resumes(tmp_path, capsys):
    def fresh():
        return prepared(rate=dy2st.optimizer.lr.ExponentialDecay(0.1, 0.5))

    (model, optimizer), (resumed, _) = fresh(), fresh()
    model.fit(Rows(), Rows(), 5, 2, save_dir=tmp_path, verbose=0, shuffle=False)
    resumed.load(tmp_path / "0")
    resumed.fit(Rows(), None, 5, verbose=0, shuffle=False)
    model.save(tmp_path / "served", training=False)

    assert optimizer.get_lr() == pytest.approx(0.1 / 16) and not capsys.readouterr().out
    assert {path.stem for path in tmp_path.glob("*.pdopt")} == {"0", "1", "final"}
    for other in (resumed.network, dy2st.jit.load(tmp_path / "served")):
        np.testing.assert_allclose(other(dy2st.to_tensor(X)), model.predict_batch(X)[0], atol=1e-6)
    with pytest.raises(RuntimeError, match="weight has shape"):
        dy2st.Model(nn.Linear(2, 3)).load(tmp_path / "final")


def test_callbacks_cut_the_rate_and_then_stop_on_a_plateau(tmp_path):
    model, optimizer = prepared()
    rates = []

    class Record(callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            rates.append(optimizer.get_lr())

    called = [
        Record(),
        callbacks.ReduceLROnPlateau(factor=0.5, patience=1, min_delta=9, cooldown=2),
        callbacks.EarlyStopping(patience=4, min_delta=9),
    ]
    model.fit(Rows(), Rows(), 5, 20, save_dir=tmp_path, callbacks=called)

    assert rates == [0.1, 0.1, 0.05, 0.05, 0.025]
    assert (tmp_path / "best_model.pdparams").exists()


def test_without_specs_forward_says_how_many_fields_are_inputs():
    class Sum(nn.Layer):
        def forward(self, a, b=0):
            return a + b

    model = dy2st.Model(Sum())
    model.prepare(loss=nn.MSELoss())

    assert model.evaluate([(X, X, 2 * X)]) == {"loss": [0]}
    with pytest.raises(RuntimeError, match="prepare"):
        model.fit([(X, X, X)])
