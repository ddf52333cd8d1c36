"""Every public op, given complex numbers, is right in value and gradient, or refuses by name.

This file is also the script of the ranks.
"""

import re
import shlex
from unittest import mock

import numpy as np
import pytest
from api_samples import SAMPLES
from complex_calls import (
    assert_close,
    first_of_each_op,
    floats_of,
    function_of,
    leaf,
    loss_of,
    observed,
    one_for_each_op,
    operands,
    results,
    together,
)

import dy2st
from dy2st.static import InputSpec
from dy2st_core.runtime.callbacks import CallbackServer
from dy2st_core.runtime.cpu.compiler import find_compiler

# A compiled call that fails runs again eagerly and warns, which would hide the failure.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAMES = [name for name in SAMPLES if floats_of(name)]
QUICK = first_of_each_op(NAMES)
# What they give for complex numbers is not an extension of what they give for real ones.
DIFFER = re.compile(r"rand|normal_|uniform_|stft\(z.flatten\(1\)|lowrank")
# The offset is in bytes; a scale is no operand; and the floor of the variance passes gradients.
LEFT_OUT = re.compile(r"as_strided\(x, \[2, 2\]|scale_factor=(pos|s)|GaussianNLL")
CASTS = re.compile(r"long\(\)|'float32'|type_as")  # They take the real part, with a warning.
SHARDED = re.compile(r"fft\w*\(|signal|@|sum|prod|mean|var|abs\(x|angle|conj|scatter|inv|take")
LIBRARY = "fft rfft irfft cholesky det eig eigh lu qr slogdet solve solve_triangular svd swap_rows"
SPACES = (dy2st, dy2st.Tensor, dy2st.nn.functional, dy2st.linalg, dy2st.fft, dy2st.signal)
PUBLIC = {"attention", "hessian", "jacobian"}.union(*map(dir, SPACES))


def values(name, arrays):
    return [x.numpy() for x in results(function_of(name), [*map(leaf, arrays)])]


def outcome(name, arrays):
    """The results and gradients; or None, if the op refuses as it should."""
    try:
        return observed(function_of(name), [*map(leaf, arrays)])
    except np.exceptions.ComplexWarning:
        assert CASTS.search(name), name
    except (TypeError, ValueError) as error:
        op = str(error).split()[0]
        assert op in PUBLIC, error
        assert "complex" in str(error), error
        assert (
            not name.startswith("p.") or op in name or op in ("complex", "greater_than", "hessian")
        ), error
    return None


def check_double(name, chosen):
    arrays = operands(name, "complex128", chosen)
    if LEFT_OUT.search(name) or (found := outcome(name, arrays)) is None:
        return None
    outputs, grads = found
    real_outputs, real_grads = outcome(name, operands(name, "complex128", []))
    if not DIFFER.search(name):
        on_the_axis = values(name, operands(name, "complex128", chosen, size=0))
        for x, real in zip(on_the_axis, real_outputs, strict=True):
            np.testing.assert_allclose(x, real, 1e-5, 1e-6, err_msg=name)
        if any(real_grads[at] is not None and real_grads[at].any() for at in chosen):
            same = (np.array_equal(x, y, True) for x, y in zip(outputs, on_the_axis, strict=True))
            assert not all(same), f"{name} ignores the imaginary parts"
    random = np.random.default_rng(1)
    for at in floats_of(name):
        assert grads[at] is not None or real_grads[at] is None, f"{name} loses a gradient"
        if grads[at] is not None:
            assert grads[at].dtype == arrays[at].dtype, name
            step = random.uniform(-1e-6, 1e-6, (*arrays[at].shape, 2)) @ [1, 1j * (at in chosen)]
            step = step if at in chosen else step.real
            moved = ([*arrays[:at], arrays[at] + d, *arrays[at + 1 :]] for d in (step, -step))
            high, low = (loss_of(results(function_of(name), [*map(leaf, x)])) for x in moved)
            slope, rise = (grads[at].conj() * step).real.sum(), float(high - low) / 2
            assert slope == pytest.approx(rise, rel=1e-4, abs=1e-11, nan_ok=True), name
    return found


@pytest.mark.parametrize(
    "names",
    [QUICK, pytest.param([name for name in NAMES if name not in QUICK], marks=pytest.mark.slow)],
    ids=["each op", "other calls"],
)
def test_both_complex_dtypes_are_right_or_refused(names):
    for name in names:
        double = check_double(name, floats_of(name))
        single = None if LEFT_OUT.search(name) else outcome(name, operands(name, "complex64"))
        assert (single is None) == (double is None), name
        if single and not DIFFER.search(name):
            assert "complex128" not in [x.dtype for x in single[0]], name
            for x, y in zip([*single[0], *single[1]], [*double[0], *double[1]], strict=True):
                assert x is y or np.allclose(x, y, 1e-3, 1e-3, equal_nan=True), name


@pytest.mark.slow
def test_one_operand_may_be_complex_among_real_ones():
    for name in NAMES:
        for at in floats_of(name) if len(floats_of(name)) > 1 else ():
            check_double(name, [at])


def check_compiled(names, dtype, is_open):
    function, arrays = together(names, dtype)
    specs = [x if x is None else InputSpec([None] * x.ndim, x.dtype.name) for x in arrays]
    compiled = dy2st.to_static(function, specs if is_open else None)
    found, expected = (observed(f, [*map(leaf, arrays)]) for f in (compiled, function))
    assert_close(found, expected, 2e-5 if dtype == "complex64" else 1e-11)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "is_open"), [("complex64", False), ("complex128", True)])
def test_generated_code_gives_the_same_and_calls_only_the_libraries(dtype, is_open, unoptimised):
    # Each dtype takes a third of the ops. The length of a coordinate cannot be open.
    names = [name for name in one_for_each_op()[is_open::3] if "_nd" not in name or not is_open]
    call_back = CallbackServer._call_back
    with mock.patch.object(
        CallbackServer, "_call_back", autospec=True, side_effect=call_back
    ) as spy:
        for first in range(0, len(names), 70):
            check_compiled(names[first : first + 70], dtype, is_open)

    assert {call.args[1].op.type for call in spy.mock_calls} <= {*LIBRARY.split(), "require"}


@pytest.fixture
def unoptimised(monkeypatch):
    monkeypatch.setenv("CC", shlex.join([*find_compiler().command, "-O0"]))  # a third of the time


@pytest.mark.slow
def test_sharded_operands_give_what_plain_ones_do(launch):
    launch(2, __file__)


def compare_sharded(name, axis):
    dist = dy2st.distributed
    mesh, arrays = dist.ProcessMesh([*range(dist.get_world_size())]), operands(name, "complex128")
    sharded = [
        dist.shard_tensor(
            x,
            mesh,
            [dist.Shard(axis % x.ndim) if x.ndim else dist.Replicate()],
            stop_gradient=False,
        )
        for x in arrays
    ]
    found, expected = (observed(function_of(name), x) for x in (sharded, [*map(leaf, arrays)]))
    assert_close(found, expected, 1e-11, name)


if __name__ == "__main__":
    for turn, name in enumerate(filter(SHARDED.search, one_for_each_op())):
        compare_sharded(name, -(turn % 2))
