"""Each primitive, and random graphs of them, give NumPy's results under ONNX Runtime."""

import itertools
from unittest import mock

import numpy as np
import pytest
from onnx_helpers import RUN_ERRORS, assert_close, exported, exported_program, interpreted
from primitive_samples import SAMPLES, SPECIAL, Sample, complexes, edges, floats, ints, of, smooth

import dy2st
from dy2st.onnx._complexes import FORMULAS
from dy2st.onnx._rules import REFUSALS, RULES
from dy2st.onnx._standard import FORMS
from dy2st.static import InputSpec
from dy2st_core.control import CONDITIONALS, LOOPS
from dy2st_core.ir import REGISTRY, Program, StagingError, TensorType, bind_all, literal
from dy2st_core.ir.dtypes import FLOAT32, is_half, named
from dy2st_core.ops import lists
from dy2st_core.ops.standard import KINDS

# isort: split
import random_graphs
from native_helpers import op, stage
from random_sizes import random_function

# Simplifying inlines or drops the first two. Only later stages make the others.
NEVER_MET = {"call", "compiled_call", "extent", "define_symbol", "require", "resized"}
EXPORTED = sorted(name for name in SAMPLES if REGISTRY[name] not in REFUSALS)
QUICK = "floor_divide argmax gather".split()
TOLERANCES = {"float16": 2e-3, "float32": 4e-6, "float64": 1e-13}

LARGE = ints([2**62 + 1, -(2**63), 2**63 - 1, 2**53 + 1, -1, 0, 3, 64, 63, -(2**31)])
WIDE = np.array([1e-30, -1e-9, 1e-4, 0.3, -0.999, 5.9, -17.0, 80.0, 710.0, -1e30])


def test_every_primitive_has_a_rule_or_a_refusal():
    handled = {*RULES, *FORMULAS, *REFUSALS, *CONDITIONALS, *LOOPS}
    left = {n for n, p in REGISTRY.items() if not (p in handled or p.is_identity or p.composed)}
    assert left - NEVER_MET == set()
    assert FORMS.keys() == {*KINDS, "attention"}


def further(name):
    """Where ONNX or its runtime differs from NumPy."""
    first, primitive = SAMPLES[name][0], REGISTRY[name]
    if name == "cast":
        sources = [np.array([np.nan, np.inf, -3e9, 3e9, 300.7, -1.5, 1e19]), LARGE]
        targets = map(named, "bool uint8 int8 int16 int32 int64 float16 float32".split())
        yield from (of(x, dtype=dtype) for dtype in targets for x in sources)
    elif name == "random_bits":  # which is defined on int64 alone
        yield of(LARGE[:, None], LARGE)
    elif primitive.c and name != "where":
        grids = [LARGE, LARGE.astype("int32"), LARGE.astype("int16"), WIDE, WIDE.astype("float32")]
        if name in ("sin", "cos", "tan"):  # Runtimes lose the angle of 1e30.
            grids[3:] = [grid[:-1] for grid in grids[3:]]
        for grid in (*grids, SPECIAL.astype("float16")):
            yield of(*(grid[:, None], grid)[: len(first.arrays)])
    elif name not in ("det", "sum_like") and not primitive.composed:
        kinds = "bool uint8 int8 int16 int64 float16 float32".split()
        for values in (LARGE, SPECIAL[::-1].astype("float32"), *map(LARGE.astype, kinds[:4])):
            order = np.sort if name == "searchsorted" else np.asarray
            arrays = (
                order(np.resize(values, x.shape)) if x.dtype.kind == "f" else x
                for x in first.arrays
            )
            yield Sample(tuple(arrays), first.attrs)
    if primitive.reduces:
        for dtype in ("bool", "int8", "int64", "float32"):
            yield of(np.zeros((2, 0), dtype), axes=(1,), keepdim=False)
    if name in ("argsort", "argmax", "argmin"):
        for dtype, attrs in itertools.product(("float32", "float64"), SAMPLES[name][::4]):
            tied = np.resize(SPECIAL[[1, 0, 3, 4, 2, 5, 0, 1]], (2, 40)).astype(dtype)
            yield Sample((tied,), attrs.attrs)
    if name in ("gather", "scatter"):
        for x, mode in itertools.product((floats(3, 2), floats(0, 2)), ("set", "add", "max")):
            more = ([floats(5, 2)], {"mode": mode}) if name == "scatter" else ([], {})
            yield of(x, ints([-1, 7, 1, 1, -9]), *more[0], axis=0, batch=0, **more[1])


def accepts(name, sample):
    try:
        REGISTRY[name].infer(*sample.types, **sample.attrs)
    except (TypeError, ValueError):
        return False
    return True


def opened(name, sample):
    """With every size open, if the primitive allows that."""
    types = [TensorType(x.dtype, (None,) * x.ndim) for x in sample.arrays]
    try:
        REGISTRY[name].infer(*types, **sample.attrs)
    except (TypeError, ValueError):
        return sample.types
    return types


def check_samples(name, samples, types):
    def function(*params):
        given = iter(params)
        calls = [([next(given) for _ in each.arrays], each.attrs) for each in samples]
        found = [bind_all(REGISTRY[name], *operands, **attrs) for operands, attrs in calls]
        notes.extend(str(sample) for sample, ys in zip(samples, found, strict=True) for _ in ys)
        return [y for ys in found for y in ys]

    notes, arrays = [], [x for sample in samples for x in sample.arrays]
    program = stage(function, *itertools.chain(*types))
    results = exported_program(program)(*arrays), interpreted(program, arrays), notes
    for actual, wanted, note in zip(*results, strict=True):
        tolerance = TOLERANCES.get(wanted.real.dtype.name, 0)
        least = 1e-37 if REGISTRY[name].c else tolerance
        assert_close(actual, wanted, tolerance, least, note)


@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in EXPORTED]
)
def test_primitive(name):
    samples = [
        each for each in (*smooth(name), *edges(name), *further(name)) if accepts(name, each)
    ]
    if name == "det":
        samples = [each for each in samples if each.arrays[0].dtype == FLOAT32]
    if name == "rfft":  # Which terms an infinity turns into NaN depends on the algorithm.
        samples = [each for each in samples if np.isfinite(each.arrays[0]).all()]
    types = [each.types for each in samples]
    if not REGISTRY[name].c and not REGISTRY[name].composed:
        types, samples = types + [opened(name, each) for each in samples], samples * 2
    check_samples(name, samples, types)


@pytest.mark.parametrize("name", sorted(set(SAMPLES) - set(EXPORTED)))
def test_what_has_no_form_is_refused_by_name(name):
    sample = SAMPLES[name][0]
    program = stage(lambda *x: bind_all(REGISTRY[name], *x, **sample.attrs), *sample.types)
    with pytest.raises(StagingError, match=rf"`{name}` at test_onnx_primitives.py:\d+ cannot be"):
        exported_program(program)


@pytest.mark.slow
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_half_floats_round_as_they_do_eagerly(half):
    def function(x, y):
        x, y = x.astype(named(half)), y.astype(named(half))
        wide = op("expand", op("where", x < y, x + y, x * y) - y, shape=(2, 40))
        both = op("concat", wide, op("maximum", wide, x), axis=0)
        order = op("argsort", x, axis=0, descending=True)
        moved = op("scatter", y, order, op("gather", x, order, axis=0, batch=0), **setting)
        results = both, moved, op("reduce_max", both, axes=(1,), keepdim=False)
        assert all(is_half(result.dtype) for result in results)
        return [result.astype(FLOAT32) for result in results]

    setting, arrays = {"axis": 0, "batch": 0, "mode": "set"}, [floats(40) * 99, floats(40)]
    program = stage(function, *arrays)
    for pair in zip(exported_program(program)(*arrays), interpreted(program, arrays), strict=True):
        assert_close(*pair, 0, 0, half)


@pytest.mark.slow
@pytest.mark.parametrize("size", [3, None])
def test_list_ops_and_their_gradients(size):
    def function(x, depth):
        items = op("list_full", depth, x)
        for element in (x * x, x + 1):
            items = op("list_push", items, element)
        holed = op("list_erase", op("list_add", items, op("list_single", x, depth * 2)), depth)
        joined = op("list_join", items, axis=0, stack=False)
        stacked = op("list_join", items, axis=1, stack=True)
        return [
            *bind_all(lists.list_pop, op("list_drop", items)),
            op("list_get", items, -depth),
            op("list_len", holed),
            op("list_get_like", holed, depth, x),
            op("list_get_like", holed, literal(9, depth.dtype), x),
            bind_all(lists.list_pop_like, holed, x)[1],
            op("list_split_like", joined * 2, items, axis=0, stack=False),
            op("list_split_like", stacked * 2, items, axis=1, stack=True),
            op("list_join_like", holed, items, axis=0, stack=True),
            op("list_len", op("list_push", op("list_new", element=x.type), x)),
        ]

    program = stage(function, TensorType(np.dtype("float64"), (size,)), ints(0))
    model = exported_program(program)
    for arrays in ([floats(3), ints(depth)] for depth in (0, 1, 3)):
        for index, pair in enumerate(
            zip(model(*arrays), interpreted(program, arrays), strict=True)
        ):
            assert_close(*pair, 0, 0, f"result {index} of {arrays}")


@pytest.mark.slow
def test_complex_numbers_through_a_loop():
    def function(x, z):
        window, frames = dy2st.ones([6], "float64"), []
        spectrum = dy2st.signal.stft(x, 6, 3, window=window) * z[:4, None]
        while spectrum.abs().max() > 0.5:
            spectrum = (spectrum / (2 + 1j) - spectrum.flip(0).conj() / 9)[:, 1:]
            frames.append(spectrum.sum(1))
        mixed = dy2st.stack(frames) @ (z[:4] + z.log()[:4] + z.sqrt()[1:5].exp())
        return mixed, dy2st.where(z == z[0], z, 1j), dy2st.fft.irfft(z, 5), z.astype("bool")

    model = exported(function, InputSpec([None], "float64"), InputSpec([None], "complex128"))
    for length in (40, 61):
        model.check(function, floats(length) * 3, complexes(length // 8), tolerance=1e-11)
    with pytest.raises(StagingError, match="`tanh` at .* for complex numbers"):
        exported(dy2st.tanh, InputSpec([2], "complex64"))


def check_random_program(seed):
    # They solve only with the matrix [[1]], so as to have a callback.
    unsolved = lambda name, *x, **attrs: x[1] if name == "solve" else op(name, *x, **attrs)  # noqa: E731
    with mock.patch.object(random_graphs, "op", unsolved):
        program, arrays, _ = random_graphs.random_program(seed)
    program = Program(program.block)
    for pair in zip(exported_program(program)(*arrays), interpreted(program, arrays), strict=True):
        assert_close(*pair, 0, 0, f"seed {seed}")


def check_random_function(seed):
    function, shapes, inputs = random_function(seed)
    model = exported(function, *(InputSpec(shape, "float64") for shape in shapes))
    for _ in range(8):
        given = inputs()
        arrays, note = [x.numpy() for x in given], f"seed {seed}, {[x.shape for x in given]}"
        try:
            wanted = function(*given)
        except (ValueError, IndexError):
            with pytest.raises(RUN_ERRORS):
                model(*arrays)
            continue
        for actual, tensor in zip(model(*arrays), wanted, strict=True):
            assert_close(actual, tensor.numpy(), 1e-7, 1e-7, note)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 30))]
)
def test_random_program(seed):
    check_random_program(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_random_function_of_run_time_sizes(seed):
    check_random_function(seed)
