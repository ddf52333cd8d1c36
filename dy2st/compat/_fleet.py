"""Paddle's ways to start and divide a job, for a job of one rank.

dy2st divides work by sharding, so what would divide it here raises on several ranks.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from dy2st.compat._switches import Settings
from dy2st.distributed._communication import Group, _meet, get_rank, get_world_size, new_group
from dy2st.tensor import Tensor, get_device, get_rng_state, seed, set_rng_state
from dy2st_core.runtime import mpi
from dy2st_core.runtime.mpi import launcher

_Thing = TypeVar("_Thing")

logger = logging.getLogger("fleet")


def require_one_rank(what: str) -> None:
    if get_world_size() > 1:
        raise NotImplementedError(
            f"{what} cannot divide work between ranks. Run one process, or shard the batch and "
            "the model with distributed.shard_dataloader and distributed.shard_tensor."
        )


def on_one_rank(thing: _Thing, *args: Any, **kwargs: Any) -> _Thing:
    """Stands for what splits, joins or sums `thing` over the ranks."""
    require_one_rank("Fleet")
    return thing


distributed_model = distributed_optimizer = distributed_scaler = on_one_rank


class OneRankOp:
    apply = staticmethod(on_one_rank)


class ParallelEnv:
    """This process's place in the job."""

    def __init__(self) -> None:
        self.rank = self.local_rank = get_rank()
        self.world_size = self.nranks = get_world_size()
        self.device_type, _, index = str(get_device()).partition(":")
        self.device_id = self.dev_id = int(index or launcher.local_rank())
        # Zoos pick one rank on each host by these.
        self.trainer_endpoints = [f"rank{rank}:0" for rank in range(self.nranks)]
        self.current_endpoint = self.trainer_endpoints[self.rank]


def is_initialized() -> bool:
    return get_world_size() > 1


def is_first_worker() -> bool:
    return get_rank() == 0


def get_group(id: int = 0) -> Group:
    if id != 0:
        raise NotImplementedError("Groups have no ids. Keep what new_group returns.")
    return new_group()


def spawn(func: Callable[..., Any], args: Sequence[Any] = (), nprocs: int = -1) -> None:
    if nprocs not in (-1, get_world_size()):
        raise NotImplementedError(f"spawn starts no processes. Use `mpirun -n {nprocs}`.")
    func(*args)


def _gathered(thing: Any, group: Group | None, what: str) -> list[Any]:
    if len(_meet(group, what)) < 2:
        return [thing]
    if (job := mpi.current()) is None or get_world_size(group) != get_world_size():
        raise NotImplementedError(f"{what} works only between all the ranks of a running job.")
    return job.world.allgather(thing)


def all_gather_object(object_list: list[Any], obj: Any, group: Group | None = None) -> None:
    object_list.extend(_gathered(obj, group, "all_gather_object"))


def broadcast_object_list(object_list: list[Any], src: int, group: Group | None = None) -> None:
    if src not in (group or new_group()).ranks:
        raise ValueError(f"Rank {src} is not in the group, so it cannot send.")
    sent = _gathered(object_list if get_rank() == src else None, group, f"broadcast from {src}")
    if get_rank() != src and len(sent) > 1:
        object_list[:] = sent[src]


class DistributedStrategy(Settings):
    def __init__(self) -> None:
        self.hybrid_configs = dict.fromkeys(("dp_degree", "mp_degree", "pp_degree"), 1)


def init(
    role_maker: None = None,
    is_collective: bool = False,
    strategy: DistributedStrategy | None = None,
    log_level: int | str = "INFO",
) -> None:
    require_one_rank("fleet.init")
    if role_maker is not None:
        raise NotImplementedError("dy2st has no parameter servers.")
    for name, value in vars(strategy or DistributedStrategy()).items():
        if name in ("amp", "dgc", "gradient_merge", "lamb", "lars", "localsgd") and value:
            raise NotImplementedError(f"fleet.init: the strategy {name} is not supported.")
        for key, degree in value.items() if name == "hybrid_configs" else ():
            if key.endswith("_degree") and degree > 1:
                raise ValueError(f"{key} is {degree}, but the job has one rank.")


class HybridCommunicateGroup:
    """Answers `get_model_parallel_rank` and its like, for each way to divide a job."""

    def __getattr__(self, name: str) -> Callable[[], Any]:
        answers = {"_rank": 0, "_stage_id": 0, "_world_size": 1, "_group": new_group()}
        for ending, answer in answers.items():
            if name.startswith("get_") and name.endswith(ending):
                return lambda: answer
        raise AttributeError(f"dy2st's HybridCommunicateGroup has no {name!r}.")


def get_hybrid_communicate_group() -> HybridCommunicateGroup:
    return on_one_rank(HybridCommunicateGroup())


class RNGStatesTracker:
    """Random generators by name."""

    def __init__(self) -> None:
        self.states_: dict[str, list[Tensor]] = {}

    def reset(self) -> None:
        self.states_ = {}

    def add(self, name: str, seed_: int) -> None:
        if name in self.states_:
            raise ValueError(f"There is a random state named {name!r} already.")
        self.states_[name] = get_rng_state()
        with self.rng_state(name):
            seed(seed_)

    @contextlib.contextmanager
    def rng_state(self, name: str = "model_parallel_rng") -> Iterator[None]:
        if name not in self.states_:
            raise ValueError(f"There is no random state named {name!r}.")
        outer = get_rng_state()
        set_rng_state(self.states_[name])
        try:
            yield
        finally:
            self.states_[name][0].set_value(get_rng_state()[0])
            set_rng_state(outer)


_tracker = RNGStatesTracker()


def get_rng_state_tracker() -> RNGStatesTracker:
    return _tracker
