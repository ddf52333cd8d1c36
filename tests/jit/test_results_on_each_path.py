"""Results have eager's class, order, history and identity, whichever path the run took."""

import collections
import math
import types

import numpy as np
import pytest
from against_eager import BACKENDS, Scenarios, assert_same_as_eager, leaf, spelt_out

import dy2st

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
scenario = Scenarios()
SIGNS = ([1.0, 2.0, 3.0], [-1.0, -2.0, -3.0], [4.0, -9.0, 1.0])


def on_each_path(function, make=dy2st.to_tensor):
    return [function(make(values)) for values in SIGNS]


@scenario
def a_number_is_shown_as_what_it_is(compile):
    def shown(x):
        total, count = 0, 1
        if x.sum() > 0:
            total, count = x.sum(), 0.5
        return "%s %r" % (count, count), f"{total}", "{}".format(total), format(total)  # noqa: UP031, UP032

    return on_each_path(compile(shown))


@scenario
def a_number_is_passed_as_what_it_is(compile):
    def passed(x):
        penalty = 0.5
        if x.sum() > 0:
            penalty = x * x
        return dy2st.add(x, penalty), dy2st.sum(penalty), dy2st.is_tensor(x)

    return on_each_path(compile(passed))


def mixed_list(x):
    numbers = [0]
    for value in x[x > 0]:
        numbers.append(float(value) if value > 1.5 else int(value))
    return numbers, numbers[-1], numbers[0] + 1, str(numbers), sum(numbers)


@scenario
def a_list_keeps_the_class_of_each_number(compile):
    return on_each_path(compile(mixed_list))


def built_in_either_order(x):
    return {"a": x[0], "b": x[1]} if x.sum() > 0 else {"b": x[1], "a": x[0]}


def filled_in_either_order(x):
    found = {"first": 1}
    if x.sum() > 0:
        found["a"], found["b"] = x[0], x[1]
    else:
        found["b"], found["a"] = x[1], x[0]
    found["last"] = 2
    return found


def counted(x):
    counts = {}
    for value in x[x != 0]:
        key = 0
        if value > 0:
            counts["up"] = counts.get("up", key) + 1
        else:
            counts["down"] = counts.get("down", key) + 1
    return counts


@scenario
def keys_keep_the_order_of_the_path(compile):
    functions = (built_in_either_order, filled_in_either_order, counted)
    return [on_each_path(compile(f), lambda v: dy2st.to_tensor(v[::-1])) for f in functions] + [
        compile(counted)(dy2st.to_tensor([-1.0, 1.0]))
    ]


@scenario
def an_outside_dict_keeps_the_order_of_the_path(compile):
    recent = collections.OrderedDict(a=1, b=2, c=3)

    @compile
    def touch(x):
        if x.sum() > 0:
            recent.move_to_end("a")
        else:
            recent["b"] = recent.pop("b")
        return x

    return on_each_path(lambda x: (touch(x), list(recent)))


def sometimes_detached(x):
    y = x * 2 if x.sum() > 0 else x.detach()
    state, states = dy2st.zeros([3]), [dy2st.zeros([3])]
    for _ in range((x > 2).sum()):
        state = state + x
        states.append(state)
    return [y, y + 1, state, dy2st.stack(states), states[-1]], states


@scenario
def stop_gradient_is_that_of_the_path(compile):
    run = compile(sometimes_detached)
    return on_each_path(lambda x: [t.stop_gradient for part in run(x) for t in part], leaf)


@scenario
def state_has_the_history_of_the_path(compile):
    @compile
    def write(buffer, x):
        if x.sum() > 0:
            buffer[0] = x[0]
        return buffer

    return on_each_path(lambda x: write(dy2st.zeros([2]), x).stop_gradient, leaf)


@scenario
def a_result_is_the_argument_or_the_parameter_that_it_is(compile):
    weights = [leaf([1.0, 1.0, 1.0]), leaf([2.0, 2.0, 2.0])]

    @compile
    def pick(x):
        y, path = x, [x]
        while y.sum() > 1:
            y = y / 2
            path.append(y)
        return y, (weights[0] if x[0] > 0 else x * 2), weights[int(x[1] > 0)], path

    def look(x):
        y, first, second, path = pick(x)
        return y is x, first is weights[0], second is weights[1], path[0] is x, path[-1] is y

    return on_each_path(look)


@scenario
def a_parameter_takes_several_trips_to_reach_the_result(compile):
    weight = leaf([1.0, 1.0, 1.0])

    @compile
    def shifted(x):
        a, b, c = x * 1, x * 2, x * 3
        for _ in range((x > 0).sum()):
            a, b, c = b, c, weight
        return a

    return on_each_path(lambda x: shifted(x) is weight, leaf)


@scenario
def results_are_one_tensor_on_the_paths_where_they_are(compile):
    @compile
    def search(x):
        best = earlier = x = x * 1
        for _ in range(x[0].abs().astype("int64")):
            earlier, x = x, x - 1
            if x.sum() > 0:
                best = x
        return best, earlier, x

    def look(x):
        best, earlier, last = search(x)
        return best is last, best is earlier, earlier is last

    return on_each_path(look)


def writes_reach_both_ways(take):
    def body(compile):
        table, seen = dy2st.zeros([3, 2]), []
        run = compile(take)
        for x in map(dy2st.to_tensor, SIGNS):
            row = run(table, x)
            row.add_(dy2st.ones(row.shape))
            table.scale_(2.0)
            seen += table.clone(), row.clone()
        return seen

    body.__name__ = take.__name__
    return scenario(body)


@writes_reach_both_ways
def a_row_by_a_run_time_index(table, x):
    return table[int(x.argmax())]


@writes_reach_both_ways
def a_view_of_a_run_time_slice(table, x):
    return table[x.argmin().item() :].T[0]


@writes_reach_both_ways
def a_row_from_an_arm(table, x):
    if x.sum() > 0:
        return table[int(x.argmax())]
    return table[1] if x[0] > 0 else x[:2] * 1


@writes_reach_both_ways
def a_slice_from_an_arm(table, x):
    return table[int(x.argmax()) :] if x.sum() > 0 else table[: int(x.argmin()) + 1]


@writes_reach_both_ways
def a_row_from_a_loop(table, x):
    best = table[0]
    for i in range((x != 0).sum()):
        if x[i] > 1.5:
            best = table[i]
    return best


@writes_reach_both_ways
def a_row_of_a_chosen_table(table, x):
    return (table if x.sum() > 0 else table * 1)[1]


@scenario
def views_of_a_hidden_base_share_it(compile):
    def halves(x):
        hidden = x * 2
        return hidden[:2], hidden[1:]

    head, tail = compile(halves)(x := leaf([1.0, 2.0, 3.0]))
    head[1] = x[0] * 5
    tail.sum().backward()
    return tail, x.grad


@scenario
def views_from_an_arm_share_their_base(compile):
    def parts(x):
        if x.sum() > 0:
            hidden = x * 2
            return hidden[:2], hidden[1:], x * 1
        hidden = x * 3
        return hidden[1:], x[1:] * 1, hidden

    def write(x):
        first, *others = run(x)
        first[1] = x[0] * 5
        sum(other.sum() for other in others).backward()
        return others, x.grad

    run = compile(parts)
    return on_each_path(write, leaf)


@scenario
def detach_shares_memory_on_the_paths_that_chose_a_leaf(compile):
    weight = leaf([1.0, 2.0, 3.0])

    @compile
    def run(x):
        chosen = weight if x.sum() > 0 else weight * x
        return chosen.detach(), chosen

    def look(x):
        detached, chosen = run(x)
        with dy2st.no_grad():
            chosen.add_(x)
        return detached.clone(), detached.stop_gradient

    return on_each_path(look)


@scenario
def a_chosen_container_is_the_one_that_it_is(compile):
    up, down = types.SimpleNamespace(rate=1), types.SimpleNamespace(rate=2)
    state = types.SimpleNamespace(current=None)

    @compile
    def choose(x, given):
        state.current = up if x.sum() > 0 else down
        return given if x[0] > 0 else {"x": x}

    def look(x):
        given = {"x": x * 2}
        return choose(x, given) is given, state.current is up, state.current is down

    return on_each_path(look)


@scenario
def a_chosen_tensor_has_the_attributes_of_the_one_that_it_is(compile):
    first, second = leaf([1.0]), leaf([2.0])
    first.name, second.name, first.scale, second.scale = "first", "second", 2, 3

    def read(x):
        chosen = first if x.sum() > 0 else second
        return chosen.name, x * chosen.scale

    return on_each_path(compile(read))


@scenario
def a_leaf_that_each_arm_makes_gets_its_gradient(compile):
    def slope(x):
        if x.sum() > 0:
            guess = (x * 2).requires_grad_()
        else:
            guess = (x * 3).requires_grad_()
        guess.square().sum().backward()
        return guess.grad

    return on_each_path(compile(slope))


@scenario
def a_number_beside_a_tensor_keeps_its_digits(compile):
    def rate(x):
        found = x.sum() if x.sum() > 0 else 0.1
        return (
            found == 0.1,
            float(found) == 0.1,
            repr([found * 3]),
            divmod(3 if x[0] > 0 else 0.5, 2),
        )

    run = compile(lambda x: x.sum() if x.sum() > 0 else 0.1)
    return on_each_path(compile(rate)), on_each_path(lambda x: repr(run(x)))


@scenario
def a_strided_tensor_follows_its_array(compile):
    table = np.zeros((4, 2), "float32")
    state = types.SimpleNamespace(column=dy2st.from_numpy(table[:, 0]))
    flipped, shared = dy2st.from_dlpack(table.T), dy2st.arange(6.0).reshape([2, 3]).T * 1
    run, seen = compile(lambda: (state.column.sum(), flipped[0, 1] * 1, shared.sum())), []
    for _ in range(3):
        seen.append(run())
        table += 1
    return seen


@scenario
def a_dropout_rate_may_pass_through_zero(compile):
    dropout, masks = dy2st.nn.Dropout(), []
    run = compile(lambda x: dropout(x))
    for dropout.p in (0.5, 0.4, 0.3, 0.0, 0.1, 0.0, 0.2):
        masks.append(run(dy2st.ones([32])))
    return masks


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("body", scenario)
def test_same_as_eager(body, backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    assert_same_as_eager(body)


def slope_for_a_chosen_tensor(x):
    x = (x * 1).requires_grad_()
    chosen = x if x.sum() > 0 else x * 2
    return dy2st.grad((x * 3 + chosen).sum(), chosen)


def penalty_of(x):
    penalty = 0.5
    if x.sum() > 0:
        penalty = x * x
    return penalty


@pytest.mark.parametrize(
    "function",
    [
        lambda x: dy2st.to_tensor(penalty_of(x)).sum(),
        lambda x: dy2st.to_tensor(1.5 if x.sum() > 0 else 1),
        lambda x: dy2st.to_tensor([0.5 if v > 0 else 0 for v in x]),
        lambda x: dy2st.to_tensor(mixed_list(x)[0]),
        lambda x: {x: 1}.get(x if x.sum() > 0 else x * 2),
        slope_for_a_chosen_tensor,
    ],
)
def test_a_path_that_the_program_would_get_wrong_runs_eagerly(function, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    with pytest.warns(dy2st.jit.FallbackWarning):
        assert_same_as_eager(lambda compile: on_each_path(compile(function)))


@pytest.mark.parametrize(
    "function",
    [
        penalty_of,
        lambda x: mixed_list(x)[:3],
        filled_in_either_order,
        lambda x: sometimes_detached(x)[0],
        lambda x: sometimes_detached(x)[1],
    ],
)
def test_a_saved_program_gives_what_the_path_gives(function, tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    dy2st.jit.save(function, tmp_path / "saved", [dy2st.static.InputSpec([3])])

    def look(run):
        results = on_each_path(run, leaf)
        flags = [getattr(t, "stop_gradient", None) for r in results if type(r) is list for t in r]
        return spelt_out(results), flags

    assert look(dy2st.jit.load(tmp_path / "saved")) == look(function)


def test_a_write_through_a_view_that_a_loop_kept_narrowing_is_refused():
    @dy2st.to_static
    def rest(x):
        while x[0] < 0:
            x = x[1:]
        return x

    x = dy2st.to_tensor([-1.0, -2.0, 3.0])
    found = rest(x)

    assert found.tolist() == [3.0]
    with pytest.raises(dy2st.jit.StagingError, match=r"(?s)share memory.*in rest"):
        found.fill_(0.0)
    assert x.tolist() == [-1.0, -2.0, 3.0]


@pytest.mark.parametrize("backend", BACKENDS)
def test_round_and_logarithms_of_run_time_numbers_are_pythons(backend, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    generator = np.random.default_rng(0)
    near_ties = (generator.integers(-(10**6), 10**6, 150) + 0.5) / 10.0 ** np.tile(range(-2, 4), 25)
    edges = [2.675, 1.115, 0.5, 2.5, -0.125, 0.0, 1e17, 1e300, 5e-324, math.inf]

    def rounded(x, digits):
        return (
            round(float(x), int(digits)),
            round(float(x), 2),
            round(int(x.clip(-1e9, 1e9)), int(digits)),
        )

    def whole(n):
        return int(math.log10(n)), math.ceil(math.log2(n)), math.hypot(5 * n, 12 * n) == 13 * n

    compiled = dy2st.to_static(rounded)
    for value in (*near_ties, *edges):
        for digits in range(-2, 4):
            given = dy2st.to_tensor(value, "float64"), dy2st.to_tensor(digits)
            assert compiled(*given) == rounded(*given), (value, digits)
    compiled = dy2st.to_static(lambda n: whole(int(n)))
    for n in (*(10**k for k in range(7)), *(2**k for k in range(23)), 999, 1025):
        assert compiled(dy2st.to_tensor(n)) == whole(n), n
