"""Values and gradients agree with those recorded from PaddlePaddle 3.3.1."""

import json

import pytest
from paddle_answers import ANSWERS, KINDS

import dy2st

# A compiled call that fell back on eager would warn.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RECORDED = json.loads(ANSWERS.read_text())


def check(key, compile):
    kind, name = key.split(": ")
    found, expected = KINDS[kind][1](dy2st, name, compile), RECORDED[key]

    assert [entry[0] for entry in found] == [entry[0] for entry in expected]
    for ours, theirs in zip(found, expected, strict=True):
        assert ours[1:] == pytest.approx(theirs[1:], rel=1e-4, abs=1e-5)


def test_every_call_has_a_recorded_answer():
    keys = [f"{kind}: {name}" for kind, (table, _) in KINDS.items() for name in table(dy2st)]

    assert keys == list(RECORDED)


@pytest.mark.parametrize("key", RECORDED)
def test_eager_gives_paddles_answer(key):
    check(key, lambda function: function)


def check_compiled(key):
    compiled = []

    def compile(target):
        compiled.append(dy2st.to_static(target))
        return compiled[-1]

    check(key, compile)

    # A schedule stages again when its epoch, and then its rate, turn out to keep changing.
    traces = getattr(compiled[0], "forward", compiled[0]).get_traced_count()
    assert traces <= {"optimizer": 2, "schedule": 4}.get(key.split(":")[0], 1)


@pytest.mark.parametrize("key", RECORDED)
def test_staged_gives_paddles_answer(key, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    check_compiled(key)


@pytest.mark.slow
@pytest.mark.parametrize("key", [key for key in RECORDED if key.startswith("optimizer")])
def test_generated_code_gives_paddles_answer(key):
    check_compiled(key)
