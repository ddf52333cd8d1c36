"""Exports a call of every public op, and compares the C program with eager mode.

    python tests/to_c/every_op.py [--fixed] [--all] [--flags CFLAGS] [GROUP...]

Sizes are open unless `--fixed`. The C is built with warnings as errors, under the sanitizers.
"""

import argparse
import itertools
import re
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "conformance"))

from built import STRICT, Built, leaves
from comparison import OF_ONE_CALL
from numpy import allclose
from test_open_sizes import NAMES, SAMPLES, grouped, one_for_each_op, shaped

import dy2st
from dy2st.jit.saved.entries import entry_of
from dy2st_core.ir import ListType

# These have no C. Which sign their vectors have is LAPACK's own affair.
REFUSED = re.compile(r"no `(eig|eigh|svd)` of")


class Group:
    def __init__(self, names, is_open):
        self.names, self.functions = names, [SAMPLES[name].make() for name in names]
        self.arrays = [x for name in names for x in SAMPLES[name].arrays if x is not None]
        shapes = (shaped(name, lambda dim, n: None if is_open else n) for name in names)
        shapes = [shape for shape in itertools.chain(*shapes) if shape is not None]
        pairs = zip(shapes, self.arrays, strict=True)
        self.specs = [dy2st.static.InputSpec(shape, x.dtype.name) for shape, x in pairs]

    def run(self, *inputs):
        results, at = [], 0
        for name, function in zip(self.names, self.functions, strict=True):
            given = []
            for array in SAMPLES[name].arrays:
                given.append(None if array is None else inputs[at])
                at += array is not None
            results.append(function(*given))
        return results

    def export(self, folder):
        dy2st.standalone.export(lambda *inputs: self.run(*inputs), folder, self.specs, threads=[2])


def is_exportable(name, is_open, folder):
    group = Group([name], is_open)
    results = entry_of(lambda *inputs: group.run(*inputs), group.specs).results
    if any(isinstance(port.type, ListType) for port in results):
        return False  # It is one output, and several leaves.
    try:
        if re.search("eig|svd|pinv|lstsq|norm|rank|cond|pca", name):
            group.export(folder)
    except dy2st.StagingError as error:
        if not REFUSED.search(str(error)):
            raise
        return False
    return True


def differences(names, options):
    with tempfile.TemporaryDirectory() as folder:
        is_open = not options.fixed
        group = Group([name for name in names if is_exportable(name, is_open, folder)], is_open)
        group.export(folder)
        found = iter(
            Built(folder, f"CFLAGS={options.flags}", "run")(*group.arrays, options=["--seed=0"])
        )
    dy2st.seed(0)
    inputs = [dy2st.to_tensor(x, stop_gradient=x.dtype.kind not in "fc") for x in group.arrays]
    for name, result in zip(group.names, group.run(*inputs), strict=True):
        for expected in leaves(result):
            x = next(found)
            is_alike = (x.shape, x.dtype) == (expected.shape, expected.dtype)
            if not (is_alike and allclose(x, expected, *OF_ONE_CALL, equal_nan=True)):
                yield f"{name}: {x!r}, but eagerly {expected!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="*", type=int)
    parser.add_argument("--fixed", action="store_true")
    parser.add_argument("--all", action="store_true", help="every sample, not one for each op")
    parser.add_argument("--flags", default=STRICT)
    options = parser.parse_args()
    groups, failures = grouped(NAMES if options.all else one_for_each_op()), 0
    for index in options.groups or range(len(groups)):
        try:
            found = [*differences(groups[index], options)]
        except (AssertionError, dy2st.StagingError) as error:
            found = [str(error)]
        print(f"group {index} of {len(groups)}:", *found or ["ok"], sep="\n  ", flush=True)
        failures += len(found)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
