"""Every function agrees with Paddle, with finite differences, and with itself when compiled."""

import importlib.util
import json

import numpy as np
import pytest
from tensor_expressions import ANSWERS, EXPRESSIONS, OPERANDS, OWN_GRADIENTS, observe, operands_of

import dy2st

# A compiled call that fails runs again eagerly and warns, which would hide the failure.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

RECORDED = json.loads(ANSWERS.read_text())

# These need a size as a Python int, to know how many results or steps there are.
NEED_STATIC_SHAPES = (
    "p.cross(",
    "p.gather_nd(",
    "p.scatter_nd",
    "lstsq(",
    "combinations",
    "axis=1)",
    "True, 0)",
)


def evaluate(expression, operands):
    return eval(expression, {"p": dy2st, **operands})


def assert_same(found, expected):
    assert found[:2] == expected[:2]
    np.testing.assert_allclose(found[2], expected[2], rtol=2e-5, atol=1e-6)


def assert_as_recorded(expression, function):
    operands = operands_of(dy2st, expression)
    seen, recorded = observe(dy2st, function(**operands), operands), RECORDED[expression]
    for found, expected in zip(seen["out"], recorded["out"], strict=True):
        assert_same(found, expected)
    if expression not in OWN_GRADIENTS:
        for name, expected in recorded.get("grads", {}).items():
            if "grads" in seen or np.any(expected[2]):
                assert_same(seen["grads"][name], expected)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_values_and_gradients_are_paddles(expression):
    assert_as_recorded(expression, lambda **operands: evaluate(expression, operands))


@pytest.mark.parametrize(
    "expression", [e for e in EXPRESSIONS if "gaps" not in e and "odd" not in e]
)
def test_gradients_match_finite_differences(expression):
    operands = operands_of(dy2st, expression)
    gradients = observe(dy2st, evaluate(expression, operands), operands).get("grads", {})

    def weighted_sum(name, shift):
        result = evaluate(expression, operands | {name: operands[name] + shift})
        outputs = result if isinstance(result, (list, tuple)) else [result]
        arrays = [x.numpy().ravel() for x in outputs if not x.stop_gradient]
        return sum(array @ np.cos(np.arange(array.size)) for array in arrays)

    step = 1e-3 if "float32" in expression else 1e-6
    for name, (_, shape, gradient) in gradients.items():
        direction = np.random.default_rng(1).uniform(-1, 1, shape)
        rise = weighted_sum(name, step * direction) - weighted_sum(name, -step * direction)
        assert direction.ravel() @ gradient == pytest.approx(rise / (2 * step), rel=1e-3, abs=1e-5)


@pytest.fixture(scope="module")
def functions(tmp_path_factory):
    """A function for each expression, in a file, since conversion reads the source."""
    path = tmp_path_factory.mktemp("expressions") / "expression_functions.py"
    bodies = (
        f"def f{index}({', '.join(operands_of(dy2st, text))}):\n    return {text}\n"
        for index, text in enumerate(EXPRESSIONS)
    )
    path.write_text("import dy2st as p\n" + "".join(bodies))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {text: getattr(module, f"f{index}") for index, text in enumerate(EXPRESSIONS)}


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_compiled_functions_give_the_same(expression, functions, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    compiled = dy2st.to_static(functions[expression])
    assert_as_recorded(expression, lambda **operands: compiled(*operands.values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression", [e for e in EXPRESSIONS if not any(part in e for part in NEED_STATIC_SHAPES)]
)
def test_sizes_may_be_unknown_while_staging(expression, functions, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    arrays = [OPERANDS[name] for name in operands_of(dy2st, expression)]
    specs = [dy2st.static.InputSpec([None] * array.ndim, array.dtype.name) for array in arrays]
    compiled = dy2st.to_static(functions[expression], input_spec=specs)
    assert_as_recorded(expression, lambda **operands: compiled(*operands.values()))


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, len(EXPRESSIONS), 30))
def test_generated_code_gives_the_same(first, functions):
    """Thirty expressions share a Program, and so a run of the C compiler."""
    expressions = EXPRESSIONS[first : first + 30]
    chosen = [functions[text] for text in expressions]

    def run_all(operands):
        return [function(**own) for function, own in zip(chosen, operands, strict=True)]

    compiled = dy2st.to_static(run_all)
    for index, text in enumerate(expressions):

        def only_this(index=index, **own):
            operands = [operands_of(dy2st, other) for other in expressions]
            operands[index] = own
            return compiled(operands)[index]

        assert_as_recorded(text, only_this)
