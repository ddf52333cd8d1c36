"""What dy2st does for a workload besides running generated code."""

import gc
from collections.abc import Callable

import dy2st
from dy2st.jit.function import StaticFunction
from dy2st_core.runtime import timeline


def builds() -> int:
    """Those of every compiled function that is alive, by its history."""
    functions = (thing for thing in gc.get_objects() if type(thing) is StaticFunction)
    events = (entry.partition(":")[0] for function in functions for entry in function.history)
    return sum("build" in event for event in events)


def calls_into_numpy(run: Callable[[], object]) -> tuple[int, str]:
    """How many ops leave generated code during `run()`, and its profile by source line."""
    with dy2st.profiler.Profiler() as profiler:
        counts = timeline.recording.counts
        run()
    return sum(n for activity, n in counts.items() if activity.kind == "python"), profiler.summary()
