"""Sizes of sharded calls open by themselves, and on every rank alike."""

import numpy as np
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist

MESH = dist.ProcessMesh([0, 1], dim_names=["dp"])


def rows(count, length):
    whole = dy2st.arange(count * length).astype("float32").reshape([count, length])
    return dist.shard_tensor(whole, MESH, [dist.Shard(0)])


def check_squeeze_keeps_its_size_fixed_since_a_sharded_call_cannot_run_again():
    f = dy2st.to_static(lambda x: x.squeeze() * 2)
    for length in (3, 4, 1):
        np.testing.assert_array_equal(f(x := rows(2, length)).numpy(), x.numpy().squeeze() * 2)


def check_plain_calls_on_one_rank_open_nothing_for_sharded_ones():
    f = dy2st.to_static(lambda x: x.sum())
    for length in (2, 3) if dist.get_rank() == 0 else ():
        f(dy2st.ones([4, length]))
    assert float(f(rows(4, 5))) == 190
    assert "?" not in str(f.main_program)
    assert float(f(rows(4, 6))) == 276
    assert "?" in str(f.main_program)


test_on_two_ranks = on_ranks(2, globals(), env={"DY2ST_BACKEND": "interpreter"})
