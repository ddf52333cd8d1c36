"""Run on any number of ranks, as `job_checkpoints.py ACTION FOLDER`."""

import itertools
import json
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st import nn

FOLDER = Path(sys.argv[2])
LINE = dist.ProcessMesh(list(range(dist.get_world_size())), ["x"])


def train(stage, steps, save=False):
    """Resume if there is a checkpoint, and print the losses from there up to `steps`."""
    dy2st.seed(1)
    model = nn.Sequential(nn.Linear(3, 5), nn.Dropout(0.3), nn.Linear(5, 2))
    model = dist.shard_layer(model, LINE)
    schedule = dy2st.optimizer.lr.StepDecay(0.1, 2, 0.5)
    optimizer = dy2st.optimizer.AdamW(schedule, parameters=model.parameters())
    stages = [None, dist.ShardingStage1, dist.ShardingStage2, dist.ShardingStage3]
    dist.shard_optimizer(optimizer, stages[stage] and stages[stage]("x"))

    def state(step):
        rng = dy2st.get_rng_state()
        return {"model": model.state_dict(), "adam": optimizer.state_dict(), "rng": rng, "at": step}

    start, losses = state(0), []
    if FOLDER.exists():
        dist.load_state_dict(start, FOLDER)
        optimizer.set_state_dict(start["adam"])
        dy2st.set_rng_state(start["rng"])
    for _ in range(start["at"], steps):
        loss = model(dist.shard_tensor(dy2st.randn([4, 3]), LINE, [dist.Shard(0)])).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        losses.append(float(loss))
    if save:
        dist.save_state_dict(state(steps), FOLDER)
    if dist.get_rank() == 0:
        print(json.dumps(losses))


def numbered(step):
    rows = dist.shard_tensor(np.full((64, 1024), step, "float32"), LINE, [dist.Shard(0)])
    return {"rows": rows, "step": step}


def save_until_killed(victim, seconds):
    for step in itertools.count():
        dist.save_state_dict(numbered(step), FOLDER)
        if step == 0 and dist.get_rank() == victim:
            signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
            signal.setitimer(signal.ITIMER_REAL, seconds)


def save_to_a_full_disk():
    dist.save_state_dict(numbered(1), FOLDER)
    if dist.get_rank() == 1:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
    try:
        dist.save_state_dict(numbered(2), FOLDER)
    except OSError as error:
        (FOLDER.parent / f"error-{dist.get_rank()}").write_text(str(error))


def load_what_one_rank_finds_damaged():
    dist.save_state_dict(numbered(1), FOLDER)
    if dist.get_rank() == 0:
        (shard,) = FOLDER.glob("*/rank-1.safetensors")
        shard.write_bytes(shard.read_bytes()[:-1] + b"\x01")
    dist.barrier()  # or rank 1 may read its shard before it is damaged
    state = numbered(7)
    try:
        dist.load_state_dict(state, FOLDER)
    except ValueError as error:
        assert float(state["rows"].mean()) == state["step"] == 7
        (FOLDER.parent / f"error-{dist.get_rank()}").write_text(str(error))


def keep_what_differs_by_rank():
    rank = dist.get_rank()
    own = {"offset": 100 + rank, "own": dy2st.full([2], rank), "seen": {rank: True}}
    common = [("same", dy2st.ones([2])), *numbered(5).items()][:: -1 if rank else 1]
    dist.save_state_dict({**own, **dict(common), f"rank {rank}": rank}, FOLDER)

    dist.load_state_dict(state := {"offset": 0, "own": dy2st.ones([2]), "seen": {}}, FOLDER)
    assert state.pop("own").tolist() == own.pop("own").tolist() and state == own
    replicated = dist.shard_tensor(dy2st.zeros([2]), LINE, [dist.Replicate()])
    with pytest.raises(ValueError, match="'own' differs among the 2 ranks"):
        dist.load_state_dict({"own": replicated}, FOLDER)


def gather_into_one_file():
    dy2st.save(numbered(3), FOLDER)
    assert dy2st.load(FOLDER)["rows"].numpy().tolist() == [[3] * 1024] * 64


globals()[sys.argv[1]](*map(json.loads, sys.argv[3:]))
