"""Runs a call of every public op, and random graphs, under ONNX Runtime against eager mode.

The ops are exported with fixed and with open sizes. The exit status is 1 if a result differs.
"""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path += [str(Path(__file__).parents[1] / folder) for folder in ("", "conformance")]

import numpy as np
from api_samples import SAMPLES
from onnx_helpers import exported
from test_onnx_primitives import check_random_function, check_random_program

import dy2st
from dy2st.static import InputSpec


def check_sample(name, is_open):
    function, given = SAMPLES[name].make(), SAMPLES[name].arrays
    if isinstance(function, dy2st.nn.Layer):
        function.eval()
    arrays = [x.astype("float32") if x.dtype == "float64" else x for x in given if x is not None]

    def call(*tensors):
        rest = iter(tensors)
        return function(*[x if x is None else next(rest) for x in given])

    specs = [InputSpec([None] * x.ndim if is_open else x.shape, x.dtype) for x in arrays]
    dy2st.seed(0)
    model = exported(call, *specs)
    # As in a saved Program, inputs have gradients.
    model.check(lambda *tensors: call(*map(tracked, tensors)), *arrays, tolerance=1e-4)


def tracked(x):
    x.stop_gradient = not x.is_floating_point()
    return x


def outcome(check, *arguments):
    try:
        check(*arguments)
    except dy2st.StagingError as error:
        print("refused:", *arguments, "-", str(error).splitlines()[0], flush=True)
        return "refused"
    except Exception as error:
        print("FAILED:", *arguments, "-", repr(error)[:600], flush=True)
        return "failed"
    return "agreed"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", default="", help="only the calls whose text has this in it")
    parser.add_argument("--seed", type=int, default=100, help="the first")
    parser.add_argument("--graphs", type=int, default=100, help="how many of each kind")
    options, counts = parser.parse_args(), Counter()
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    for name in (name for name in SAMPLES if options.ops in name):
        counts.update(outcome(check_sample, name, is_open) for is_open in (False, True))
    for seed in range(options.seed, options.seed + options.graphs):
        counts.update(outcome(c, seed) for c in (check_random_program, check_random_function))
    print(", ".join(f"{count} {kind}" for kind, count in counts.items()))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
