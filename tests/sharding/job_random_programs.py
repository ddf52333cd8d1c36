"""Run on 2 to 4 ranks, with a count and a seed: random programs against one process.

Rank 0 lets Hypothesis draw each case and hands it to the others. A case is a function with
branches, loops and reshards, and a layout for each input. It runs on plain tensors, on distributed
ones eagerly, and on distributed ones compiled; values and gradients must agree.
"""

import importlib.util
import itertools
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from mpi4py import MPI

import dy2st
import dy2st.distributed as dist
from dy2st_core.runtime import mpi

MESHES = {
    2: [[0, 1], [1, 0], [[0], [1]], [[1, 0]], [0], [1]],
    3: [[0, 1, 2], [2, 0, 1], [[1], [2], [0]], [0, 1], [2, 1], [2]],
    4: [
        [0, 1, 2, 3],
        [[0, 1], [2, 3]],
        [[3, 0], [2, 1]],
        [[[1, 0]], [[2, 3]]],
        [2, 0, 3],
        [1, 2],
        [3],
    ],
}[dist.get_world_size()]
PLACEMENTS = {
    "R": dist.Replicate(),
    "S0": dist.Shard(0),
    "S1": dist.Shard(1),
    "sum": dist.Partial(),
    "avg": dist.Partial(dist.ReduceType.kRedAvg),
    "max": dist.Partial(dist.ReduceType.kRedMax),
}
WORLD = dist.ProcessMesh(list(range(dist.get_world_size())))
NAMES = ("a", "b", "c")

# a, b and c are [m, n], and w is [n, n]. Every expression is [m, n], and none grows quickly.
EXPRESSIONS = [
    "{x} + {y}",
    "{x} - 0.5 * {y} + 0.25",
    "{x} * dy2st.tanh({y})",
    "{x} / (2 + {y} * {y})",
    "-{x}",
    "dy2st.matmul({x}, w)",
    "dy2st.matmul({x}, w, transpose_y=True) + dy2st.matmul({y}, w)",
    "dy2st.matmul(dy2st.tanh(dy2st.matmul({x}, {y}.T)), {x}) / n",
    "{x} + {y}.sum(axis=0)",
    "{x} * dy2st.sin({y}.mean(axis=1, keepdim=True))",
    "{x} - {y}.mean()",
    "{x} + dy2st.logsumexp({y}, axis=0)",
    "F.softmax({x}, axis=0) + F.log_softmax({y}, axis=1)",
    "F.layer_norm({x}, [n], w[0], w[-1], 0.1)",
    "dy2st.where({x} > 0.123, {y}, dy2st.zeros_like({x}))",
    "{x}.T.reshape([m, n])",
    "{x}.reshape([-1]).reshape([m, 1, n]).squeeze(1)",
    "dy2st.cumsum({x}, axis=0) / m",
    "dy2st.flip({x}, [1])",
    "dy2st.concat([{x}[1:], {y}[:1]])",
    "dy2st.stack([{x}, {y}], axis=1).sum(axis=1)",
    "{x}[rows]",
    "F.embedding(rows % n, w) + {x}",
    "{x} + F.cross_entropy({y}, rows % n)",
    "dy2st.expand({x}[-1], [m, n])",
    "overwrite({x}, {y})",
    "{x} * ramp",
    "F.dropout({x}, 0.5)",
    "{x} + 0.1 * {y}[{y} > 0.123].sum()",
    "{x} - ({y} + ramp).max(axis=0) + 0.1 * ({y} + ramp).argmin(axis=1, keepdim=True)",
    "dy2st.sort({x} + ramp, axis=0)",
    "{x} * dy2st.cos({y}).prod(axis=1, keepdim=True)",
]

PREAMBLE = """
import dy2st
import dy2st.nn.functional as F

def overwrite(x, y):
    x = x * 1
    x[0] = y[-1]
    return x

def make(move, everywhere, rows, m, n):
    def function(a, b, c, w):
        # Irregular steps, so that adding them leaves no ties for rounding to break.
        ramp = dy2st.sin(dy2st.arange(1, m * n + 1).reshape([m, n]).astype("float64"))
"""


@st.composite
def layouts(draw, meshes):
    mesh = draw(st.sampled_from(meshes))
    names = st.sampled_from(["S0", "S1", "R", "S0", "S1", "sum", "R", "avg", "max"])
    return mesh, [draw(names) for _ in range(np.ndim(mesh))]


@st.composite
def statements(draw, meshes, depth):
    lines = []
    for _ in range(draw(st.integers(1, 4 - depth))):
        target, x, y = (draw(st.sampled_from(NAMES)) for _ in range(3))
        kinds = ["op", "op", "op", "move"] + ["if", "while", "collect"] * (depth < 2)
        kind = draw(st.sampled_from(kinds))
        if kind == "op":
            lines.append(f"{target} = " + draw(st.sampled_from(EXPRESSIONS)).format(x=x, y=y))
        elif kind == "move":
            lines.append(f"{target} = move({x}, {draw(layouts(meshes))})")
        elif kind == "if":
            lines.append(f"if everywhere({x}.sum() > 0.0123):")
            lines += ["    " + line for line in draw(statements(meshes, depth + 1))]
            if draw(st.booleans()):
                lines += ["else:", *("    " + s for s in draw(statements(meshes, depth + 1)))]
        else:
            trips, kept = f"trips{depth}", f"kept{depth}"
            lines += [f"{trips} = dy2st.zeros([], 'float64')", f"{kept} = [{y}]"]
            lines.append(f"while everywhere({trips} + dy2st.tanh({x}.mean()) < 1.4321):")
            body = [*draw(statements(meshes, depth + 1)), f"{trips} = {trips} + 1"]
            if kind == "collect":
                body.append(f"{kept}.append({x} * 0.5)")
            lines += ["    " + line for line in body]
            if kind == "collect":
                lines.append(f"{target} = dy2st.stack({kept}).mean(axis=0)")
    return lines


@st.composite
def cases(draw):
    meshes = draw(st.lists(st.sampled_from(MESHES), min_size=1, max_size=2))
    return {
        "shape": (draw(st.integers(1, 6)), draw(st.integers(1, 5))),
        "inputs": [draw(layouts(meshes) | layouts(meshes) | st.none()) for _ in range(4)],
        "body": draw(statements(meshes, 0)),
        "seed": draw(st.integers(0, 99)),
        "backward inside": draw(st.booleans()),
    }


def move(x, layout):
    mesh, names = layout
    return dist.reshard(x, dist.ProcessMesh(mesh), [PLACEMENTS[name] for name in names])


def everywhere(x):
    return dist.reshard(x, WORLD, [dist.Replicate()])


def stay(x, layout=None):
    return x * 1 if x.dtype.kind == "f" else x


def load(case, path):
    body = [*case["body"], "return a, b * 1, (c * c).sum()"]
    path.write_text(
        PREAMBLE + textwrap.indent("\n".join(body), " " * 8) + "\n    return function\n"
    )
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.make


def observe(case, make, mode):
    m, n = case["shape"]
    random = np.random.default_rng(case["seed"])
    arrays = [random.uniform(-1, 1, shape) for shape in [(m, n)] * 3 + [(n, n)]]
    weights = [dy2st.to_tensor(random.uniform(-1, 1, shape)) for shape in [(m, n), (m, n), ()]]
    rows = dy2st.to_tensor(random.integers(0, m, m))
    inputs = [dy2st.to_tensor(array) for array in arrays]
    if mode == "plain":
        function = make(stay, stay, rows, m, n)
    else:
        inputs = [move(x, to) if to else x for x, to in zip(inputs, case["inputs"], strict=True)]
        # A compiled branch needs no help to reach the ranks outside its condition's mesh.
        function = make(move, everywhere if mode == "eager" else stay, rows, m, n)
    for x in inputs:
        x.stop_gradient = False

    def forward(*inputs):
        outputs = function(*inputs)
        loss = sum((x * weight).sum() for x, weight in zip(outputs, weights, strict=True))
        loss = loss if mode == "plain" else everywhere(loss)
        if case["backward inside"]:
            loss.backward()
        return loss, *outputs

    dy2st.seed(case["seed"])
    loss, *outputs = (dy2st.to_static(forward) if mode == "compiled" else forward)(*inputs)
    if not case["backward inside"]:
        loss.backward()
    seen = [*outputs, *(x.grad for x in inputs)]
    return [
        None if x is None else everywhere(x).numpy() if x.is_dist() else x.numpy() for x in seen
    ]


def difference(case, path):
    make = load(case, path)
    expected = observe(case, make, "plain")
    problems = []
    for mode in ("eager", "compiled"):
        pairs = zip(observe(case, make, mode), expected, strict=True)
        for index, (got, want) in enumerate(pairs):
            alike = (got is None) == (want is None)
            if not alike or not (got is None or np.allclose(got, want, 1e-7, 1e-9, True)):
                problems.append(f"{mode}, result {index}, rank {mpi.rank()}: {got} != {want}")
    return "\n".join(problems)


def main(count, number):
    serials = itertools.count()

    def serve(case):
        if (case := mpi.share("a case", case)[0]) is None:
            return None
        try:
            found = difference(case, Path(folder, f"case_{next(serials)}.py"))
        except Exception:
            print(*case["body"], case, sep="\n", file=sys.stderr)
            raise
        return "".join(MPI.COMM_WORLD.allgather(found))

    @seed(number)
    @settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @given(cases())
    def check(case):
        problem = serve(case)
        assert not problem, "\n".join([*case["body"], problem])

    with tempfile.TemporaryDirectory() as folder:
        if mpi.rank() == 0:
            check()
            serve(None)
            print(f"{next(serials)} programs agree")
        else:
            while serve(None) is not None:
                pass


main(int(sys.argv[1]), int(sys.argv[2]))
