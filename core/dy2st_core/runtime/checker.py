"""Checks, before each sharded op or compiled call, that all ranks give it the same tensors."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Sequence

from dy2st_core.ir import Array, Deferred, Program, TensorType, Value, Variable
from dy2st_core.ops.collectives import check_schedule
from dy2st_core.runtime import mpi
from dy2st_core.runtime.cuda.devices import to_host
from dy2st_core.sharding.fingerprints import (
    MODULUS,
    ProgramPrints,
    lays_out_plain,
    of_contents,
    of_op,
)

ADVICE = (
    "What is replicated must be the same on all ranks, and so must a plain tensor or a Python "
    "number that meets a distributed tensor. Load the same weights and data everywhere, seed "
    "generators alike, and go through a set in sorted order. Give each rank's own data to "
    "dist.dtensor_from_local, or to shard_dataloader with is_dataset_splitted=True."
)

# A smaller tensor is read each time, since it may share its memory with NumPy.
_REMEMBERED_BYTES = 1 << 16
_NAMES_SHOWN = 4


def fingerprint_of(value: Value) -> int:
    """A number that ranks have in common if they mean the same tensor; 0 if nothing is known."""
    if isinstance(value, Deferred):
        return hash(tuple(map(of_op, value.program.block.ops))) % MODULUS
    if not isinstance(value, Array):
        return 0
    if value.fingerprint is not None:
        return value.fingerprint
    if not _is_whole(value):
        return 0
    found = of_contents(to_host(value.data))
    if value.layout is not None or value.data.nbytes > _REMEMBERED_BYTES:
        value.fingerprint = found
    return found


def forget_history(values: Sequence[Value]) -> None:
    """Let contents speak where they can, since ranks may come to equal values in different ways."""
    for value in values:
        if isinstance(value, Array) and _is_whole(value):
            value.fingerprint = None


def _is_whole(value: Array) -> bool:
    return isinstance(value.type, TensorType) and (not value.layout or value.layout.is_replicated)


def disagreement(problem: str, causes: Sequence[str]) -> RuntimeError:
    """The error that every rank raises."""
    more = f", and {len(causes) - _NAMES_SHOWN} more" if len(causes) > _NAMES_SHOWN else ""
    shown = ", ".join(causes[:_NAMES_SHOWN]) + more
    return RuntimeError(f"The ranks disagree about {problem}. They differ in {shown}. {ADVICE}")


def without_schedule_check(partitioned: Program) -> Program:
    """What to run after `Checker.admit`, whose meeting has compared the schedule already.

    A check with operands stays, since only the run computes them.
    """
    block = copy.copy(partitioned.block)
    block.ops = [op for op in block.ops if op.primitive is not check_schedule or op.inputs]
    return Program(block, partitioned.updates)


class Checker:
    """The check of one completed Program, of which this rank runs `partitioned`."""

    def __init__(
        self, completed: Program, partitioned: Program, staged: Program | None = None
    ) -> None:
        self._alone = mpi.world_size() == 1
        if self._alone:
            return
        ops = () if staged is None else staged.all_ops()
        requests = {op.location for op in ops if lays_out_plain(op)}
        self._prints = prints = ProgramPrints(completed, mpi.rank(), requests)
        self._ranks = sorted(prints.team.process_ids)
        self._names = {index: _name(completed.block.params[index]) for index in prints.compared}
        checks = (op for op in partitioned.block.ops if op.primitive is check_schedule)
        self._what: str | None = None
        self._digest: int | None = None  # None if a rank may make the call alone
        if (check := next(checks, None)) is not None and list(check.attrs["ranks"]) == self._ranks:
            # The ranks must also agree on whether they meet again, in a check with operands.
            self._digest, self._what = (
                check.attrs["digest"] + len(check.inputs),
                check.attrs["what"],
            )
        elif prints.makes_replicas:
            self._what = "a compiled call"

    def admit(self, inputs: Sequence[Array]) -> list[int]:
        """Raise on all ranks unless they agree on `inputs`. Returns the results' fingerprints."""
        if self._alone:
            return []
        term, *results = self._evaluate(inputs)
        if self._what is not None and not self._agree(term, self._what):
            forget_history([inputs[index] for index in self._names])
            term, *results = self._evaluate(inputs)
            if not self._agree(term, self._what):
                first = self._what.partition(" from ")[0]
                raise disagreement(f"what goes into {first}", self._causes(inputs))
        return results

    def mark(self, inputs: Sequence[Array], results: Sequence[Array], found: Sequence[int]) -> None:
        """After a run, give fingerprints to the results, and to the inputs that it has updated."""
        if self._alone:
            return
        for place, fingerprint in zip(self._prints.results, found, strict=True):
            results[place].fingerprint = fingerprint
        for param, stamp in self._prints.stamps:
            value = inputs[param]
            before = value.fingerprint or 0
            value.fingerprint = None if stamp is None else (before * 3 + stamp) % MODULUS

    def _evaluate(self, inputs: Sequence[Array]) -> list[int]:
        return self._prints.evaluate([fingerprint_of(inputs[i]) for i in self._prints.inputs])

    def _agree(self, term: int, what: str) -> bool:
        if self._digest is None:
            brought = mpi.invite(self._ranks, what, [term])
        else:
            brought = mpi.attend(self._ranks, self._digest, what, [term])
        return brought is None or sum(numbers[0] for numbers in brought.values()) % MODULUS == 0

    def _causes(self, inputs: Sequence[Array]) -> list[str]:
        own: dict[str, int] = defaultdict(int)
        for index, name in self._names.items():
            own[name] += fingerprint_of(inputs[index])
        everyone = mpi.confer(self._ranks, "a search for what differs", own).values()
        unlike = [name for name in own if len({x[name] for x in everyone if name in x}) > 1]
        return unlike or ["a Python number, or the order in which they use tensors"]


def _name(param: Variable) -> str:
    if param.label:
        return f"`{param.label}`"
    if param.layout is None:
        return f"a plain {param.type}"
    return f"what a distributed {param.type} was computed from"
