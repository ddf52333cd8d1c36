"""Python values that the run decides come out as eager's: same class, structure and gradient."""

import collections
import dataclasses
import enum
import functools
import heapq
import itertools
import json
import math
import operator

import numpy as np
import pytest
from against_eager import BACKENDS, Scenarios, approximately, marked_line, observe

import dy2st
from dy2st import nn

INPUTS = [[1.0, 2.0, 0.5], [-1.0, -2.0, -0.5], [3.0, -0.25, 4.0], [30.0, 20.0, 70.0]]
sample = Scenarios()


class Phase(enum.Enum):
    WARM = 0
    RUN = 1
    DONE = 2


Step = collections.namedtuple("Step", "index value")


@dataclasses.dataclass
class Record:
    loss: object
    parts: tuple


@sample
def prints_with_keywords_that_the_run_decides(x):
    print("a", "b", sep=f" {x.max():.1f} ", end=f" {x.sum():.1f}\n", flush=bool(x.sum() > 0))
    return x


@sample
def takes_hypot_of_nan(x):
    nan = float(x[0]) * math.nan
    return math.hypot(nan, math.inf), math.isnan(math.hypot(0, nan))


@sample
def asks_whether_a_tensor_is_detached(x):
    y = x.detach() if x.sum() > 0 else x * 2
    return (y + 1).stop_gradient, y.is_leaf and not y.requires_grad


def doublings(x):
    items = [x]
    while x.abs().sum() < 40:
        x = x * 2
        items.append(x)
    return items


def tokens_of(x):
    return [int((item - item * item).argmax()) for item in doublings(x)]


# Classes


@sample
def a_sum_of_no_tensors_is_the_int_that_it_began_as(x):
    total = 0
    for _ in range((x > 0).sum()):
        total += x
    if x.sum() < 0:
        print(total)
    return total, total / 2, -total, total > 1, total + x


@sample
def a_state_that_begins_as_a_number_is_scaled_by_a_scalar(x):
    state, decay = 0.0, x[0] / 10
    for _ in range((x > 0).sum() + 1):
        state = state * decay + x
    return state


@sample
def an_int_or_a_float(x):
    scale = 0.5 if x.sum() > 0 else 1
    flag = 2 if x.sum() > 0 else False
    print(scale, f"{scale * 2} {flag}")
    return scale, scale + 1, scale / 1, flag, flag + 1, x * scale


@sample
def numpy_and_math_on_run_time_numbers(x):
    count, total = int((x > 0).sum()) + 1, float(x.sum())
    return x / np.sqrt(count), math.hypot(total, 1), math.isclose(total, 3.5)


@sample
def tuples_of_run_time_numbers_are_ordered(x):
    return x * 2 if (float(x[0]), float(x[1])) < (1.0, 3.0) else x


@sample
def numbers_of_different_classes_are_picked_and_sorted(x):
    picked = [1, 0.5, x.sum()][int(x.argmax())]
    return picked, sorted([2, float(x[0]), True]), abs(max(0, float(x[1])))


@sample
def none_or_a_number_is_compared_and_shown(x):
    limit, form = None if x.sum() > 0 else 1, "{:>6}|{}"
    print(f"{limit} {limit!r}", form.format(str(limit), limit), format(f"{limit}", "<6"))
    shown = "{!r} {!s:>6}".format(limit, limit)  # noqa: UP032
    return [limit] == [None], (limit, 2) == (1, 2), None in [limit], 1 in (limit, 3), shown


@sample
def widths_apply_to_what_the_run_shows(x):
    n, way = int(x.sum()), "up" if x.sum() > 0 else "down"
    items = [n]
    percent = "%6s|%.1s|%-12r|%7s" % (f"{n}", f"{n}0", items, way), "%s %d" % (items, n)  # noqa: UP031
    items.append(0)
    named = "%(n)6s|%(n)r|%(way)s" % {"n": n, "way": way}  # noqa: UP031
    return percent, named, "{!r:>4}|{!r:>20}|{n:{width}}".format(n, way, n=n, width=3)


class Gate:
    scale = 1.5


@sample
def a_class_attribute_is_the_default_for_one_set_in_an_arm(x):
    gate = Gate()
    if x.sum() > 0:
        gate.scale = 3.0
    return x * gate.scale


# Strings, enum members and layers


@sample
def a_chosen_string_is_tested(x):
    name = "" if x.sum() > 0 else "down"
    names = [name]
    names.append("last")
    return name or "up", not name, callable(name), "down" in names, names, (name, 1) == ("", 1)


@sample
def an_enum_drives_a_loop(x):
    phase = Phase.WARM
    while phase is not Phase.DONE:
        match phase:
            case Phase.WARM:
                x = x * 2
                if x.abs().sum() > 10:
                    phase = Phase.RUN
            case Phase.RUN:
                x, phase = x - 1, Phase.DONE
    return x, phase, phase.name, phase.value


@sample
def a_solver_says_why_it_stopped(x):
    status, reason = "limit", None
    for _ in range(4):
        x = x / 2
        if x.abs().max() < 0.3:
            status = "converged"
            reason = "positive" if x.sum() > 0 else "negative"
            break
    print(status, reason, f"{status!r:>12}")
    return x * 2 if reason == "positive" else x, status.upper(), reason, status in ("limit",)


@sample
def a_loop_changes_its_function(x):
    wave = dy2st.tanh
    while x.abs().sum() < 40:
        x = x * 2 + wave(x)
        if x.max() > 5:
            wave = dy2st.sin
    return x


EXPERTS = nn.LayerList([nn.Linear(3, 3) for _ in range(3)])


@sample
def the_weight_of_a_chosen_layer(x):
    expert = EXPERTS[x.argmax().item()]
    return expert(x) + expert.weight[0]


# Lists


@sample
def one_run_time_list_returned_twice(x):
    items = doublings(x)
    return items, list(items)


@sample
def a_history_of_tuples_and_records(x):
    steps, records = [], []
    while x.abs().sum() < 40:
        x = x * 2
        steps.append(Step(len(steps), x))
        records.append({"record": Record(x.sum(), (x[0], x[1])), "step": steps[-1].index})
    return steps, records, sum((value * index for index, value in steps), x)


@sample
def a_depth_first_search_keeps_a_stack_of_pairs(x):
    stack, total = [(x, 0)], x.sum() * 0
    while stack:
        value, depth = stack.pop()
        if value.abs().sum() > 2 and depth < 3:
            stack += [(value / 2, depth + 1), (value / 3, depth + 1)]
        else:
            total = total + value.sum()
    return total


@sample
def a_breadth_first_search_keeps_a_deque(x):
    queue, total = collections.deque([(x, 0)]), x * 0
    while queue:
        value, depth = queue.popleft()
        total = total / 2 + value
        if value.abs().sum() > 3 and depth < 2:
            queue.extend([(value / 2, depth + 1), (value / 3, depth + 1)])
    return total


@sample
def a_deque_keeps_to_its_maxlen(x):
    recent = collections.deque(maxlen=3)
    for item in doublings(x):
        recent.append(item)
    recent.appendleft(-x)
    return dy2st.stack(recent), sum(recent) / len(recent), recent[-1], recent.pop(), len(recent)


@sample
def a_run_time_list_is_unpacked(x):
    first, *middle, last = [x, *doublings(x)]
    one, two = doublings(x / 9)[:2]
    middle.append(one * two)
    return first + last, middle


@sample
def stars_in_a_list(x):
    items = []
    while x.abs().sum() < 40:
        x = x * 2
        items = [*items, x]
    return dy2st.stack([x, *items, -x, *doublings(x / 9)])


@sample
def a_window_drops_its_oldest(x):
    window = []
    while x.abs().sum() < 40:
        x = x * 2
        window.append(x)
        if len(window) > 2:
            window.pop(0)
    return window


@sample
def a_run_time_list_is_edited(x):
    items = doublings(x)
    items.insert(1, x * x)
    items.reverse()
    items[-1] = items[0] + 1
    items[1:1] = [x, -x]
    del items[4:]
    del items[0]
    return items, functools.reduce(operator.mul, items)


@sample
def a_run_time_list_is_searched(x):
    tokens = [1, *tokens_of(x), 1]
    tokens.remove(1)
    return tokens.count(1), tokens.index(1), tokens[-2:] == [2, 1], any(tokens), all(tokens)


@sample
def a_list_is_repeated_and_sliced_by_a_run_time_number(x):
    count = int((x > 0).sum())
    return [x] * count, [x, x * 2, x * 3][:count]


@sample
def candidates_are_sorted_by_their_scores(x):
    candidates = [(x[i].abs().clip(max=2), [i, j], x * j) for i in range(3) for j in range(2)]
    best = sorted(candidates, key=lambda candidate: candidate[0], reverse=True)[:3]
    numbers = [float(value) for value in x]
    numbers.sort()
    return best, numbers


@sample
def tuples_are_sorted_field_by_field(x):
    signs = sorted((int(value > 0), float(-value)) for value in x)
    named = sorted([(x[i], "abc"[i]) for i in range(3)], reverse=True)
    return signs, named, heapq.nlargest(2, [x * i for i in range(3)], key=dy2st.sum)


@sample
def searches_over_generator_expressions(x):
    return (
        any(x[i] > 1 for i in range((x > 0).sum())),
        all(item.sum() > 0 for item in doublings(x)),
        any(value > 1 for value in x if value < 3),
        next((i for i in range(3) if x[i] < 0), -1),
        next(item for item in doublings(x) if item.abs().sum() > 10),
    )


@sample
def a_run_time_list_of_numbers_is_shown(x):
    tokens, label = tokens_of(x), f"{int(x.sum())} in all"
    print(tokens, f"{tokens} {label:>14} {len(tokens)!s:<4}|")
    return x


# Generators


def rates():
    rate = 1.0
    while True:
        yield rate
        rate *= 0.5


def iterates(x):
    while x.abs().sum() < 40:
        x = x * 2
        if x.max() > 2:
            yield x


class Orbit:
    def __init__(self, start):
        self.start = start

    def __iter__(self):
        yield self.start
        yield from iterates(self.start)


@sample
def a_tensor_ends_a_loop_over_an_endless_generator(x):
    for rate in rates():
        if (x * rate).abs().sum() < 0.5:
            break
    return x * rate


@sample
def a_tensor_decides_what_a_generator_yields(x):
    for index, item in enumerate(Orbit(x)):
        if index == 1:
            continue
        if item.sum() > 20:
            return [item], index
    else:
        index = -1
    return list(Orbit(x)), index


@sample
def a_generator_that_may_yield_nothing(x):
    def parts():
        if x.sum() > 0:
            yield x

    return sum(parts())


@sample
def builtins_take_such_a_generator(x):
    sums = map(dy2st.sum, Orbit(x))
    large = filter(lambda item: item.abs().sum() > 5, doublings(x))
    early = itertools.takewhile(lambda item: item.sum() < 9, Orbit(x))
    return max(sums), sum(large, x), list(early), functools.reduce(operator.add, iterates(x), x)


@sample
def generator_expressions_in_a_loop_and_in_extend(x):
    items = [x]
    items.extend(x * i for i in range((x > 0).sum()))
    for value in (value * 2 for value in x if value > 0):
        items.append(x * value)
    return items


@sample
def a_tensor_ends_loops_over_long_iterators(x):
    for index, _ in enumerate(range(10**6)):
        if x.abs().sum() * index > 20:
            break
    for factor in itertools.cycle([2.0, 1.5]):
        x = x * factor
        if x.abs().sum() > 50:
            break
    for _ in itertools.islice(itertools.repeat(None), 10**6):
        x = x / 2
        if x.abs().sum() < 5:
            break
    return x, index


@sample
def a_long_iterator_that_cannot_push_is_unrolled(x):
    for scale, name in zip(range(70), "ab" * 35, strict=True):
        if x.sum() < scale * len(name):
            break
    return x * scale


# Dicts


def scaled(x, **options):
    return x * options.pop("scale") + options.setdefault("shift", x[0] / 100)


@sample
def what_python_collects_in_a_trip_can_be_changed_there(x):
    while x.abs().sum() < 40:
        first, *rest = x, scaled(x, scale=x.abs().max() / 9 + 2)
        rest.append(first)
        for _, *others in [rest]:
            others.append(rest[0])
        match others:
            case [_, *tail]:
                x = tail.pop()
        shape = x.shape
        shape[0] = -1
        x = x.reshape(shape)
    return x


@sample
def a_loop_over_a_dict_with_keys_of_one_arm(x):
    losses = {name: value for name, value in zip("abc", x, strict=True) if value > 0.7}
    losses["main"] = x.sum()
    values, total = losses.values(), 0
    for name, loss in losses.items():
        total += loss * len(name)
    return total, sum(values) / len(losses), max(values), sum(len(name) for name in losses)


@sample
def a_dict_is_written_at_a_run_time_key(x):
    load = {0: 0, 1: 0, 2: 0}
    load[int(x.argmax())] += 1
    return load


@sample
def a_dict_with_a_key_of_one_arm_is_copied(x):
    losses, logs = {"main": x.sum()}, {"step": 1}
    if x.sum() > 0:
        losses["extra"] = x.mean()
    logs.update(losses)
    return logs, losses.copy(), dict(losses.items()), "extra" in losses.keys()


@sample
def a_key_of_one_arm_is_popped(x):
    losses = {"main": x.sum()}
    if x.sum() > 0:
        losses["extra"] = x.mean()
    return losses.pop("extra", x.max()), losses, collections.OrderedDict().pop("a", default=1)


@pytest.mark.filterwarnings("error::dy2st.jit.FallbackWarning")
@pytest.mark.parametrize("function", sample)
@pytest.mark.parametrize("backend", BACKENDS)
def test_compiled_agrees_with_eager(function, backend, monkeypatch, capsys):
    monkeypatch.setenv("DY2ST_BACKEND", backend)
    compiled = dy2st.to_static(function)
    expected = observe(function, INPUTS, capsys.readouterr)

    assert observe(compiled, INPUTS, capsys.readouterr) == approximately(expected, rel=1e-4)
    assert compiled.get_traced_count() == 1


def smaller_than_staged(x):
    total = 0
    for _ in range((x > 0).sum()):
        total = total + x
    return (dy2st.ones([1]) + total).sum()


def int_where_a_float_was_staged(x):
    return dy2st.arange(3) * (0.5 if x.sum() > 0 else 1)


@pytest.mark.parametrize("function", [smaller_than_staged, int_where_a_float_was_staged])
def test_a_path_on_which_the_staged_type_is_wrong_runs_eagerly(function, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    with pytest.warns(dy2st.jit.FallbackWarning, match="test_run_time_values.py"):
        assert observe(dy2st.to_static(function), INPUTS) == observe(function, INPUTS)


def changes_a_row_that_the_list_still_holds(x):
    rows = [{"value": item} for item in doublings(x)]
    rows[0]["value"] = x * 5
    return rows[0]["value"]  # here


def hands_a_run_time_number_to_a_library(x):
    return json.dumps({"loss": float(x.sum())})  # here


def hands_a_chosen_string_to_a_library(x):
    return "-".join(("a", "up" if x.sum() > 0 else "down"))  # here


def shows_a_run_time_list_inside_a_dict(x):
    return str({"steps": doublings(x)})  # here


def indexes_with_a_chosen_function(x):
    return {dy2st.sin: x, dy2st.cos: -x}[dy2st.sin if x.sum() > 0 else dy2st.cos]  # here


def resumes_a_generator_that_a_tensor_stopped(x):
    items = iterates(x)
    for item in items:
        if item.sum() > 9:
            break
    return list(items)  # here


def looks_at_the_order_of_keys_that_a_tensor_decides(x):
    losses = {"extra": x[0]} if x.sum() > 0 else {}
    losses["main"] = x[1]
    losses["extra"] = x[2]
    return list(losses.values())  # here


def counts_what_may_be_none(x):
    return [None if x.sum() > 0 else 1].count(None)  # here


def compares_lists_of_run_time_text(x):
    return [f"{int(x.argmax())}"] == ["1"]  # here


def loops_over_run_time_text(x):
    return list(f"{int(x.argmax())}")  # here


def asks_if_run_time_text_is_empty(x):
    return not f"{'' if x.sum() > 0 else 'down'}"  # here


@pytest.mark.parametrize(
    "function",
    [
        counts_what_may_be_none,
        compares_lists_of_run_time_text,
        loops_over_run_time_text,
        asks_if_run_time_text_is_empty,
        resumes_a_generator_that_a_tensor_stopped,
        looks_at_the_order_of_keys_that_a_tensor_decides,
        changes_a_row_that_the_list_still_holds,
        hands_a_run_time_number_to_a_library,
        hands_a_chosen_string_to_a_library,
        indexes_with_a_chosen_function,
        shows_a_run_time_list_inside_a_dict,
    ],
)
def test_what_cannot_be_staged_is_refused_at_its_line(function):
    where = f'test_run_time_values.py", line {marked_line(function)}, in {function.__name__}'
    with pytest.raises(dy2st.jit.StagingError, match=where):
        dy2st.to_static(function)(dy2st.to_tensor(INPUTS[0], stop_gradient=False))
