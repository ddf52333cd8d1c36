"""The recorded expressions: against finite differences, and compiled to C."""

from pathlib import Path

import numpy as np
import pytest
from calls.expressions import EXPRESSIONS, evaluated, function_of, operands_of
from comparison import OF_ONE_CALL, difference
from harness import observe, weights
from run import answers

import dy2st

# A compiled call that fails runs again eagerly and warns, which would hide the failure.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RECORDED = answers(Path(__file__).parent / "calls" / "expressions.py")


def assert_as_recorded(expression, compile):
    found = evaluated(compile, expression)
    assert not difference(found, RECORDED[expression], expression, OF_ONE_CALL)


def tensors_of(expression):
    arrays = operands_of(expression).values()
    return [dy2st.to_tensor(array, stop_gradient=array.dtype.kind != "f") for array in arrays]


def test_the_function_of_an_expression_is_converted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    size = dy2st.to_static(function_of("s if s > 0 else -s"))

    assert [float(size(dy2st.to_tensor(s))) for s in (2.0, -3.0)] == [2, 3]


@pytest.mark.parametrize(
    "expression", [e for e in EXPRESSIONS if "gaps" not in e and "odd" not in e]
)
def test_gradients_match_finite_differences(expression):
    function, operands = function_of(expression), tensors_of(expression)
    gradients = observe(function, None, tuple(operands))["grads"]

    def weighted_sum(position, shift):
        result = function(*(x + shift if i == position else x for i, x in enumerate(operands)))
        outputs = enumerate(result if isinstance(result, (list, tuple)) else [result])
        return sum((x.numpy() * weights(i, x)).sum() for i, x in outputs if not x.stop_gradient)

    step = 1e-3 if "float32" in expression else 1e-6
    for name, gradient in gradients.items():
        at = int(name.removeprefix("input"))
        direction = np.random.default_rng(1).uniform(-1, 1, gradient["shape"])
        rise = weighted_sum(at, step * direction) - weighted_sum(at, -step * direction)
        slope = direction.ravel() @ gradient["data"]
        assert slope == pytest.approx(rise / (2 * step), rel=1e-3, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(EXPRESSIONS), 30))
def test_generated_code_gives_the_same(first):
    """Thirty expressions share a Program, and so a run of the C compiler."""
    expressions = EXPRESSIONS[first : first + 30]
    chosen = [function_of(text) for text in expressions]

    def run_all(operands):
        return [function(*own) for function, own in zip(chosen, operands, strict=True)]

    compiled = dy2st.to_static(run_all)
    for index, text in enumerate(expressions):

        def only_this(*own, index=index):
            operands = [tensors_of(other) for other in expressions]
            operands[index] = list(own)
            return compiled(operands)[index]

        assert_as_recorded(text, lambda _: only_this)
