"""Converted code is still plain Python: same results, same errors, same order of events."""

import ast
import inspect
import runpy
import sys
import traceback
from pathlib import Path

import pytest

from dy2st.convert import convert_function, convert_source, converted_source, is_converted

SAMPLES = Path(__file__).with_name("python_samples.py")
NAMES = [
    node.name
    for node in ast.parse(SAMPLES.read_text()).body
    if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
]


def outcomes(function):
    """What a sample gives and logs for each of a few inputs."""
    seen = []
    for n in range(7):
        log = []

        def note(value, log=log):
            log.append(value)
            return value

        try:
            result = function(n, note)
            seen.append((list(result) if inspect.isgenerator(result) else result, log))
        except Exception as error:
            seen.append((type(error), str(error), log))
    return seen


def load_converted(text, folder, full):
    path = folder / f"{'full' if full else 'readable'}.py"
    path.write_text(convert_source(text, "original.py", full=full), encoding="utf-8")
    return runpy.run_path(str(path))


def every_way(text, folder):
    """`f` as written and from both kinds of dump, and then each of these converted at run time."""
    path = folder / "original.py"
    path.write_text(text, encoding="utf-8")
    dumps = [load_converted(text, folder, full)["f"] for full in (False, True)]
    functions = [runpy.run_path(str(path))["f"], *dumps]
    return [*functions, *map(convert_function, functions[:2])]


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [load_converted(SAMPLES.read_text(), folder, full) for full in (False, True)]


@pytest.mark.parametrize("name", NAMES)
def test_a_converted_function_does_what_the_original_does(name, dumps):
    import python_samples

    original = getattr(python_samples, name)
    expected = outcomes(original)

    assert outcomes(convert_function(original)) == expected
    readable, full = (dump[name] for dump in dumps)
    assert outcomes(full) == expected
    assert outcomes(readable) == expected
    assert outcomes(convert_function(readable)) == expected


@pytest.mark.parametrize(
    "body",
    [
        "".join(f"    if n == {i}: return {i * i}\n" for i in range(200)) + "    return -1",
        "    if n < 0: y = 0\n"
        + "".join(f"    elif n == {i}: y = {i * i}\n" for i in range(100))
        + "    else: y = -1\n    return y",
        "    match n:\n" + "".join(f"        case {i}: return {i * i}\n" for i in range(150)),
        "    return " + " or ".join(f"n == {i} and {i * i + 1}" for i in range(300)),
    ],
    ids=["guard clauses", "elif ladder", "match", "or"],
)
def test_long_functions_convert_print_and_run(body, tmp_path):
    original, *converted = every_way(f"def f(n):\n{body}\n", tmp_path)

    for function in converted:
        assert [function(n) for n in range(-1, 210)] == [original(n) for n in range(-1, 210)]


def test_a_users_own_jst_is_left_alone(tmp_path):
    text = "_jst = 3\ndef f(_jst_if_true_1):\n    return _jst + 1 if _jst_if_true_1 else _jst\n"

    assert [[f(0), f(1)] for f in every_way(text, tmp_path)] == [[3, 4]] * 5


def test_the_users_names_are_not_taken_for_blocks(tmp_path):
    text = """
def for_body(n): return n + 1
def f(item, if_true=2):
    for i in range(3):
        if i: item += for_body(i) * if_true
    return item
"""

    assert [f(1) for f in every_way(text, tmp_path)] == [11] * 5


def test_a_full_dump_needs_no_second_conversion(tmp_path):
    text = "def f(n):\n    return [i for i in range(n) if i % 2]\n"
    once = load_converted(text, tmp_path, full=True)["f"]

    assert is_converted(once) and convert_function(once) is once
    assert converted_source(once) == converted_source(once, full=True)


@pytest.mark.parametrize("full", [False, True])
def test_a_dump_can_be_dumped_again(full, tmp_path):
    text = "def f(n):\n    if n:\n        return [i for i in range(n) if i % 2]\n"
    once = convert_source(text, "f.py", full=full)

    assert convert_source(once, "f.py") == once
    assert [f(6) for f in every_way(once, tmp_path)] == [[1, 3, 5]] * 5


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_type_parameters_aliases_and_nested_quotes(tmp_path):
    text = (
        "def f[T](n: T) -> T:\n"
        "    if n:\n"
        "        type Pair[U] = tuple[T, U]\n"
        "        def g[V](v: V): return V.__name__\n"
        '        return Pair.__name__, T.__name__, g(0), g.__qualname__, f"{"a" if n else "b"}"\n'
    )

    for function in every_way(text, tmp_path):
        assert function(1) == ("Pair", "T", "V", "f.<locals>.g", "a")
        assert function.__type_params__[0].__name__ == "T"


def test_the_function_keeps_its_identity_and_shares_its_cells():
    count = 0

    def bump(step: int = 2, *, times: int = 3) -> None:
        """Count up."""
        nonlocal count
        if times:
            count += step * times

    converted = convert_function(bump)
    converted()

    assert count == 6
    assert inspect.signature(converted) == inspect.signature(bump)
    assert (converted.__qualname__, converted.__doc__) == (bump.__qualname__, "Count up.")
    assert converted.__code__.co_qualname == bump.__qualname__
    assert "_jst" not in globals()
    assert not is_converted(bump) and convert_function(converted) is converted
    assert convert_function(bump).__code__ is converted.__code__
    assert ".if_(times, " in converted_source(bump) == converted_source(converted)


def test_a_traceback_shows_the_users_lines():
    def fail(items):
        for item in items:
            if item:
                return (str(item)
                        .strip()
                        .index("?"))  # fmt: skip

    with pytest.raises(ValueError) as caught:
        convert_function(fail)([0, 1])

    lines = [f.line for f in traceback.extract_tb(caught.tb)[1:] if f.filename == __file__]
    assert lines == ["for item in items:", "if item:", '.index("?"))  # fmt: skip']


def test_optimized_python_drops_converted_asserts():
    text = convert_source(
        "def f():\n    assert False, 'checked'\n    return 1\n", "f.py", full=True
    )
    namespace = {}
    exec(compile(text, "f.py", "exec", optimize=1), namespace)

    assert namespace["f"]() == 1
