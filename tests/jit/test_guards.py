"""However outside state is read, a change to it is seen by the next call, or is refused."""

import collections
import configparser
import contextlib
import contextvars
import copy
import ctypes
import dataclasses
import functools
import math
import multiprocessing
import operator
import os
import pathlib
import random
import sys
import threading
import types

import pytest
from against_eager import marked_line

import dy2st

SETTING = 1


@dataclasses.dataclass
class Inner:
    value: int = 1


@dataclasses.dataclass
class Outer:
    inner: Inner


def readers(patch):
    """For each name, a way to read a number that is 1, and a way to change that number to 4."""
    outer, table, items = Outer(Inner()), {"value": 1}, [1]
    values, get = table.values(), table.get
    module = types.ModuleType("settings_under_test")
    module.VALUE = 1
    patch.setitem(sys.modules, module.__name__, module)
    patch.setenv("DY2ST_TEST_VALUE", "1")
    parser = configparser.ConfigParser()
    parser["model"] = {"value": "1"}
    section = parser["model"]

    class Shown:
        limit = 1

        def __str__(self):
            return str(items[0])

        def __iter__(self):
            yield items[0]

        def __lt__(self, other):
            return items[0] > 1

        def size(self):
            return 1

    class Child(Shown):
        pass

    class AttributeDict(dict):
        def __getattr__(self, key):
            return self[key]

    shown, child, attributes = Shown(), Child(), AttributeDict(value=1)

    def unpack():
        (value,) = shown
        return value

    def in_a_pattern():
        match outer:
            case Outer(inner=Inner(value=Shown.limit)):
                return 1
        return 4

    def in_a_class_body():
        class Local:
            value = table["value"]

        return Local.value

    def imported():
        from settings_under_test import VALUE

        return VALUE

    def with_default(value=1):
        return value

    def edited():
        return 1

    @functools.singledispatch
    def dispatched(_):
        return items[0]

    def change_all():
        outer.inner.value = table["value"] = items[0] = module.VALUE = attributes["value"] = 4
        patch.setenv("DY2ST_TEST_VALUE", "4")
        patch.setitem(globals(), "SETTING", 4)
        parser["model"]["value"] = "4"

    @functools.lru_cache
    def cached(key):
        return table[key]

    def clear_cache():
        change_all()
        cached.cache_clear()

    native, event, folder = ctypes.c_int(1), threading.Event(), os.getcwd()
    local, shared = threading.local(), multiprocessing.Value("i", 1)
    local.value = 1
    unconverted = dy2st.jit.not_to_static
    return {
        "__str__": (lambda: int(f"{shown}"), change_all),
        "__iter__": (unpack, change_all),
        "__lt__": (lambda: 1 if sorted([shown, child])[0] is shown else 4, change_all),
        "__getattr__": (lambda: attributes.value, change_all),
        "pattern": (in_a_pattern, lambda: setattr(Shown, "limit", 2)),
        "class body": (in_a_class_body, change_all),
        "import": (imported, change_all),
        "eval": (lambda: eval("SETTING"), change_all),
        "dict view": (lambda: sum(values), change_all),
        "bound method": (lambda: get("value"), change_all),
        "attrgetter": (lambda: operator.attrgetter("inner.value")(outer), change_all),
        "asdict": (lambda: dataclasses.asdict(outer)["inner"]["value"], change_all),
        "deepcopy": (lambda: copy.deepcopy(outer).inner.value, change_all),
        "configparser": (lambda: int(section["value"]), change_all),
        "getenv": (lambda: int(os.getenv("DY2ST_TEST_VALUE")), change_all),
        "singledispatch": (lambda: dispatched(0), change_all),
        "defaults": (with_default, lambda: setattr(with_default, "__defaults__", (4,))),
        "autoreload": (edited, lambda: setattr(edited, "__code__", four.__code__)),
        "override": (lambda: child.size(), lambda: setattr(Child, "size", lambda self: 4)),
        "lru_cache": (lambda: cached("value"), clear_cache),
        "C field": (lambda: native.value, lambda: setattr(native, "value", 4)),
        "standard variable": (lambda: int(math.e / 2), lambda: patch.setattr(math, "e", 8.0)),
        "standard getter": (lambda: 1 if os.getcwd() == folder else 4, lambda: patch.chdir("/")),
        "shared value": (lambda: shared.value, lambda: setattr(shared, "value", 4)),
        "thread-local": (lambda: local.value, lambda: setattr(local, "value", 4)),
        "event": (lambda: 4 if event.is_set() else 1, event.set),
        "unconverted class": (unconverted(lambda: Shown.limit), lambda: setattr(Shown, "limit", 4)),
        "unconverted module": (unconverted(lambda: module.VALUE), change_all),
    }


def four():
    return 4


with pytest.MonkeyPatch.context() as _patch:
    NAMES = list(readers(_patch))


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@pytest.mark.parametrize("name", NAMES)
def test_a_change_is_seen_by_the_next_call(name, monkeypatch):
    read, change = readers(monkeypatch)[name]
    compiled, x = dy2st.to_static(lambda x: x * read()), dy2st.to_tensor(2.0)

    assert [float(compiled(x)), float(compiled(x)), compiled.get_traced_count()] == [2.0, 2.0, 1]
    change()
    assert float(compiled(x)) == 8.0


VARIABLE = contextvars.ContextVar("scale", default=1)


def reads_a_context_variable(x):
    return x * VARIABLE.get()  # here


def looks_for_a_file(x):
    return x * pathlib.Path("flag").exists()  # here


def draws_in_one_arm(x):
    generator = random.Random(0)
    if x > 0:
        generator.random()  # here
    return x * generator.random()


def uses_what_a_loop_left(x):
    steps = iter([1.0, 2.0, 3.0])
    for _, step in enumerate(steps):
        if x > step:
            break
    return x * sum(steps)  # here


def grows_the_list_that_it_loops_over(x):
    steps = [1.0]
    for step in steps:  # here
        if step == 1.0 and x > 0:
            steps.append(2.0)
        x = x + step
    return x


def asks_for_the_class_of_a_merged_value(x):
    total = x if x > 0 else 0
    return x * 2 if isinstance(total, dy2st.Tensor) else x  # here


def switches_gradients_off_in_one_arm(x):
    with contextlib.ExitStack() as stack:
        if x > 0:  # here
            stack.enter_context(dy2st.no_grad())
        return x * 2


def reorders_a_dict_in_one_arm(x):
    table = collections.OrderedDict(a=x, b=-x)
    if x > 0:
        table.move_to_end("a")
    return next(iter(table.values()))  # here


@pytest.mark.parametrize(
    "function",
    [
        reads_a_context_variable,
        looks_for_a_file,
        draws_in_one_arm,
        uses_what_a_loop_left,
        grows_the_list_that_it_loops_over,
        asks_for_the_class_of_a_merged_value,
        switches_gradients_off_in_one_arm,
        reorders_a_dict_in_one_arm,
    ],
)
def test_what_cannot_be_followed_is_refused(function):
    where = f'test_guards.py", line {marked_line(function)}, in {function.__name__}'
    with pytest.raises(dy2st.jit.StagingError, match=where):
        dy2st.to_static(function)(dy2st.to_tensor(1.5))

    assert dy2st.is_grad_enabled()
