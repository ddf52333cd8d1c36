"""Turns the nests of a Program into launches."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from dy2st_core.codegen.cuda.batches import join_batches
from dy2st_core.codegen.cuda.chains import join_chains
from dy2st_core.codegen.cuda.launches import folds_of, launches_of
from dy2st_core.codegen.cuda.scatters import Scatters
from dy2st_core.codegen.loops.nests import Buffer, Nest, Step
from dy2st_core.codegen.loops.steps import walk


def plan_launches(steps: Sequence[Step]) -> list[Step]:
    return _block(steps, Counter(buffer for step in walk(steps) for buffer in step.reads))


def _block(steps: Sequence[Step], readers: Counter[Buffer]) -> list[Step]:
    for step in steps:
        for body in step.bodies:
            body[:] = _block(body, readers)
    planned, scatters = list[Step](), Scatters()
    for step in join_chains([s for s in steps if s.writes or not isinstance(s, Nest)], readers):
        if not isinstance(step, Nest):
            planned.append(step)
        elif any(store.indirect for store in folds_of(step)):
            planned += scatters.plan(step)
        else:
            planned += launches_of(step)
        scatters.forget(step.writes)
    return join_batches(planned)
