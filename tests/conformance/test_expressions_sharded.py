"""A layout changes no function's values or gradients. This file is also the ranks' script."""

import pytest
from calls.expressions import EXPRESSIONS, function_of, operands_of
from comparison import difference
from harness import observe

import dy2st


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [pytest.param(2, marks=pytest.mark.wide), 3])
def test_sharded_operands_give_what_plain_ones_do(ranks, launch):
    launch(ranks, __file__)


def compare(expression, axis):
    dist = dy2st.distributed
    mesh = dist.ProcessMesh(list(range(dist.get_world_size())))
    function, plain = function_of(expression), tuple(operands_of(expression).values())
    sharded = tuple(
        dist.shard_tensor(
            x,
            mesh,
            [dist.Shard(axis % x.ndim) if x.ndim else dist.Replicate()],
            stop_gradient=x.dtype.kind != "f",
        )
        for x in plain
    )
    expected, found = (observe(function, None, operands) for operands in (plain, sharded))
    problem = difference(found, expected, expression, tolerance=(1e-5, 1e-7))
    assert not problem, problem


if __name__ == "__main__":
    for text in EXPRESSIONS:
        compare(text, 0)
        compare(text, -1)
