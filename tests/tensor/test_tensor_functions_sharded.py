"""A layout changes no function's values or gradients. This file is also the ranks' script."""

import numpy as np
import pytest
from tensor_expressions import EXPRESSIONS, OPERANDS, observe, operands_of

import dy2st


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 3])
def test_sharded_operands_give_what_plain_ones_do(ranks, launch):
    launch(ranks, __file__)


def compare(expression, axis):
    dist = dy2st.distributed
    mesh = dist.ProcessMesh(list(range(dist.get_world_size())))
    plain = operands_of(dy2st, expression)
    sharded = {
        name: dist.shard_tensor(
            OPERANDS[name],
            mesh,
            [dist.Shard(axis % x.ndim) if x.ndim else dist.Replicate()],
            stop_gradient=x.stop_gradient,
        )
        for name, x in plain.items()
    }
    expected, found = (
        [*seen["out"], *seen.get("grads", {}).values()]
        for given in (plain, sharded)
        for seen in [observe(dy2st, eval(expression, {"p": dy2st, **given}), given)]
    )
    for a, b in zip(found, expected, strict=True):
        assert a[:2] == b[:2], expression
        np.testing.assert_allclose(a[2], b[2], rtol=1e-5, atol=1e-7, err_msg=expression)


if __name__ == "__main__":
    for text in EXPRESSIONS:
        compare(text, 0)
        compare(text, -1)
