"""Loops on tensors that nest deeply are staged in few passes, and carry no more than they must."""

import cProfile
import inspect
import pstats
import runpy
import sys
import textwrap

import pytest
from against_eager import approximately, marked_line, observe

import dy2st
import dy2st.distributed as dist

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
INPUTS = [[0.5, -0.25], [-0.75, 0.5]]

# Each is the body of `level(x, n)`, and INNER(x) is the level below it.
LEVELS = {
    "for": "for _ in range(n):\n    x = INNER(x)\nreturn x",
    "while": "i = 0\nwhile i < n:\n    x, i = INNER(x), i + 1\nreturn x",
    "break and continue": """
        for i in range(n + 2):
            if i == 0:
                continue
            if i > n:
                break
            x = INNER(x)
        return x""",
    "return": """
        for i in range(n + 1):
            if i == n:
                return x * 0.9
            x = INNER(x)
        return x""",
    "an int becomes a tensor": """
        total = 0
        for _ in range(n):
            total = total + INNER(x)
        return x * 0.5 + total * 0.5""",
    "None becomes a tensor": """
        last = None
        for _ in range(n):
            last = INNER(x if last is None else last)
        return last""",
    "it takes three trips to widen": """
        a = b = c = None
        for _ in range(n):
            a, b, c = b, c, INNER(x)
        return c if a is None else a""",
    "the body defines a function": """
        for _ in range(n):
            step = lambda y: INNER(y)
            x = step(x)
        return x""",
    "a shape grows": """
        seen = x
        for _ in range(n):
            seen = dy2st.concat([seen, INNER(x)])
        return x * seen.mean()""",
    "a list grows": """
        items = []
        for _ in range(n):
            items.append(INNER(x))
        return dy2st.stack(items).mean(0)""",
    "a dict gains a key": """
        sums = {}
        for _ in range(n):
            sums["x"] = sums.get("x", 0) + INNER(x)
        return sums["x"] * 0.5""",
    "over the rows of a tensor": """
        for scale in x[x > -9][:n]:
            x = INNER(x) * scale
        return x""",
    "an object is changed": """
        state = types.SimpleNamespace(table={"x": x, "count": 0})
        for _ in range(n):
            state.table["x"] = INNER(state.table["x"])
            state.table["count"] += 1
        return state.table["x"] / state.table["count"]""",
    "a tensor is written in place": """
        y = x * 1
        for _ in range(n):
            y[0] = INNER(x)[1]
        return y""",
    "a tensor is written and then replaced": """
        y = x * 1
        for _ in range(n):
            y[0] = INNER(x)[1]
            y = y * 0.9
        return y * 1""",
}


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def in_called_functions(body, depth):
    first, _, rest = body.partition("\n")
    body = textwrap.indent(body if first else textwrap.dedent(rest), "    ")
    text = "def level0(x, n):\n    return dy2st.sin(x)\n"
    for level in range(1, depth + 1):
        text += f"def inner{level}(x):\n    return level{level - 1}(x, trips(x, {level}))\n"
        text += f"def level{level}(x, n):\n{body.replace('INNER', f'inner{level}')}\n"
    return text + f"def f(x):\n    return level{depth}(x, trips(x, 0))\n"


def in_one_function(depth):
    loops = "".join(f"{'    ' * d}for _ in range(trips(x, {d})):\n" for d in range(1, depth + 1))
    body = "    " * (depth + 1) + "x, count = dy2st.sin(x), count + 1\n"
    return f"def f(x):\n    count = 0\n{loops}{body}    return x * count\n"


def define(source, folder):
    trips = "def trips(x, level):\n    return (x[0] > 0).astype('int64') * (level % 4 == 0) + 1\n"
    (folder / "model.py").write_text(f"import types\nimport dy2st\n{trips}{source}")
    return runpy.run_path(str(folder / "model.py"))["f"]


def count_stagings(compiled):
    """How often the innermost body, which alone calls `sin`, is staged."""
    calls = []

    def watch(frame, event, _):
        if event == "call" and frame.f_code is inspect.unwrap(dy2st.sin).__code__:
            calls.append(1)

    sys.setprofile(watch)
    try:
        compiled(dy2st.to_tensor(INPUTS[0], stop_gradient=False))
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize(
    ("name", "depth"),
    [
        ("in one function", 10),
        ("an int becomes a tensor", 10),
        *((name, 5) for name in LEVELS),
        *(pytest.param(name, 9, marks=pytest.mark.slow) for name in LEVELS),
    ],
)
def test_each_level_adds_only_the_passes_that_widen_it(name, depth, tmp_path):
    is_called = name in LEVELS
    source = in_called_functions(LEVELS[name], depth) if is_called else in_one_function(depth)
    function = define(source, tmp_path)
    compiled = dy2st.to_static(function)

    assert depth < count_stagings(compiled) <= 3 * depth + 1
    assert observe(compiled, INPUTS) == approximately(observe(function, INPUTS), rel=1e-4)
    assert compiled.get_traced_count() == 1


@pytest.mark.parametrize("name", ["for", "a shape grows", "it takes three trips to widen"])
def test_no_later_stage_doubles_its_work_with_each_level(name, tmp_path):
    def calls_to_compile(depth):
        function = define(in_called_functions(LEVELS[name], depth), tmp_path)
        x = dist.shard_tensor(
            INPUTS[0], dist.ProcessMesh([0]), [dist.Shard(0)], stop_gradient=False
        )
        compiled = dy2st.to_static(lambda x: dy2st.grad(function(x).sum(), x))
        with cProfile.Profile() as profile:
            compiled.explain(x)
        calls = pstats.Stats(profile).stats.items()
        visits = ("_loop", "revised_guess")  # of passes, completion and lowering; of backward
        return {key: n for key, (_, n, *_) in calls if "dy2st_core" in key[0] and key[2] in visits}

    shallow, deep = map(calls_to_compile, (3, 6))
    assert len(shallow) >= 4
    assert max(deep[key] / count for key, count in shallow.items()) <= 2**2  # and not 2**3


def trips(x):
    return (x[0] > 0).astype("int64") + 2


def grown(start, step, n):
    for _ in range(n):
        start = start + step
    return start


def another_rank_once_the_outer_loop_has_widened(x):
    total = 0
    for _ in range(trips(x)):
        total = x * grown(0, x[0] + total, trips(x))
    return total


def another_rank_that_the_loop_never_reads(x):
    total = 0
    for _ in range(trips(x)):
        last = 0
        for _ in range(trips(x)):
            last = x[0] + total
        total = x * last
    return total


def one_call_path_with_other_types_on_the_first_trip(x):
    count = 0
    for i in range(2, 2 + trips(x)):
        for step in (0.5, 1):
            if step == 1 or count > 0:
                made = grown(0, step, trips(x))
        count = count + made * i
    return x * count, count


def a_result_is_written_while_the_last_one_is_kept(x):
    kept = total = x * 0
    for _ in range(trips(x)):
        result = grown(x * 1, x, trips(x))
        result[0] = 5.0
        total, kept = total + kept, result
    return total


def a_counter_passes_through_beside_what_changes(x):
    outer = 0
    for _ in range(trips(x)):
        pair, best, scale = (outer, x), None, x * outer
        for _ in range(trips(x)):
            pair, best = (pair[0], pair[1] * 0.5), scale
        x, outer = pair[1] + best, pair[0] + 1
    return x, outer


@pytest.mark.parametrize(
    "function",
    [
        another_rank_once_the_outer_loop_has_widened,
        another_rank_that_the_loop_never_reads,
        one_call_path_with_other_types_on_the_first_trip,
        a_result_is_written_while_the_last_one_is_kept,
        a_counter_passes_through_beside_what_changes,
    ],
)
def test_what_a_loop_carried_before_does_not_change_a_result(function):
    expected = observe(function, INPUTS)

    assert observe(dy2st.to_static(function), INPUTS) == approximately(expected, rel=1e-5)


def test_a_loop_does_not_take_the_types_of_another_at_the_same_call_path():
    def repeated(x, grows):
        for _ in range(trips(x)):
            x = dy2st.concat([x, x]) if grows else x * 2
        return x

    @dy2st.to_static
    def f(x):
        total, first = x.sum(), True
        for _ in range(trips(x)):
            for grows in (False, True):
                if grows or not first:
                    total = total + repeated(x, grows).sum()
            first = False
        return total

    f(dy2st.to_tensor(INPUTS[0]))

    loops = [op for block in f.main_program.blocks for op in block.ops if op.type == "while"]
    assert sum(any(None in output.shape for output in op.outputs) for op in loops) == 1


def test_a_write_to_what_only_a_later_outer_trip_makes_an_alias_is_refused():
    def f(x):
        total, first = x * 0, True
        for _ in range(trips(x)):
            a, b = x * 1, x * 2
            for _ in range(trips(x)):
                a[0] = 7.0
                total = total + b  # here
                a, b = x * 3, x * 4
                if not first:
                    a = b = x * 5
            first = False
        return total

    with pytest.raises(dy2st.jit.StagingError, match=f"line {marked_line(f)}, in "):
        dy2st.to_static(f)(dy2st.to_tensor(INPUTS[0]))
