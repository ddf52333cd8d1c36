"""Cuts a plan into the stretches that need nothing of the host, each of which can be one graph.

The host is needed for a callback, and wherever sizes change: a graph holds its grids, its products'
sizes and its addresses. A branch or a loop with such a step stays with the host, and its bodies are
cut in turn. Making room and comparing sizes need no cut, as the host can do those beforehand.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from dy2st_core.codegen.cuda.gates import Gated
from dy2st_core.codegen.cuda.launches import DeviceStep
from dy2st_core.codegen.loops.nests import Step
from dy2st_core.codegen.loops.steps import Branch, Copy, Loop, Product, Require, Reserve, walk

_WORK = DeviceStep, Product, Copy
_FEWEST_STEPS = 2  # A graph of one step saves nothing.


@dataclass(eq=False)
class Segment:
    steps: list[Step]


def cut(steps: Sequence[Step]) -> list[Step | Segment]:
    parts: list[Step | Segment] = []
    for stays_on_device, group in itertools.groupby(steps, _stays_on_device):
        run = list(group)
        parts += [Segment(run)] if stays_on_device and _is_worth_it(run) else run
    return parts


def every_part(steps: Sequence[Step]) -> Iterator[Step | Segment]:
    """Those of `cut`, and those of the bodies that are left to the host."""
    for part in cut(steps):
        yield part
        for body in part.bodies if isinstance(part, Step) else ():
            yield from every_part(body)


def decides(step: Step) -> bool:
    """Whether its condition is needed outside the kernels: by the host, or by a graph's node."""
    return isinstance(step, (Branch, Loop)) and not isinstance(step, Gated)


def _stays_on_device(step: Step) -> bool:
    return all(isinstance(each, (*_WORK, Branch, Loop, Reserve, Require)) for each in walk([step]))


def _is_worth_it(steps: Sequence[Step]) -> bool:
    return sum(isinstance(step, _WORK) or decides(step) for step in walk(steps)) >= _FEWEST_STEPS
