"""Random functions with branches, loops, reshards and hooks, and a layout for each input.

Each runs on plain tensors, on distributed ones eagerly, and on distributed ones compiled. Values
and gradients must agree, even if the ranks' generators do not. It is then compiled once more with
open dims, and called on several sizes.
"""

import importlib.util
import random
import sys
import textwrap

import numpy as np

import dy2st
import dy2st.distributed as dist
from dy2st.static import InputSpec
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
    "hooked({x}, lambda grad: grad * 0.5 + dy2st.tanh(grad.mean(axis=0)))",
    "hooked({x}, lambda grad: grad.clip(-0.1, 0.1)) + {y}",
    # Each of these is finite for a sum, and NaN if the sum's terms are scaled one by one.
    "{x} + (({y} + ramp).sum(axis=0).detach() * 1.7e308).clip(-1, 1)",
    "{x} + (({y} + ramp).sum(axis=1, keepdim=True).detach() / (0 * ramp[:, :1].abs())).clip(-1, 1)",
    "{x} * dy2st.tanh(dy2st.matmul({y} + ramp, w).detach() * float('inf'))",
]

PREAMBLE = """
import dy2st
import dy2st.nn.functional as F

def overwrite(x, y):
    x = x * 1
    x[0] = y[-1]
    return x

def hooked(x, hook):
    x = x * 1
    if not x.stop_gradient:
        x.register_hook(hook)
    return x

def make(move, everywhere):
    def function(a, b, c, w, rows):
        m, n = a.shape
        # Irregular steps, so that adding them leaves no ties for rounding to break.
        ramp = dy2st.sin(dy2st.arange(1, m * n + 1).reshape([m, n]).astype("float64"))
"""


def layout(chance, meshes):
    mesh = chance.choice(meshes)
    names = ["S0", "S1", "R", "S0", "S1", "sum", "R", "avg", "max"]
    return mesh, chance.choices(names, k=np.ndim(mesh))


def statements(chance, meshes, depth):
    lines = []
    for _ in range(chance.randint(1, 4 - depth)):
        target, x, y = chance.choices(NAMES, k=3)
        kind = chance.choice(["op"] * 5 + ["move"] * 2 + ["if", "while", "collect"] * (depth < 2))
        if kind == "op":
            lines.append(f"{target} = " + chance.choice(EXPRESSIONS).format(x=x, y=y))
        elif kind == "move":
            lines.append(f"{target} = move({x}, {layout(chance, meshes)})")
        elif kind == "if":
            lines.append(f"if everywhere({x}.sum() > 0.0123):")
            lines += ["    " + line for line in statements(chance, meshes, depth + 1)]
            if chance.random() < 0.5:
                lines += ["else:", *("    " + s for s in statements(chance, meshes, depth + 1))]
        else:
            trips, kept = f"trips{depth}", f"kept{depth}"
            lines += [f"{trips} = dy2st.zeros([], 'float64')", f"{kept} = [{y}]"]
            lines.append(f"while everywhere({trips} + dy2st.tanh({x}.mean()) < 1.4321):")
            body = [*statements(chance, meshes, depth + 1), f"{trips} = {trips} + 1"]
            if kind == "collect":
                body.append(f"{kept}.append({x} * 0.5)")
            lines += ["    " + line for line in body]
            if kind == "collect":
                lines.append(f"{target} = dy2st.stack({kept}).mean(axis=0)")
    return lines


def draw(seed):
    chance = random.Random(seed)
    # Draws follow a mesh's first rank, so only on one mesh is there one right answer.
    apart = chance.random() < 0.3
    meshes = chance.choices(MESHES, k=1 if apart else chance.randint(1, 2))
    plain = 0 if apart else 1 / 3
    return {
        "shape": (chance.randint(1, 6), chance.randint(1, 5)),
        "inputs": [None if chance.random() < plain else layout(chance, meshes) for _ in range(4)],
        "body": statements(chance, meshes, 0),
        "seed": chance.randrange(100),
        "backward inside": chance.random() < 0.5,
        "the rank with that seed": int(np.ravel(meshes[0])[0]) if apart else None,
        "other rows": [chance.randint(1, 8) for _ in range(3)],
        "other columns": chance.choice([None, chance.randint(1, 6)]),
    }


def describe(case):
    return "\n".join([*case["body"], str({k: v for k, v in case.items() if k != "body"})])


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


def program(case, make, mode):
    # A compiled branch needs no help to reach the ranks outside its condition's mesh.
    function = make(stay if mode == "plain" else move, everywhere if mode == "eager" else stay)

    def forward(a, b, c, w, rows, *weights):
        outputs = function(a, b, c, w, rows)
        loss = sum((x * weight).sum() for x, weight in zip(outputs, weights, strict=True))
        loss = loss if mode == "plain" else everywhere(loss)
        if case["backward inside"]:
            loss.backward()
        return loss, *outputs

    if mode != "open":
        return dy2st.to_static(forward) if mode == "compiled" else forward
    n = None if opens_columns(case) else case["shape"][1]
    shapes = [[None, n]] * 3 + [[n, n], [None], [None, n], [None, n], []]
    specs = [InputSpec(shape, "int64" if len(shape) == 1 else "float64") for shape in shapes]
    return dy2st.to_static(forward, input_spec=specs)


def opens_columns(case):
    return case["other columns"] and not any("layer_norm" in line for line in case["body"])


def observe(case, forward, mode, m, n):
    numbers = np.random.default_rng(case["seed"])
    arrays = [numbers.uniform(-1, 1, shape) for shape in [(m, n)] * 3 + [(n, n)]]
    weights = [dy2st.to_tensor(numbers.uniform(-1, 1, shape)) for shape in [(m, n), (m, n), ()]]
    rows = dy2st.to_tensor(numbers.integers(0, m, m))
    inputs = [dy2st.to_tensor(array) for array in arrays]
    if mode != "plain":
        inputs = [move(x, to) if to else x for x, to in zip(inputs, case["inputs"], strict=True)]
    for x in inputs:
        x.stop_gradient = False
    is_apart = mode != "plain" and case["the rank with that seed"] not in (None, mpi.rank())
    dy2st.seed(case["seed"] + is_apart * (1 + mpi.rank()))
    loss, *outputs = forward(*inputs, rows, *weights)
    if not case["backward inside"]:
        loss.backward()
    seen = [*outputs, *(x.grad for x in inputs)]
    return [
        None if x is None else everywhere(x).numpy() if x.is_dist() else x.numpy() for x in seen
    ]


def is_close(got, want):
    return got.shape == want.shape and np.allclose(got, want, 1e-7, 1e-9, True)


def judge(case, path):
    make = load(case, path)
    forwards = {mode: program(case, make, mode) for mode in ("plain", "eager", "compiled", "open")}
    (m, n), problems = case["shape"], []
    runs = [("eager", m, n), ("compiled", m, n), ("open", m, n)]
    columns = case["other columns"] if opens_columns(case) else n
    runs += [("open", rows, columns) for rows in case["other rows"]]
    for mode, *shape in runs:
        expected = observe(case, forwards["plain"], "plain", *shape)
        pairs = zip(observe(case, forwards[mode], mode, *shape), expected, strict=True)
        for index, (got, want) in enumerate(pairs):
            alike = (got is None) == (want is None)
            if not alike or not (got is None or is_close(got, want)):
                where = f"{mode} at {shape}, result {index}, rank {mpi.rank()}"
                problems.append(f"{where}: {got} != {want}")
    return "right", "\n".join(problems)
