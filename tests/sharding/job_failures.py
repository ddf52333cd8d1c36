"""Run on several ranks, as `job_failures.py NAME`: one way in which a job goes wrong."""

import contextlib
import os
import signal
import sys
import time

import numpy as np

import dy2st
import dy2st.distributed as dist
from dy2st_core.runtime import mpi

RANK = dist.get_rank()
LINE = dist.ProcessMesh(list(range(dist.get_world_size())), ["x"])


def rows(shape=(4, 2), dtype="float32", mesh=LINE):
    return dist.shard_tensor(np.ones(shape, dtype), mesh, [dist.Shard(0)])


def raises():
    if RANK == 1:
        raise KeyError("a bad batch")
    rows().numpy()


def exits_with_3():
    if RANK == 1:
        sys.exit(3)
    rows().numpy()


def exits_with_0():
    if RANK == 1:
        sys.exit(0)
    rows().numpy()


def exits_while_the_other_works():
    if RANK == 1:
        sys.exit(3)
    time.sleep(60)


def all_exit_with_3():
    sys.exit(3)


def catches_an_exit():
    if RANK == 1:
        with contextlib.suppress(SystemExit):
            sys.exit(3)
    else:
        time.sleep(6)


def joins_unlike_blocks():
    dist.dtensor_from_local(dy2st.ones([2 + RANK]), LINE, [dist.Shard(0)]).mean()


def is_killed():
    dist.barrier()
    if RANK == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    rows().numpy()


def one_rank_clears_a_gradient():
    layer = dist.shard_layer(dy2st.nn.Linear(2, 2), LINE)
    optimizer = dy2st.optimizer.SGD(parameters=layer.parameters())

    @dy2st.to_static
    def update():
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    for step in range(4):
        layer(rows()).sum().backward()
        if (step, RANK) == (3, 1):
            layer.bias.clear_gradient(set_to_zero=False)
        update()


def reads_alone_at_the_end():
    x = rows()
    if RANK == 0:
        x.numpy()


def reads_alone():
    x = rows()
    if RANK == 0:
        x.numpy()
    x.sum()


def saves_alone():
    x = rows()
    if RANK == 0:
        dy2st.save({"x": x}, sys.argv[2])
    dist.barrier()


def reads_alone_on_a_smaller_mesh():
    x = rows(mesh=dist.ProcessMesh([0, 1]))
    if RANK == 0:
        x.numpy()
    dist.barrier()


def wait_in_a_ring():
    dist.barrier(dist.new_group([RANK, (RANK + 1) % 3]))


def shapes_differ():
    dist.all_reduce(dy2st.ones([2 + RANK]))


def dtypes_differ():
    rows(dtype=["float32", "int32"][RANK]).numpy()


def programs_differ():
    def total(x):
        return (x.sum() if RANK else x.max()) * 2

    dy2st.to_static(total)(rows())


def fails_in_a_compiled_call():
    def look_up(table, index):
        return table[index].sum()

    index = dist.shard_tensor(np.array([0, 9]), LINE, [dist.Shard(0)])
    dy2st.to_static(look_up)(dy2st.ones([3, 2]), index)


def carries_on_after_a_failed_call():
    @dy2st.to_static
    def look_up(table, index):
        return table[index].sum()

    for positions in ([0, 1], [0, 9], [1, 2]):
        index = dist.shard_tensor(np.array(positions), LINE, [dist.Shard(0)])
        with contextlib.suppress(IndexError):
            look_up(dy2st.ones([3, 2]), index)


def names_a_missing_rank():
    rows(mesh=dist.ProcessMesh([0, 1, 2]))


def is_interrupted():
    dist.barrier()
    if RANK == 0:
        print("waiting", flush=True)
    else:
        time.sleep(60)
    dist.barrier()


def stalls():
    if RANK == 1:
        time.sleep(60)
    dist.barrier()


def is_busy():
    dist.barrier()
    if RANK == 1:
        with mpi.busy():
            time.sleep(2.5)
    dist.barrier()


def finishes_alone():
    rows().numpy()
    if RANK == 0:
        time.sleep(1.5)


def samples_alone_while_the_other_waits_unseen():
    from mpi4py import MPI

    if RANK == 0:
        weights = dist.shard_tensor([0.0, 1.0], LINE, [dist.Replicate()])
        assert {dy2st.multinomial(weights).item() for _ in range(200)} == {1}
    MPI.COMM_WORLD.Barrier()
    assert float(rows().sum()) == 8


def finalizes_by_hand():
    from mpi4py import MPI

    if RANK == 1:
        MPI.Finalize()
    else:
        rows().numpy()


globals()[sys.argv[1]]()
