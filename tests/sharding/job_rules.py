"""Run on 3 ranks: every primitive, on operands in many layouts, against its own kernel."""

import math
import random
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent))

from primitive_samples import SAMPLES

from dy2st.tensor.engine import eager, sharded  # noqa: F401 - importing `eager` installs the evaluator
from dy2st_core.ir import REGISTRY, Array, Layout, bind_all
from dy2st_core.ir.mesh import Partial, ProcessMesh, Replicate, Shard
from dy2st_core.runtime import mpi

MESH = ProcessMesh([2, 0, 1])
COMBINATIONS = 9


def placements(array):
    pending = [Partial()] if array.dtype.kind == "f" else []
    return [Replicate(), *map(Shard, range(array.ndim)), *pending]


def laid_out(array, placement):
    layout = Layout(MESH, (placement,))
    if not placement.is_partial():
        return sharded.from_global(array, layout)
    term = array * [2.0, -1.5, 0.5][mpi.rank()]  # so that no rank holds the value or zeros
    return Array(np.asarray(term), Array(array).type, layout)


def combinations(chooser, options):
    counts = [*map(len, options)]
    for number in chooser.sample(range(math.prod(counts)), min(COMBINATIONS, math.prod(counts))):
        yield [each[i] for each, i in zip(options, np.unravel_index(number, counts), strict=True)]


def main():
    chooser, split = random.Random(0), set()
    for name, samples in SAMPLES.items():
        primitive = REGISTRY[name]
        for sample in samples:
            if not sample.arrays:
                continue
            with np.errstate(all="ignore"):
                expected = primitive.kernel(np, *sample.arrays, **sample.attrs)
            for combination in combinations(chooser, [*map(placements, sample.arrays)]):
                operands = list(map(laid_out, sample.arrays, combination))
                results = bind_all(primitive, *operands, **sample.attrs)
                wanted = expected if primitive.multiple else [expected]
                for result, want in zip(results, wanted, strict=True):
                    got, where = sharded.global_array(result), f"{name} {sample} {combination}"
                    assert got.shape == np.shape(want) == result.shape, where
                    np.testing.assert_allclose(got, want, 1e-9, 1e-12, err_msg=where)
                    if result.layout and not result.layout.is_replicated:
                        split.add(name)
    ruled = {name for name, samples in SAMPLES.items() if REGISTRY[name].sharding}
    assert ruled - split <= {"iota"}, f"never ran on blocks: {ruled - split}"
    if mpi.rank() == 0:
        print(f"checked {len(split)} rules")


main()
