"""A primitive is one definition: it then has a gradient, layouts and C, and can be saved."""

import numpy as np
import pytest
from primitive_samples import SAMPLES

import dy2st
import dy2st.distributed as dist
from dy2st.tensor.tensor import apply
from dy2st_core.codegen.lower import lists, routines, tensors
from dy2st_core.ir import REGISTRY, Attr, Builder, Layout, Monoid, Program, TensorType, bind, each
from dy2st_core.ir.rule import Rule, axes_of
from dy2st_core.ops.elementwise import elementwise, masked, sign
from dy2st_core.ops.reductions import reduction, with_axes
from dy2st_core.ops.shapes import expand_to, iota_of, reshape_to, view
from dy2st_core.pipeline import Compilation


def cube():
    return elementwise(
        "cube",
        kernel=lambda xp, x: x * x * x,
        vjp=lambda grad, out, x: 3 * grad * x * x,
        c="({x} * {x} * {x})",
    )


def band():
    """The diagonal that lies `offset` above the main one, in each of a stack of matrices."""

    def spread(grad, out, x, offset):
        is_read = (iota_of(x.shape, 1) + offset).equals(iota_of(x.shape, 2))
        return masked(is_read, expand_to(reshape_to(grad, [*grad.shape, 1]), x.shape))

    return view(
        "band",
        infer=lambda x, offset: TensorType(x.dtype, x.shape[:2]),
        kernel=lambda xp, x, offset: x.diagonal(offset, 1, 2),
        vjp=each(spread),
        sharding=lambda x, offset: Rule([axes_of(x, whole=[1, 2])], [[0, None]], [[0]]),
        index=lambda index, sizes, offset: (*index, index[1].scaled(1, offset)),
        attributes={"offset": Attr.COUNT},
    )


def peak():
    """The largest magnitude."""

    def vjp(grad, out, x, **over):
        is_peak = (x * bind(sign, x)).equals(with_axes(out, x, **over))
        return masked(is_peak, with_axes(grad, x, **over) * bind(sign, x))

    return reduction(
        "peak",
        Monoid("peak", lambda dtype: 0, "dy_maximum(x, dy_abs(y))"),
        kernel=lambda xp, x, axes, keepdim: abs(x).max(axes, keepdims=keepdim, initial=0),
        vjp=vjp,
    )


@pytest.fixture(
    params=[(cube, {}), (band, {"offset": 2}), (peak, {"axes": (1, 2), "keepdim": False})]
)
def primitive(request):
    define, attrs = request.param
    yield define(), attrs
    del REGISTRY[define.__name__]


DATA = np.random.default_rng(0).standard_normal((4, 37, 40))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_runs_as_generated_code_with_its_gradient(primitive, dtype):
    def function(x):
        y = apply(primitive[0], x.sin(), **primitive[1])
        return y, dy2st.grad(y.square().sum(), x)[0]

    x, compiled = dy2st.to_tensor(DATA, dtype, stop_gradient=False), dy2st.to_static(function)
    for actual, expected in zip(compiled(x), function(x), strict=True):
        np.testing.assert_allclose(actual, expected, 1e-5, 1e-6)
        assert np.any(expected.numpy())
    assert compiled.explain(x).python_ops == []


def test_it_can_be_saved(primitive, tmp_path):
    x = dy2st.to_tensor(DATA)
    dy2st.jit.save(lambda x: apply(primitive[0], x, **primitive[1]), str(tmp_path / "f"), [x])
    expected = primitive[0].kernel(np, DATA, **primitive[1])
    np.testing.assert_allclose(dy2st.jit.load(str(tmp_path / "f"))(x), expected, 1e-12)


def test_it_runs_on_blocks(primitive):
    layout = Layout(dist.ProcessMesh([0, 1]), (dist.Shard(0),))
    with Builder() as builder:
        x = builder.param(TensorType(DATA.dtype, DATA.shape), layout)
        program = Program(builder.close([bind(primitive[0], x, **primitive[1])]))
    [block] = Compilation(program, 1, rank=1).executable.bind([])(DATA[2:])
    np.testing.assert_allclose(block, primitive[0].kernel(np, DATA, **primitive[1])[2:], 1e-12)


def test_each_primitive_on_tensors_is_lowered_unless_it_is_listed_here():
    lowered = {"matmul", *(p.name for p in (*lists.RULES, *routines.RULES))}
    lowered |= {name for name, primitive in REGISTRY.items() if tensors.rule_for(primitive)}
    assert SAMPLES.keys() - lowered == {
        "detach",
        *("solve", "det", "slogdet", "cholesky", "eigh", "svd", "qr"),
        *("solve_triangular", "swap_rows", "lu", "eig"),
        *("fft", "rfft", "irfft"),
    }
