"""Every public op takes bfloat16 and float16, keeps its gradient, or refuses by name."""

import functools
import itertools
import re
import shlex

import numpy as np
import pytest
from api_samples import SAMPLES
from harness import _tensors
from test_open_sizes import one_for_each_op

import dy2st
from dy2st_core.runtime.callbacks import CallbackServer
from dy2st_core.runtime.cpu.compiler import find_compiler

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
HALVES = ["bfloat16", "float16"]

# Factorisations, and what is built on them; and views of pairs as complex numbers.
MAY_REFUSE = re.compile(r"linalg|inverse|cholesky|as_complex")
# These give float32 whatever they take, or hold a float32 tensor of their own.
MAY_BE_WIDE = re.compile(
    r"float32|float\(|p\.(arange|eye|linspace|logspace|ones|zeros|randn?|uniform|log_normal)\("
    r"|one_hot|histogram|complex|\dj|polar|fft|stft|function (bce|focal|kl of logs|ranking)"
)
# A uniform draw has as many bits as its dtype, and this offset counts bytes.
DEPEND_ON_WIDTH = re.compile(r"p\.rand_like|p\.as_strided.*, 8\)")


def prepared(name, half, dtype):
    """The sample's function and operands in `dtype`, with the values that they have in `half`."""
    function, operands = SAMPLES[name].make(), []
    if isinstance(function, dy2st.nn.Layer):
        function.to(dtype=half).to(dtype=dtype)
    for array in SAMPLES[name].arrays:
        x = None if array is None else dy2st.to_tensor(array)
        if x is not None and x.is_floating_point():
            x = dy2st.to_tensor(x.astype(half), dtype, stop_gradient=False)
        operands.append(x)
    return function, operands


def observed(calls, compile=lambda function: function):
    """For each call, its results and then the gradient, or None, of each operand and parameter."""
    dy2st.seed(0)
    functions = [function for function, _ in calls]
    run = compile(lambda given: [f(*x) for f, x in zip(functions, given, strict=True)])
    results = [[*_tensors(each)] for each in run([operands for _, operands in calls])]
    total = dy2st.zeros([])
    for y in itertools.chain(*results):
        if not y.stop_gradient:
            weights = np.arange(y.size).reshape(y.shape) % 7 / 4 - 0.5  # exact in any float
            part = dy2st.real(y) if y.is_complex() else y
            total = total + (part.astype("float32") * weights.astype("float32")).sum()
    if not total.stop_gradient:
        total.backward()
    for found, (function, operands) in zip(results, calls, strict=True):
        found += [x.grad for x in (*_tensors(operands), *getattr(function, "parameters", list)())]
    return results


def mismatch(found, expected, half, roundings):
    """What is wrong, if a tensor is off by more than so many `roundings` of the largest element."""
    for index, (x, y) in enumerate(zip(found, expected, strict=True)):
        if x is None or y is None:
            if x is not y:
                return f"only one has gradient {index}"
            continue
        x, y = (each.numpy().astype("complex128") for each in (x, y))
        unit = dy2st.finfo(half).eps * np.abs(y[np.isfinite(y)]).max(initial=0.25)
        if x.shape != y.shape or not np.allclose(x, y, 0, roundings * unit, equal_nan=True):
            return f"tensor {index} is {x.real.ravel()[:6]}, not {y.real.ravel()[:6]}"
    return None


@functools.cache
def eager(name, half):
    """What `observed` gives, or the message of a refusal."""
    try:
        return observed([prepared(name, half, half)])[0]
    except (NotImplementedError, TypeError) as error:
        return str(error)


def problem_with(name, half):
    if isinstance(found := eager(name, half), str):
        is_named = any(word in name for word in re.findall(r"\w+", found)[:1]) and half in found
        return None if is_named and MAY_REFUSE.search(name) else found
    floats = {x.dtype.name for x in found if x is not None and x.is_floating_point()}
    if floats - {half} and not MAY_BE_WIDE.search(name):
        return f"gives {floats}"
    [expected] = observed([prepared(name, half, "float32")])
    return None if DEPEND_ON_WIDTH.search(name) else mismatch(found, expected, half, 4)


@pytest.mark.parametrize("half", [HALVES[0], pytest.param(HALVES[1], marks=pytest.mark.slow)])
def test_each_op_gives_the_values_and_gradients_of_float32_rounded(half):
    problems = {name: problem for name in SAMPLES if (problem := problem_with(name, half))}
    assert not problems, "\n".join(map(": ".join, problems.items()))


def check_compiled(names, half):
    names = [name for name in names if not isinstance(eager(name, half), str)]
    problems = {}
    for first in range(0, len(names), 100):
        group = names[first : first + 100]
        expected = observed([prepared(name, half, half) for name in group])
        found = observed([prepared(name, half, half) for name in group], dy2st.to_static)
        for name, ours, eagers in zip(group, found, expected, strict=True):
            assert [getattr(x, "dtype", 0) for x in ours] == [
                getattr(x, "dtype", 0) for x in eagers
            ]
            if problem := mismatch(ours, eagers, half, 1):
                problems[name] = problem
    assert not problems, "\n".join(map(": ".join, problems.items()))


@pytest.mark.slow
@pytest.mark.parametrize("half", HALVES)
def test_generated_code_gives_the_same_and_never_calls_back_for_a_half(half, monkeypatch):
    called, call_back = set(), CallbackServer._call_back

    def spy(server, callback):
        if any(view.type.dtype == half for view in (*callback.inputs, *callback.outputs)):
            called.add(callback.op.type)
        call_back(server, callback)

    monkeypatch.setattr(CallbackServer, "_call_back", spy)
    monkeypatch.setenv("CC", shlex.join([*find_compiler().command, "-O0"]))
    # The two dtypes differ only in their conversions, so each takes every other op.
    check_compiled(one_for_each_op()[HALVES.index(half) :: 2], half)
    assert not called
