"""The stages from a staged Program to something to call. Every caller goes through this list."""

from __future__ import annotations

import contextlib
import functools
import gc
import warnings
from collections.abc import Callable, Iterator, Sequence

from dy2st_core.codegen import cpu, cuda
from dy2st_core.ir import Block, Layout, Program, Shape, Type, Variable, extents, verify
from dy2st_core.ops.extents import WrongGuess
from dy2st_core.passes import batch_products, decompose, name_sizes, optimize
from dy2st_core.runtime import mpi, settings
from dy2st_core.runtime.checker import Checker, without_schedule_check
from dy2st_core.runtime.cpu.compiler import BuildError, find_compiler
from dy2st_core.runtime.cpu.executable import CpuExecutable
from dy2st_core.runtime.cpu.plans import StoredPlan
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.runtime.cuda.executable import GpuExecutable
from dy2st_core.runtime.executable import Executable
from dy2st_core.runtime.guessing import GuessingExecutable
from dy2st_core.sharding import complete, is_sharded, keep_plain_scalars, partition
from dy2st_core.sharding.completion import Gather, warn_of

_Step = Callable[["Compilation", Program], Program]


def _if_sharded(step: _Step) -> _Step:
    return lambda job, program: step(job, program) if job.is_sharded else program


def _runnable(job: Compilation, program: Program) -> Program:
    program = without_schedule_check(program) if job.is_sharded else program
    return program if job.device == CPU else decompose(program, cuda.CudaLowering.routines)


# What makes each stage from the one before it. The first is made from "staged".
STAGES: dict[str, _Step] = {
    # Branches on one predicate merge first, so that their collectives can share buckets.
    "simplified": _if_sharded(lambda job, program: optimize(keep_plain_scalars(program))),
    "completed": _if_sharded(lambda job, program: complete(program, job.report)),
    "partitioned": _if_sharded(lambda job, program: partition(program, job.rank)),
    # What the interpreter runs, if it is asked for.
    "runnable": _runnable,
    "optimized": lambda job, program: optimize(program),
    "sized": lambda job, program: batch_products(
        name_sizes(program, job.likely, guess=job.guesses, keep_order=job.keeps_order)
    ),
}
_BEFORE = dict(zip(STAGES, ("staged", *STAGES), strict=False))

_reported: set[str] = set()


@contextlib.contextmanager
def collector_paused() -> Iterator[None]:
    """Compiling makes many objects that all stay alive. Searching them would double its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Compilation:
    """One Program on its way through the stages, each of which is made when it is first needed.

    The first `arguments` params are given on each call, and the others are resident.
    Where they have run-time sizes, the code is tuned for the shapes that are `likely`.
    """

    verifies = False  # each stage as it is made; the tests turn this on

    def __init__(
        self,
        program: Program,
        arguments: int = 0,
        device: int = CPU,
        *,
        rank: int | None = None,
        stage: str = "staged",
        likely: Sequence[Shape] = (),
        guesses: bool = True,
        keeps_order: bool = False,
    ) -> None:
        self.program, self.arguments, self.device = program, arguments, device
        self.rank: int = mpi.rank() if rank is None else rank
        # Rounded, so that other data mostly gives the same code, and finds it in the cache.
        self.likely: list[Shape] = [tuple(n and extents.rounded(n) for n in s) for s in likely]
        self.guesses: bool = guesses
        self.keeps_order: bool = keeps_order  # of errors, where no interpreter can find the first
        self.wrong_guesses: list[str] = []  # where a run found one, and so caused another build
        self.on_wrong_guess: Callable[[WrongGuess], None] = lambda _: None
        self.is_sharded = is_sharded(program)
        self._first_stage, self._made = stage, {stage: program}
        self._gathers: list[Gather] = []
        if self.verifies:
            verify(program)

    def __getitem__(self, stage: str) -> Program:
        if stage not in self._made:
            with collector_paused():
                earlier = self[_BEFORE[stage]]
                made = self._made[stage] = STAGES[stage](self, earlier)
                if self.verifies and made is not earlier:
                    verify(made)
            if stage == "completed":
                del self._made["simplified"]  # It is as large as the others, and never looked at.
        return self._made[stage]

    def report(self, gather: Gather) -> None:
        self._gathers.append(gather)
        warn_of(gather)

    @functools.cached_property
    def results(self) -> list[tuple[Type, Layout | None]]:
        """The type and layout of each result that is not an update."""
        numbered = enumerate(self["completed"].block.results)
        return [(v.type, v.layout) for i, v in numbered if i not in self.program.updates]

    @functools.cached_property
    def checker(self) -> Checker:
        """What compares the ranks' inputs before each call of a sharded Program."""
        return Checker(self["completed"], self["partitioned"], self._made.get("staged"))

    @functools.cached_property
    def c(self) -> cpu.Generated:
        return cpu.generate(self["sized"], self.arguments, settings.thread_count())

    @functools.cached_property
    def cuda(self) -> cuda.GeneratedCuda:
        if self.device == CPU:  # A report asks what a GPU would run.
            return self.for_gpu().cuda
        return cuda.generate(self["sized"], self.arguments, settings.cuda_graphs())

    @functools.cached_property
    def executable(self) -> Executable:
        with mpi.busy(), collector_paused():
            made = self._for_cpu() if self.device == CPU else self._for_gpu()
        if not (self.guesses and made.has_symbols):
            return made
        again, noted, tell = self._again(guesses=False), self.wrong_guesses, self.on_wrong_guess

        def build(guess: WrongGuess) -> Executable:
            noted.append(str(getattr(guess, "_dy2st_location", "an unknown line")))
            tell(guess)
            return again.executable

        return GuessingExecutable(made, build)

    def for_gpu(self) -> Compilation:
        """The same Program on its way to a GPU, which need not be there."""
        if self.device != CPU:
            return self
        other = self._again(guesses=self.guesses)
        other.device, other._made["partitioned"] = 0, self["partitioned"]
        if other["runnable"] is self["runnable"]:
            other._made = self._made
        return other

    def _again(self, *, guesses: bool) -> Compilation:
        """Not `self`: in a cycle, the arena would outlive its Executable."""
        return Compilation(
            self.program,
            self.arguments,
            self.device,
            rank=self.rank,
            stage=self._first_stage,
            likely=self.likely,
            guesses=guesses,
        )

    def _for_cpu(self) -> Executable:
        # A bad value is an error whether or not anything is built.
        settings.thread_count(), settings.profiling(), settings.cache_limit()
        if settings.backend() == "interpreter":
            return Executable(self["runnable"], self.arguments)
        try:
            return self._native() or Executable(self["optimized"], self.arguments)
        except BuildError as error:
            if cpu.needs_code(self["sized"]):
                _warn_once(str(error))
            return Executable(self["optimized"], self.arguments)

    def _native(self) -> Executable | None:
        """Generated C, if that would gain anything. A stored plan spares every stage."""
        job = self.arguments, self.rank, mpi.world_size(), settings.thread_count()
        stored = StoredPlan(self.program, *job, self.likely, self.guesses)
        if (plan := stored.load()) is not None:
            return self._restored(*plan)
        if not cpu.needs_code(self["sized"]):
            return None
        find_compiler()  # before the work that it would waste
        generated = self.c
        made = CpuExecutable(self["sized"], self.arguments, generated.tables, lambda: generated)
        stored.store(
            (generated.tables, self.results, self.is_sharded and self.checker, self._gathers)
        )
        return made

    def _restored(
        self,
        tables: cpu.Tables,
        results: list[tuple[Type, Layout | None]],
        checker: Checker,
        gathers: list[Gather],
    ) -> Executable:
        self.results, self.checker = results, checker
        for gather in gathers:
            self.report(gather)
        params = Program(Block(Variable(view.type) for view in tables.params), self.program.updates)
        again = self._again(guesses=self.guesses)
        return CpuExecutable(params, self.arguments, tables, lambda: again.c)

    def _for_gpu(self) -> Executable:
        if settings.backend() == "interpreter" or not self["runnable"].has_static_updates:
            return GpuExecutable(self["runnable"], self.arguments, self.device)
        return GpuExecutable(self["sized"], self.arguments, self.device, self.cuda)


def _warn_once(reason: str) -> None:
    cause = reason.partition(":")[0]
    if cause not in _reported:
        _reported.add(cause)
        warnings.warn(
            f"dy2st runs compiled functions on its interpreter, which is slower, because {reason}\n"
            "Install gcc or clang, or name a C compiler in CC. "
            "DY2ST_BACKEND=interpreter turns this warning off.",
            RuntimeWarning,
            stacklevel=5,
        )
