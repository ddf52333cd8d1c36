"""A refusal names the user's line and changes nothing, and there are ways round it."""

import random
import time
import warnings

import numpy as np
import pytest
from against_eager import marked_line

import dy2st
from dy2st.jit import StagingError

POSITIVE, NEGATIVE = [1.0, 2.0], [-1.0, -2.0]


def string_chosen_by_a_tensor(x):
    if x.sum() > 0:
        mode = "up"
    else:
        mode = "down"
    return {"up": x, "down": -x}[mode]  # here


def leaves_for_numpy(x):
    return x * np.median(x.numpy())  # here


def draws_from_random(x):
    return x * random.random()  # here


def draws_from_numpy(x):
    return x * np.random.rand()  # here


def reads_the_clock(x):
    return x * time.time()  # here


COUNTER = iter(range(1000))


def advances_an_outside_iterator(x):
    return x * next(COUNTER)  # here


def yields_under_a_tensor_condition(x):
    def parts():
        if x.sum() > 0:  # here
            yield x

    return next(parts())


@pytest.mark.parametrize(
    ("function", "word"),
    [
        (string_chosen_by_a_tensor, "`mode`"),
        (leaves_for_numpy, "numpy"),
        (draws_from_random, "random"),
        (draws_from_numpy, "rand"),
        (reads_the_clock, "time"),
        (advances_an_outside_iterator, "iterator"),
        (yields_under_a_tensor_condition, "yield"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_refusal_gives_the_users_file_line_and_names(function, word):
    with pytest.raises(StagingError) as caught:
        dy2st.to_static(function)(dy2st.to_tensor(POSITIVE))

    message = str(caught.value)
    assert f'test_refusals.py", line {marked_line(function)}' in message
    assert word in message.split("File")[0] + message.split("# here")[-1]
    assert "_jst" not in message


def test_a_refusal_leaves_parameters_and_python_state_untouched():
    layer = dy2st.nn.Linear(2, 2)
    optimizer = dy2st.optimizer.AdamW(0.1, parameters=layer.parameters())
    before = layer.weight.numpy().copy()
    log, table, calls = [], {"steps": 0}, 0

    def step(x):
        nonlocal calls
        calls += 1
        log.append("ran")
        table["steps"] += 1
        layer.note = "set"
        layer(x).sum().backward()
        optimizer.step()
        layer.eval()
        x[0] = 7.0
        return string_chosen_by_a_tensor(x)

    x = dy2st.to_tensor(POSITIVE)
    with pytest.raises(StagingError):
        dy2st.to_static(step)(x)

    assert (log, table, calls) == ([], {"steps": 0}, 0)
    assert layer.training and not hasattr(layer, "note") and layer.weight.grad is None
    assert x.tolist() == POSITIVE
    np.testing.assert_array_equal(layer.weight.numpy(), before)


def test_without_full_graph_a_refusal_warns_once_and_runs_eagerly():
    calls = []

    @dy2st.to_static(full_graph=False)
    def f(x):
        calls.append(1)
        return string_chosen_by_a_tensor(x)

    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [f(dy2st.to_tensor(v)).tolist() for v in (POSITIVE, NEGATIVE, NEGATIVE)]

    assert results == [POSITIVE] * 3 and len(calls) == 3
    assert len(caught) == 1 and "`mode`" in str(caught[0].message)


def test_compilation_can_be_switched_off():
    compiled = dy2st.to_static(leaves_for_numpy)
    dy2st.jit.enable_to_static(False)
    try:
        assert compiled(dy2st.to_tensor(POSITIVE)).tolist() == [1.5, 3.0]
    finally:
        dy2st.jit.enable_to_static(True)

    with pytest.raises(StagingError):
        compiled(dy2st.to_tensor(POSITIVE))


def test_a_callee_marked_not_to_static_is_not_converted():
    @dy2st.jit.not_to_static
    def scale(x, by_sign):
        return x if not by_sign or x.sum() > 0 else -x  # here

    compiled = dy2st.to_static(lambda x, by_sign: scale(x, by_sign) * 2)

    assert compiled(dy2st.to_tensor(NEGATIVE), False).tolist() == [-2.0, -4.0]
    with pytest.raises(StagingError, match=f"line {marked_line(scale)}"):
        compiled(dy2st.to_tensor(NEGATIVE), True)
