"""Values and gradients agree with those recorded from PaddlePaddle 3.3.1."""

import json

import pytest
from paddle_answers import ANSWERS, KINDS

import dy2st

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


@pytest.mark.parametrize("key", RECORDED)
def test_staged_gives_paddles_answer(key, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    check(key, dy2st.to_static)
