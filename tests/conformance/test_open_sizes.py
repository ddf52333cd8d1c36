"""Every public op takes sizes that only the run knows, and gives eager's values and gradients."""

import itertools
import re
import shlex
import warnings
from unittest import mock

import numpy as np
import pytest
from api_samples import SAMPLES
from comparison import OF_ONE_CALL, difference
from harness import F, observe

import dy2st
from dy2st.jit import FallbackWarning
from dy2st.static import InputSpec
from dy2st.tensor import namespace
from dy2st_core.runtime.callbacks import CallbackServer
from dy2st_core.runtime.cpu import frame
from dy2st_core.runtime.cpu.compiler import find_compiler

# A compiled call that fails runs again eagerly and warns, which would hide the failure.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# These take no sizes, or have no part in a Program.
NOT_OPS = """
    CPUPlace CUDAPlace _grad_value _reset_grad_inplace_version _use_gpudnn backward clear_grad
    clear_gradient cpu cuda data_ptr detach_ dim element_size finfo from_dlpack from_numpy
    get_default_dtype get_device get_rng_state gradient iinfo is_compiled_with_cuda is_complex
    is_contiguous is_floating_point is_integer is_tensor register_hook requires_grad_ retain_grads
    seed set_default_dtype set_device set_printoptions set_rng_state stride to_dlpack
"""
# The length of a coordinate decides the rank of the result, so it stays fixed: (operand, dim).
FIXED = {"p.gather_nd(z, j[:, :1] % 2)": (1, 1), "p.scatter_nd_add(x, j % 3, u)": (2, 1)}
# With a size of 1 or 0 these have another rank, broadcast a summed dim or join an empty list.
# Such a call runs eagerly.
MAY_FALL_BACK = re.compile(
    r"squeeze_?\(1|squeeze_|cov|corrcoef|einsum|tensordot|tolist|zip|\[None\], u"
)
LAPACK = {"cholesky", "det", "eigh", "qr", "slogdet", "solve", "svd"}
LAPACK |= {"eig", "lu", "solve_triangular", "swap_rows"}
FFT = {"fft", "irfft", "rfft"}

NAMES = [*SAMPLES]
LARGER, LONE, EMPTY = (lambda n: 2 * n + 1), (lambda n: 1), (lambda n: 0)


def grouped(names):
    return [names[first : first + 60] for first in range(0, len(names), 60)]


def one_for_each_op():
    """A form that works in place stages the same ops as its function."""
    first = {op: name for name in reversed(NAMES) for op in SAMPLES[name].ops}
    chosen = {name for op, name in first.items() if not getattr(op, "__name__", "_").endswith("_")}
    return [name for name in NAMES if name in chosen]


def over(groups):
    return pytest.mark.parametrize("names", groups, ids=lambda names: names[0])


@pytest.fixture
def interpreted(monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")


def dims_of(name):
    arrays = enumerate(SAMPLES[name].arrays)
    dims = [(at, dim) for at, array in arrays if array is not None for dim in range(array.ndim)]
    return [dim for dim in dims if dim != FIXED.get(name)]


def shaped(name, size):
    """The shapes of a sample's operands, with each dim that may be open as `size(dim, n)`."""
    dims = dims_of(name)
    return tuple(
        None
        if array is None
        else tuple(size((at, i), n) if (at, i) in dims else n for i, n in enumerate(array.shape))
        for at, array in enumerate(SAMPLES[name].arrays)
    )


def resized(array, shape):
    if array is None or array.shape == shape:
        return array
    for dim, size in enumerate(shape):
        array = array.take(np.arange(size) * array.shape[dim] // max(size, 1), dim)
    if array.dtype.kind == "f":  # Repeated rows would make ties and singular matrices.
        array = array * np.random.default_rng(0).uniform(0.5, 1, shape).astype(array.dtype)
    return array


def other_operands(name, changes=(LARGER, LONE, EMPTY)):
    """Equal sizes become larger, 1 or 0 together; then each one alone, which mostly is wrong."""
    arrays, dims = SAMPLES[name].arrays, dims_of(name)
    sizes = {(at, i): arrays[at].shape[i] for at, i in dims}
    alike = [[dim for dim in dims if sizes[dim] == n] for n in sorted({*sizes.values()})]
    found = dict.fromkeys(
        shaped(name, lambda dim, n: change(n) if dim in changed else n)  # noqa: B023
        for sets in (alike, [[dim] for dim in dims])
        for change in changes
        for changed in sets
    )
    found.pop(shaped(name, lambda dim, n: n), None)
    return [[*map(resized, arrays, shapes)] for shapes in found]


class Calls:
    """Samples in one function, which so share a Program. `is_open(name, dim)` gives its specs."""

    def __init__(self, names, is_open=lambda name, dim: True):
        self.names, self.operands = names, [SAMPLES[name].arrays for name in names]
        specs = [
            array if array is None else InputSpec(shape, array.dtype.name)
            for name, arrays in zip(names, self.operands, strict=True)
            for array, shape in zip(
                arrays,
                shaped(name, lambda dim, n: None if is_open(name, dim) else n),  # noqa: B023
                strict=True,
            )
        ]
        self.eager, self.compiled = self._function(), dy2st.to_static(self._function(), specs)

    def _function(self):
        functions = [SAMPLES[name].make() for name in self.names]
        ends = [*itertools.pairwise(itertools.accumulate(map(len, self.operands), initial=0))]
        calls = [*zip(self.names, functions, ends, strict=True)]
        return lambda *x: {name: call(*x[start:stop]) for name, call, (start, stop) in calls}

    def observed(self, function, operands):
        """The results and the operands' gradients, by sample."""
        dy2st.seed(0)
        seen = observe(function, None, (*itertools.chain(*operands),))
        pairs = zip(self.names, operands, strict=True)
        owners = [name for name, arrays in pairs for array in arrays if array is not None]
        grads = {f"{owners[int(key[5:])]} {key}": grad for key, grad in seen["grads"].items()}
        return seen["out"] | grads

    def check(self, operands=None):
        found, expected = (
            self.observed(function, operands or self.operands)
            for function in (self.compiled, self.eager)
        )
        differences = [difference(found[key], expected[key], key, OF_ONE_CALL) for key in expected]
        assert not any(differences), [*filter(None, differences)]

    def outcome(self, function, arrays):
        try:
            return self.observed(function, [arrays])
        except Exception as error:
            return f"{type(error).__name__}: {error}"


def test_every_public_op_has_a_sample():
    public = namespace.gathered((*namespace.FUNCTIONS, "METHODS", *namespace.LINALG))
    ops = [*public.items(), *((f"F.{name}", getattr(F, name)) for name in F.__all__)]
    ops += [(name, vars(of)[name]) for of in (dy2st.fft, dy2st.signal) for name in of.__all__]
    known = [public[name] for name in NOT_OPS.split()]
    known += [op for sample in SAMPLES.values() for op in sample.ops]

    assert not [name for name, op in ops if op not in known]


@over(grouped(one_for_each_op()))
def test_all_dims_may_be_open(names, interpreted):
    Calls(names).check()


@pytest.mark.wide
@over(grouped(NAMES))
def test_each_dim_may_be_open_alone_or_with_all_others(names, interpreted):
    Calls(names).check()
    for turn in range(max(len(dims_of(name)) for name in names)):
        chosen = {name: dims[turn] for name in names if len(dims := dims_of(name)) > max(turn, 1)}
        if chosen:
            Calls([*chosen], lambda name, dim: dim == chosen[name]).check()  # noqa: B023


@pytest.mark.slow
@over(grouped(NAMES))
def test_empty_lone_and_wrong_sizes_give_eagers_result_or_error(names, interpreted):
    differences = []
    for name in names:
        calls = Calls([name])
        for arrays in other_operands(name):
            with warnings.catch_warnings():
                if MAY_FALL_BACK.search(name):
                    warnings.simplefilter("ignore", FallbackWarning)
                found, expected = (calls.outcome(f, arrays) for f in (calls.compiled, calls.eager))
            where = f"{name} on {[np.shape(array) for array in arrays]}"
            differences.append(difference(found, expected, where, OF_ONE_CALL))

    assert not any(differences), [*filter(None, differences)]


def larger_operands(name):
    """The first that eager mode takes. A size of 1 could broadcast, and so cause another build."""
    calls = Calls([name])
    for arrays in other_operands(name, [LARGER]):
        if not isinstance(calls.outcome(calls.eager, arrays), str):
            return arrays
    return SAMPLES[name].arrays


@pytest.mark.slow
@over(grouped(one_for_each_op()))
def test_general_code_gives_the_same_and_calls_only_lapack(names, monkeypatch):
    calls = Calls(names)
    with monkeypatch.context() as patch:  # The first sizes get code of their own, so skip that.
        patch.setenv("DY2ST_BACKEND", "interpreter")
        calls.check()
    called, call_back = set(), CallbackServer._call_back

    def spy(server, callback):
        called.add(callback.op.type)
        call_back(server, callback)

    monkeypatch.setattr(CallbackServer, "_call_back", spy)
    monkeypatch.setenv(
        "CC", shlex.join([*find_compiler().command, "-O0"])
    )  # in a third of the time
    with mock.patch.object(frame, "load_driver", wraps=frame.load_driver) as load:
        calls.check([*map(larger_operands, names)])
        calls.check()

    assert load.called  # The interpreter would pass too.
    assert calls.compiled.get_traced_count() == 1
    assert (
        not called - LAPACK - FFT - {"require"}
    )  # which is called only to raise, at a wrong guess
