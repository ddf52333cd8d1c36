"""The report that `explain` gives."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from dy2st import convert
from dy2st.tools.explain import STAGES, sources
from dy2st.tools.explain.call import Lowered, StagedCall
from dy2st_core.analysis import costs
from dy2st_core.analysis.gpu import GpuPlan, plan_for_gpu
from dy2st_core.analysis.memory import plan_memory
from dy2st_core.codegen.cpu import needs_code
from dy2st_core.runtime import mpi, settings
from dy2st_core.runtime.cuda.devices import CPU
from dy2st_core.sharding.propagation import meshes_of
from dy2st_core.sharding.resharding import local_type


class Report:
    """What one call would do on this rank. A loop body counts once, and both arms count.

    It has `collectives`, `python_ops`, `parameter_bytes`, `peak_bytes`, `flops` and `kernels`.
    If `backward()` can be called on the call's results, `backward` is the report on that.
    """

    def __init__(
        self, name: str, call: StagedCall, lowered: Lowered, backward: Report | None = None
    ) -> None:
        compiled, sizes, self._lowered = lowered.compiled, lowered.sizes, lowered
        self.name, self.backward, self._sizes = name, backward, sizes
        self.rank, self.ranks = mpi.rank(), mpi.world_size()
        self._functions, self._on_gpu = call.functions, False
        self._location = call.location
        self._compiled, self._generated = compiled, compiled.c
        sized = compiled["sized"]
        self._memory = plan_memory(self._generated, sizes)
        self._meshes = meshes_of(compiled.program)
        driver = self._generated.driver

        self.collectives = costs.find_collectives(sized, sizes, self.rank, call.location)
        self.python_ops = costs.find_python_ops(driver.steps, call.location)
        blocks = (local_type(value.type, value.layout, self.rank) for value in call.parameters)
        self.parameter_bytes = sum(sizes.exact_bytes(type) or 0 for type in blocks)
        self.peak_bytes = self._memory.peak
        self.flops = costs.count_flops(sized, sizes)
        self.kernels = len(driver.kernels) if needs_code(sized) else 0
        if compiled.device != CPU:
            self._count_for_gpu()

    @functools.cached_property
    def gpu(self) -> GpuPlan:
        """The call's `launches`, `products`, `copies`, `waits`, `graphs` and `memory` on a GPU."""
        lowered = self._for_gpu
        numbers, with_graphs = list(lowered.ints), settings.cuda_graphs()
        return plan_for_gpu(lowered.compiled.cuda, lowered.sizes, numbers, with_graphs)

    @functools.cached_property
    def _for_gpu(self) -> Lowered:
        return self._lowered._replace(compiled=self._compiled.for_gpu())

    def _count_for_gpu(self) -> None:
        self._on_gpu, self._memory = True, self.gpu.memory
        self.peak_bytes, self.kernels = self._memory.peak, self.gpu.launches + self.gpu.products
        self.python_ops = costs.find_python_ops(self._for_gpu.compiled.cuda.steps, self._location)
        if self.backward is not None:
            self.backward._count_for_gpu()

    def _gpu_figures(self) -> dict[str, int]:
        figures = self.gpu._asdict()
        return {"peak_bytes": figures.pop("memory").peak, **figures}

    def stage(self, name: str) -> str:
        """The text of source, staged, completed, partitioned, optimized, sized, c or cuda."""
        if name not in STAGES:
            raise ValueError(f"There is no stage {name!r}; the stages are {', '.join(STAGES)}.")
        if name == "source":
            return sources.converted_text(self._listings)
        if name == "c":
            return sources.with_headers(self._generated.driver.units(1)[0], set())
        if name == "cuda":
            return self._compiled.cuda.source
        return str(self._compiled[name])

    def to_dict(self) -> dict[str, Any]:
        """The figures, as `dy2st explain --json` gives them."""
        return {
            "name": self.name,
            "rank": self.rank,
            "ranks": self.ranks,
            "parameter_bytes": self.parameter_bytes,
            "peak_bytes": self.peak_bytes,
            "flops": self.flops,
            "kernels": self.kernels,
            **({"gpu": self._gpu_figures()} if self._on_gpu else {}),
            "collectives": [dict(vars(collective)) for collective in self.collectives],
            "python_ops": [dataclasses.asdict(op) for op in self.python_ops],
            "backward": self.backward and self.backward.to_dict(),
        }

    @functools.cached_property
    def _listings(self) -> list[convert.Listing]:
        return sources.listings_of(self._functions)
