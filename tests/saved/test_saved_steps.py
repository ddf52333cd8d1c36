"""A loaded training step goes on exactly as the original does."""

import json
import random

import numpy as np
import pytest
from test_saved_programs import rewrite, spots

import dy2st
import dy2st.nn.functional as F
from dy2st import amp, nn
from dy2st.jit.saved.entries import saved_entries
from dy2st.optimizer import lr
from dy2st.static import InputSpec
from dy2st_core.pipeline import Compilation

SPEC = [InputSpec([None, 3]), InputSpec([None], "int64")]


class Trainer:
    def __init__(self, rate=0.05):
        self.model = nn.Sequential(
            nn.Linear(3, 4), nn.BatchNorm1D(4), nn.Dropout(), nn.Linear(4, 2)
        )
        self.rate, self.count = rate, 0
        clip = nn.ClipGradByGlobalNorm(1.0)
        self.optimizer = dy2st.optimizer.AdamW(
            rate, parameters=self.model.parameters(), grad_clip=clip
        )
        self.scaler = amp.GradScaler(incr_every_n_steps=2)

    def loss(self, x, y):
        loss = F.cross_entropy(self.model(x), y)
        loss.backward()
        return loss

    def usual(self, x, y):
        loss = self.loss(x, y)
        self.optimizer.step()
        self.optimizer.clear_grad()
        return loss

    def scheduled(self, x, y):
        self.optimizer.clear_grad()
        loss = self.loss(x, y)
        self.optimizer.step()
        self.rate.step()
        return loss

    def accumulating(self, x, y):
        loss = self.loss(x, y)
        self.count += 1
        if self.count % 2 == 0:
            self.optimizer.step()
            self.optimizer.clear_grad()
        return loss

    def scaled(self, x, y):
        with amp.auto_cast():
            loss = F.cross_entropy(self.model(x), y)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        return loss

    def adversarial(self, x, y):
        x.stop_gradient = False
        self.loss(x, y)
        return self.usual(x.detach() + x.grad.sign() / 10, y)


def batch(index):
    rng, rows = np.random.RandomState(index), 3 + index % 2
    return dy2st.to_tensor(rng.randn(rows, 3), "float32"), dy2st.to_tensor(
        rng.randint(2, size=rows)
    )


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def assert_continues(trainer, step, path, steps_before=1):
    for index in range(steps_before):
        step(*batch(index))
    dy2st.jit.save(step, path, SPEC)
    wanted = [float(step(*batch(index))) for index in range(4)]

    loaded = dy2st.jit.load(path)
    found = [float(loaded(*batch(index))) for index in range(2)]
    dy2st.jit.save(loaded, path)
    loaded = dy2st.jit.load(path)
    found += [float(loaded(*batch(index))) for index in range(2, 4)]

    np.testing.assert_allclose(found, wanted, 1e-4)
    assert sorted(loaded.state_dict()) == sorted(trainer.model.state_dict())
    np.testing.assert_allclose(loaded.state_dict()["3.weight"], trainer.model[3].weight, 1e-4)


def test_a_step_continues_with_its_moments_statistics_and_dropout(tmp_path):
    trainer = Trainer()
    assert_continues(trainer, trainer.usual, tmp_path / "step")


@pytest.mark.slow
@pytest.mark.parametrize("steps_before", [0, 1])
@pytest.mark.parametrize("kind", ["scheduled", "accumulating", "scaled", "adversarial"])
def test_so_does_one_with_more_state(tmp_path, kind, steps_before):
    schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.1, 6), 2, 0.01, 0.1)
    trainer = Trainer(schedule if kind == "scheduled" else 0.05)
    assert_continues(trainer, getattr(trainer, kind), tmp_path / "step", steps_before)


@pytest.mark.slow
def test_generated_code_gives_the_same_bits_and_follows_a_seed_and_a_rate(tmp_path, monkeypatch):
    monkeypatch.delenv("DY2ST_BACKEND")
    trainer = Trainer()
    step = dy2st.to_static(trainer.usual, SPEC)
    dy2st.jit.save(step, tmp_path / "step")
    loaded = dy2st.jit.load(tmp_path / "step")

    def observe(run, optimizer):
        dy2st.seed(5)
        optimizer.set_lr(optimizer.get_lr() * 3)
        return [float(run(*batch(2 * index))) for index in range(4)]

    assert observe(loaded, loaded) == observe(step, trainer.optimizer)


def test_gradients_that_a_saved_function_leaves_reach_an_optimizer_outside(tmp_path):
    weight = dy2st.create_parameter([3], "float32")
    dy2st.jit.save(lambda x: (x * weight).sum().backward(), tmp_path / "f", SPEC[:1])
    loaded = dy2st.jit.load(tmp_path / "f")

    loaded(dy2st.ones([2, 3])), loaded(dy2st.ones([1, 3]))

    assert loaded.weight.grad.tolist() == [3, 3, 3]
    assert weight.grad is None


def test_a_saved_step_computes_no_more_than_the_original_and_keeps_no_cleared_gradient(tmp_path):
    layer = nn.Linear(3, 2)
    optimizer = dy2st.optimizer.Momentum(0.1, parameters=layer.parameters())

    @dy2st.to_static(input_spec=SPEC[:1])
    def step(rows):
        layer(rows).square().sum().backward()
        optimizer.step()
        optimizer.clear_grad()

    def computed(program):
        ops = Compilation(program, 1)["optimized"].all_ops()
        return sorted(op.type for op in ops if op.inputs)

    step(dy2st.ones([2, 3]))
    dy2st.jit.save(step, tmp_path / "step")
    (entry,) = saved_entries(tmp_path / "step")

    assert computed(entry.program) == computed(step.main_program)
    assert [port.name for port in entry.inputs] == ["rows"]
    assert {weight.name: weight.is_updated for weight in entry.weights} == {
        **dict.fromkeys(["weight", "bias"], True),
        **dict.fromkeys([f"optimizer.param_{at}.velocity" for at in (0, 1)], True),
        "optimizer.learning_rate": False,
    }


@pytest.mark.slow
def test_an_edited_step_is_refused_by_name_or_is_valid(tmp_path):
    weight, path = dy2st.create_parameter([3], "float32"), tmp_path / "step.json"
    optimizer, rng, refused = dy2st.optimizer.SGD(0.1, parameters=[weight]), random.Random(0), 0

    def step(x):
        (F.dropout(x) * weight).sum().backward()
        print(f"{x.sum():.2f}")
        optimizer.step()

    def edit(document):
        holder, key = rng.choice([spot for spot in spots(document) if spot[1] != "at"])
        holder[key] = rng.choice([None, True, -1, 0, 7, 2**70, "x", [], [[]], {}, ["grad", 9]])

    step(dy2st.ones([3]))
    dy2st.jit.save(step, tmp_path / "step", [InputSpec([3])])
    whole = path.read_text()
    assert json.loads(whole)["bodies"]
    for trial in range(120):
        path.write_text(whole)
        rewrite(path, edit)
        try:
            (dy2st.jit.load if trial % 2 else saved_entries)(tmp_path / "step")
        except ValueError as error:
            assert "step.json" in str(error)
            refused += 1
    assert refused > 60
