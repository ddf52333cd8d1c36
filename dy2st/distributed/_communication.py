"""Ranks, and explicit collectives on plain tensors, for what scripts do around a model."""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import dataclass

from dy2st.distributed._tensors import checked_tensor
from dy2st.nn._holders import names_of
from dy2st.tensor import Tensor
from dy2st_core.ir import StagingError, Value, bind, bind_all, grad_mode
from dy2st_core.ir.mesh import ProcessMesh, ReduceType
from dy2st_core.ops import collectives
from dy2st_core.ops.shapes import reshape_to, sizes_of, window
from dy2st_core.runtime import mpi


class ReduceOp(enum.IntEnum):
    """How `all_reduce` combines the ranks' tensors."""

    SUM = 0
    MAX = 1
    MIN = 2
    PROD = 3
    AVG = 4


@dataclass(frozen=True)
class Group:
    """Some of the job's ranks, as made by `new_group`."""

    ranks: list[int]

    @property
    def nranks(self) -> int:
        """The number of ranks."""
        return len(self.ranks)

    @property
    def rank(self) -> int:
        """This process's position in the group, or -1."""
        return self.ranks.index(mpi.rank()) if mpi.rank() in self.ranks else -1

    world_size = nranks


class Task:
    """What a collective returns. It has always finished, whatever `sync_op` was."""

    def wait(self) -> None:
        """Return at once."""

    def is_completed(self) -> bool:
        """True."""
        return True


def new_group(ranks: Sequence[int] | None = None) -> Group:
    """A group for the collectives; by default, of all ranks. Others' calls on it do nothing."""
    mesh = ProcessMesh(sorted(range(mpi.world_size()) if ranks is None else ranks))
    mpi.require_ranks(mesh)
    return Group(mesh.process_ids)


def get_rank(group: Group | None = None) -> int:
    """This process's rank; 0 without a launcher."""
    return mpi.rank() if group is None else group.rank


def get_world_size(group: Group | None = None) -> int:
    """The number of ranks; 1 without a launcher."""
    return mpi.world_size() if group is None else group.nranks


def init_parallel_env() -> Group:
    """Return the group of all ranks. It is never required: importing dy2st joins the job."""
    return new_group()


def _meet(group: Group | None, what: str, tensor: Tensor | None = None) -> tuple[int, ...]:
    """Check that the group's ranks all make this call. Returns them, or none for an outsider."""
    if group is not None and not isinstance(group, Group):
        raise TypeError(f"`group` must come from new_group, not {group!r}.")
    ranks = tuple(range(mpi.world_size()) if group is None else group.ranks)
    if mpi.rank() not in ranks:
        return ()
    if len(ranks) > 1:
        if tensor is not None and (names := names_of(tensor)):
            _check_same_parameter(names, ranks, what)
        digest = collectives.digest_of(what)
        bind_all(collectives.check_schedule, ranks=ranks, digest=digest, what=what)
    return ranks


def _check_same_parameter(names: tuple[str, str], ranks: tuple[int, ...], what: str) -> None:
    """Ranks' plain tensors are meant to differ, but a parameter or its gradient has names."""
    unlike = mpi.differences(ranks, what, list(map(collectives.digest_of, names)))
    # Either may differ by chance, as when one rank has built a second model.
    if unlike == [True, True]:
        raise ValueError(
            f"The ranks differ in the parameter whose data they give to {what}: here it is "
            f"`{names[1]}`. Go through them in one order on all ranks, which a set does not have."
        )


def _plain(tensor: Tensor, function: str) -> Value:
    if checked_tensor(tensor, function).is_dist():
        raise ValueError(f"{function} takes a plain tensor. Move a distributed one with reshard.")
    if not tensor._type.is_static:
        raise StagingError(f"{function} needs a tensor whose shape is known while staging.")
    return tensor._read()


def barrier(group: Group | None = None) -> None:
    """Wait until every rank has come here."""
    _meet(group, "barrier")


def all_reduce(
    tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Replace `tensor`, in place, by its reduction over the ranks. No gradient is recorded."""
    value, op = _plain(tensor, "all_reduce"), ReduceOp(op)
    ranks = _meet(group, f"all_reduce ({op.name}) of {value.type}", tensor)
    if len(ranks) > 1:
        with grad_mode(False):
            tensor._assign(bind(collectives.all_reduce, value, ranks=ranks, reduce=ReduceType(op)))
    return Task()


def broadcast(tensor: Tensor, src: int, group: Group | None = None, sync_op: bool = True) -> Task:
    """Replace `tensor`, in place, by that of the job's rank `src`. No gradient is recorded."""
    value = _plain(tensor, "broadcast")
    if src not in (range(mpi.world_size()) if group is None else group.ranks):
        raise ValueError(f"broadcast cannot send from rank {src}, which is not in the group.")
    ranks = _meet(group, f"broadcast of {value.type} from rank {src}", tensor)
    if len(ranks) > 1:
        route = {"ranks": ranks, "root": src, "shape": value.shape}
        with grad_mode(False):
            tensor._assign(bind(collectives.broadcast, value, **route))
    return Task()


def all_gather(
    tensor_list: list[Tensor], tensor: Tensor, group: Group | None = None, sync_op: bool = True
) -> Task:
    """Fill `tensor_list` with each rank's `tensor`, in the order of the ranks."""
    value = _plain(tensor, "all_gather")
    if not isinstance(tensor_list, list):
        raise TypeError(f"all_gather fills a list, not a {type(tensor_list).__name__}.")
    ranks = _meet(group, f"all_gather of {value.type}", tensor)
    sizes = sizes_of(value)
    with grad_mode(False):
        rows = reshape_to(value, [1, *sizes])
        if len(ranks) > 1:
            rows = bind(collectives.all_gather, rows, ranks=ranks, axis=0, sizes=(1,) * len(ranks))
        blocks = [reshape_to(window(rows, 0, index, 1), sizes) for index in range(len(ranks))]
    if blocks:
        tensor_list[:] = map(Tensor._wrap, blocks)
    return Task()
