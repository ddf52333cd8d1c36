"""Every primitive gives the type that it promises, and its VJP matches finite differences."""

import numpy as np
import pytest
from primitive_samples import SAMPLES, SYMMETRIC, edges, floats, smooth

import dy2st
from dy2st.tensor.engine.promotion import apply_many
from dy2st_core.backward import Cotangent, walk
from dy2st_core.control import CONDITIONALS, LOOPS
from dy2st_core.ir import (
    REGISTRY,
    Builder,
    Program,
    TensorType,
    bind,
    bind_all,
    fits,
    literal,
    result_types,
)
from dy2st_core.ops import lists
from dy2st_core.runtime.interpreter import interpret

# These have blocks, effects or layouts rather than values of their own. Whole programs test them.
STRUCTURAL = {p.name for p in (*CONDITIONALS, *LOOPS)} | {"check", "print", "custom", "undefined"}
STRUCTURAL |= {"call", "compiled_call"}  # a shared block; a whole Program as a node of the tape
STRUCTURAL |= {"host_call"}  # the user's own Python
STRUCTURAL |= {"stands_for", "standard_op"}  # for exporters, whose tests cover them
# Only the stage "sized" makes these. The random functions of run-time sizes run them.
STRUCTURAL |= {"extent", "define_symbol", "require", "resized"}
LAYOUT_MODULES = ("dy2st_core.ops.layout", "dy2st_core.sharding", "dy2st_core.ops.collectives")


def test_every_primitive_has_a_sample():
    staged = {op.type for op in staged_list_derivatives().block.ops}
    about_layouts = {
        n for n, p in REGISTRY.items() if p.infer.__module__.startswith(LAYOUT_MODULES)
    }
    assert REGISTRY.keys() - SAMPLES.keys() - STRUCTURAL - about_layouts - staged == set()


@pytest.mark.parametrize("name", SAMPLES)
def test_the_kernel_gives_the_inferred_type_and_leaves_its_operands_alone(name):
    primitive = REGISTRY[name]
    for sample in smooth(name) + edges(name):
        before = [array.copy() for array in sample.arrays]
        with np.errstate(all="ignore"):
            result = primitive.kernel(np, *sample.arrays, **sample.attrs)
            packed = primitive.kernel(np, *before, **sample.attrs)
        results, packed = (list(r) if primitive.multiple else [r] for r in (result, packed))
        inferred = result_types(primitive, sample.types, sample.attrs)
        for array, expected, declared in zip(results, packed, inferred, strict=True):
            assert fits(TensorType(array.dtype, array.shape), declared)
            np.testing.assert_allclose(array, expected, rtol=1e-5, atol=1e-7)
        for array, copy in zip(sample.arrays, before, strict=True):
            np.testing.assert_array_equal(array, copy)


def weights_like(array):
    return np.cos(np.arange(1, array.size + 1)).reshape(array.shape)


def leaves_of(arrays):
    return [dy2st.from_numpy(array).requires_grad_() for array in arrays]


def weighted(tensors):
    terms = [(x * weights_like(x.numpy())).sum() for x in tensors if x.dtype.kind == "f"]
    return sum(terms, dy2st.zeros([], "float64"))


USERS_RESULTS = {"attention": 1}  # The others serve only its gradient.


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("name", [name for name in SAMPLES if REGISTRY[name].vjp])
def test_the_vjp_matches_finite_differences(name, order):
    def value(leaves, attrs):
        total = weighted(apply_many(REGISTRY[name], *leaves, **attrs)[: USERS_RESULTS.get(name)])
        if order == 1:
            return total
        # Squared, so that the VJP of a linear op is differentiated too.
        slopes = dy2st.grad(total * total, leaves, create_graph=True, allow_unused=True)
        return weighted(slope for slope in slopes if slope is not None)

    for sample in smooth(name):
        leaves = leaves_of(sample.arrays)
        value(leaves, sample.attrs).backward()
        for index, (array, leaf) in enumerate(zip(sample.arrays, leaves, strict=True)):
            if array.dtype.kind != "f":
                continue
            gradient = np.zeros(array.shape) if leaf.grad is None else leaf.grad.numpy()
            assert gradient.shape == array.shape
            for seed in range(2):
                step = 1e-6 * np.random.default_rng(seed).uniform(-1, 1, array.shape)
                step = step + step.swapaxes(-1, -2) if name in SYMMETRIC else step
                ends = []
                for moved in (array + step, array - step):
                    arrays = [
                        *sample.arrays[:index],
                        np.asarray(moved),
                        *sample.arrays[index + 1 :],
                    ]
                    ends.append(float(value(leaves_of(arrays), sample.attrs)))
                rise = (ends[0] - ends[1]) / 2
                assert (gradient * step).sum() == pytest.approx(rise, rel=1e-5, abs=1e-11)


def staged_list_derivatives():
    """A function of x through every list op, then its slope, that slope's slope, and one more."""
    total = REGISTRY["reduce_sum"]
    with Builder() as builder:
        x = builder.param(TensorType(np.dtype("float64"), (3,)), requires_grad=True)
        items = bind(lists.list_new, element=x.type)
        for element in (x * x, x, x * x * x):
            items = bind(lists.list_push, items, element)
        rest, top = bind_all(lists.list_pop, items)
        zero, one, two = (literal(n, np.dtype("int64")) for n in range(3))
        index = bind(lists.list_get, bind(lists.list_full, two, zero), one)
        first = bind(lists.list_get, items, index)
        rest = bind(lists.list_drop, lists.replaced(bind(lists.list_push, rest, x), one, top * x))
        joined = bind(lists.list_join, rest, axis=0, stack=True)
        mixed = bind(total, joined * joined * top * first, axes=(0, 1), keepdim=False)
        results = [mixed]
        for _ in range(3):
            ((_, slope),) = walk([(results[-1], Cotangent(literal(1, x.dtype)))], [x])
            results.append(bind(total, slope.value, axes=(0,), keepdim=False))
        return Program(builder.close(results))


def test_the_vjps_of_list_ops_match_finite_differences():
    program, x, step = staged_list_derivatives(), floats(3), 1e-6
    above, here, below = (np.array(interpret(program, [x + d])) for d in (step, 0, -step))
    np.testing.assert_allclose(here[1:], ((above - below) / (2 * step))[:-1], rtol=1e-6)
