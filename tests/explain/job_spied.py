"""Takes a sharded step that reduces, scatters and gathers, and prints what MPI was asked for."""

import json

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st_core.runtime import mpi
from dy2st_core.runtime.mpi import job as jobs
from dy2st_core.runtime.mpi.watch import Checks

asked = []


class Spy:
    """A communicator that notes the kind, the bytes put in, and the ranks of each request."""

    def __init__(self, communicator, ranks):
        self.communicator, self.ranks = communicator, sorted(ranks)

    def __getattr__(self, name):
        method = getattr(self.communicator, name)
        if not name.startswith("I"):
            return method

        def noting(*arguments):
            buffer = next(each[0] for each in arguments if isinstance(each, list))
            asked.append([name, buffer.nbytes, self.ranks])
            return method(*arguments)

        return noting


mesh = dist.ProcessMesh([[0, 1], [2, 3]], dim_names=["dp", "tp"])
R, S = dist.Replicate(), dist.Shard
with dy2st.LazyGuard():
    up, down = nn.Linear(128, 512), nn.Linear(512, 128)
up.weight = dist.shard_tensor(up.weight, mesh, [R, S(1)])
up.bias = dist.shard_tensor(up.bias, mesh, [R, S(0)])
down.weight = dist.shard_tensor(down.weight, mesh, [R, S(0)])
down.bias = dist.shard_tensor(down.bias, mesh, [R, R])
optimizer = dy2st.optimizer.Adam(parameters=[*up.parameters(), *down.parameters()])


@dy2st.to_static
def step(x):
    scattered = dist.reshard(dy2st.tanh(up(x)) @ down.weight, mesh, [S(0), S(1)])
    loss = ((scattered + down.bias) ** 2).mean()
    loss.backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)
    return loss


x = dist.shard_tensor(dy2st.ones([14, 128]), mesh, [S(0), R])
dist.barrier()
step(x)

communicator = jobs.Job.communicator
jobs.Job.communicator = lambda job, group, what: (
    communicator(job, group, what)
    if isinstance(group, Checks)  # control messages
    else Spy(communicator(job, group, what), group)
)
jobs.Job.window = lambda job, group: None  # as between hosts, so that every sum is a request
step(x)
if mpi.rank() == 0:
    print(json.dumps(asked))
