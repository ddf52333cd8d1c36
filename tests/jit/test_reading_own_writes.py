"""However a compiled function reads state that it has just written, it finds its own write."""

import collections
import functools
import logging
import types

import pytest
from against_eager import Scenarios, assert_same_as_eager

import dy2st
from dy2st import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
scenario = Scenarios()


def thrice(function):
    return [function(dy2st.full([2], value)) for value in (1.0, 2.0, 3.0)]


@scenario
def a_layer_walks_its_own_parameters(compile):
    class Penalised(nn.Linear):
        def forward(self, x):
            return super().forward(x) + sum(p.square().sum() for p in self.parameters())

    return thrice(compile(Penalised(2, 2)))


@scenario
def a_cached_function_reads_it(compile):
    settings = types.SimpleNamespace(width=None)

    @functools.cache
    def scale():
        return settings.width**-0.5

    @compile
    def run(x):
        settings.width = x.shape[0]
        return x * scale()

    return thrice(run)


@scenario
def a_cache_evicts_what_the_function_asked_for(compile):
    positions = functools.lru_cache(maxsize=1)(lambda n: dy2st.arange(n, dtype="float32"))
    return thrice(compile(lambda x: x * positions(2) + positions(5).sum()))


@scenario
def a_cache_is_made_inside(compile):
    @compile
    def run(x):
        @functools.cache
        def power(n):
            return x if n == 1 else power(n - 1) * x

        return power(3) + power(2)

    return thrice(run)


@scenario
def a_library_getter_reads_it(compile):
    table, logger = collections.UserDict(scale=1), logging.Logger("own", logging.ERROR)

    @compile
    def run(x):
        table["scale"] = 2
        logger.level = logging.DEBUG
        return x * table.get("scale"), logger.getEffectiveLevel()

    return thrice(run)


@scenario
def a_class_shows_it_in_its_dict(compile):
    class Counter:
        calls = 0

    @compile
    def run(x):
        Counter.calls += 1
        return x * vars(Counter)["calls"] * Counter.__dict__["calls"]

    return thrice(run)


@scenario
def attributes_are_the_items_of_a_dict(compile):
    class Options(dict):
        __getattr__, __setattr__ = dict.__getitem__, dict.__setitem__

    options = Options(scale=1)

    @compile
    def run(x):
        options.scale = 5
        return x * options["scale"]

    return thrice(run), dict(options)


@pytest.mark.parametrize("body", scenario)
def test_same_as_eager(body, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    assert_same_as_eager(body)
