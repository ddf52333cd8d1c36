"""A compiled function keeps alive no model, argument or Program that is no longer of use."""

import gc
import types
import warnings
import weakref

import pytest
from against_eager import trainer

import dy2st
from dy2st import nn


@pytest.fixture(autouse=True)
def interpreter(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


@dy2st.to_static
def train(model, optimizer, x):
    model(x).sum().backward()
    optimizer.step()
    optimizer.clear_grad()


def living(references):
    gc.collect()
    return sum(reference() is not None for reference in references)


def test_a_model_that_was_an_argument_is_freed():
    weights, before = [], train.get_traced_count()
    for _ in range(3):
        model = nn.Linear(4, 4)
        optimizer = dy2st.optimizer.AdamW(parameters=model.parameters())
        for _ in range(3):
            train(model, optimizer, dy2st.ones([2, 4]))
            staged = train.get_traced_count()
        gc.collect()
        train(model, optimizer, dy2st.ones([2, 4]))
        assert train.get_traced_count() == staged > before
        weights.append(weakref.ref(model.weight))

    del model, optimizer
    assert living(weights) == 0


def test_an_argument_is_freed_beside_a_model_that_stays():
    head, teacher, student = nn.Linear(4, 1), nn.Linear(4, 64), nn.Linear(4, 4)
    teacher.weight.stop_gradient = teacher.bias.stop_gradient = True
    compiled = dy2st.to_static(lambda first, second, x: (first(x), head(second(x))))
    compiled(teacher, student, dy2st.ones([4]))
    weight = weakref.ref(student.weight)

    del student
    assert living([weight]) == 0
    assert "matmul" in str(compiled.main_program)


def test_a_model_that_has_been_replaced_is_freed():
    trainer, shared, weights = types.SimpleNamespace(), nn.Linear(4, 64), []
    predict = dy2st.to_static(lambda x: trainer.model(shared(x)))
    for _ in range(4):
        trainer.model = nn.Linear(64, 2)
        predict(dy2st.ones([4]))
        weights.append(weakref.ref(trainer.model.weight))

    assert living(weights) == 1


def test_an_argument_does_not_keep_the_function_and_its_model_alive():

    class Head(nn.Linear):
        @dy2st.to_static
        def on(self, backbone, x):
            return self(backbone(x))

    backbone, head = nn.Linear(4, 64), Head(64, 2)
    head.on(backbone, dy2st.ones([4]))
    compiled = dy2st.to_static(lambda model, x: model(x))
    compiled(backbone, dy2st.ones([4]))
    references = [weakref.ref(head.weight), weakref.ref(compiled.main_program)]

    del head, compiled
    gc.collect()
    assert living(references) == 0


def test_a_compiled_function_keeps_no_argument_alive_and_lets_its_model_go():
    net, optimizer, step = trainer(dy2st.to_static)
    x = dy2st.ones([1, 2])
    step(x)
    argument, weight = weakref.ref(x), weakref.ref(net.weight)
    del x
    gc.collect()
    assert argument() is None

    del net, optimizer, step
    gc.collect()
    gc.collect()
    assert weight() is None


def test_staging_again_and_again_says_why_once_and_keeps_a_bounded_cache():

    class Settings:
        label = ""

    settings, programs = Settings(), []
    compiled = dy2st.to_static(lambda x: x * len(settings.label))

    with warnings.catch_warnings(record=True, action="always") as caught:
        for size in range(300):
            settings.label = "x" * size
            assert float(compiled(dy2st.to_tensor(1.0))) == size
            programs.append(weakref.ref(compiled.main_program))

    gc.collect()
    assert len(caught) == 1 and "label" in str(caught[0].message)
    assert sum(program() is not None for program in programs) < 150
