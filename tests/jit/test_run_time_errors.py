"""An error in the user's code is eager's own exception, at the user's line."""

import traceback

import pytest
from against_eager import marked_line

import dy2st

POSITIVE = [1.0, 2.0]


@pytest.fixture(params=["native", "interpreter"])
def backend(request, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", request.param)


def last_line_in_this_file(error):
    frames = traceback.extract_tb(error.__traceback__)
    return [frame.lineno for frame in frames if frame.filename == __file__][-1]


def bad_index(x, i):
    if x.sum() > 0:
        return x[i]  # here
    return x[0]


def failed_assert(x, i):
    for step in range(i):
        assert step < 3, "too many steps"  # here
    return x


def raises_in_an_arm(x, i):
    if i > 1:
        raise KeyError("large")  # here
    return x


def python_divides_by_zero_in_an_arm(x, i):
    parts = 0
    if i > 1:
        x = x * (1 / parts)  # here
    return x


def reads_an_unset_variable(x, i):
    if i < 2:
        y = x
    return y * 2  # here


@pytest.mark.parametrize(
    "function",
    [
        bad_index,
        failed_assert,
        raises_in_an_arm,
        python_divides_by_zero_in_an_arm,
        reads_an_unset_variable,
    ],
)
def test_a_failure_at_run_time_is_eagers_exception_at_the_users_line(function, backend):
    x, fine, bad = dy2st.to_tensor(POSITIVE), dy2st.to_tensor(1), dy2st.to_tensor(5)
    compiled = dy2st.to_static(function)
    with pytest.raises(Exception) as expected:
        function(x, bad)

    assert compiled(x, fine).tolist() == function(x, fine).tolist()
    with pytest.raises(expected.type) as caught:
        compiled(x, bad)

    assert caught.type is expected.type
    assert last_line_in_this_file(caught.value) == marked_line(function)
    assert compiled(x, fine).tolist() == function(x, fine).tolist()
    assert compiled.get_traced_count() == 1


def test_a_mistake_in_the_users_code_is_its_own_exception_at_its_own_line():
    def f(x):
        for _ in range(2):
            x = x.no_such_method()  # here
        return x

    with pytest.raises(AttributeError, match="no_such_method") as caught:
        dy2st.to_static(f)(dy2st.to_tensor(POSITIVE))

    assert last_line_in_this_file(caught.value) == marked_line(f)


def test_prints_keep_their_order_and_stop_at_a_failure(backend, capsys):
    @dy2st.to_static
    def f(n):
        print("start")
        for i in range(n):
            print("step", i)
            assert i < 1
        print("end")
        return n

    f(dy2st.to_tensor(1))
    with pytest.raises(AssertionError):
        f(dy2st.to_tensor(3))

    assert capsys.readouterr().out == "start\nstep 0\nend\nstart\nstep 0\nstep 1\n"
