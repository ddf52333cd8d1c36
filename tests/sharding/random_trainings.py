"""Random training loops on ranks whose Python state differs, against one process.

Most *quirks* leave one right answer, which is that of one process with rank 0's state. A *fault*
leaves none, so all ranks must raise, in the step that it first touches at the latest.
"""

import contextlib
import random

import numpy as np

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import io, nn, optimizer

RANK, SIZE = dist.get_rank(), dist.get_world_size()
WIDTH, ROWS, STEPS = 4, 6, 3
MESHES = {2: [[0, 1]], 3: [[0, 1, 2], [0, 2, 1]], 4: [[0, 3, 1, 2], [[0, 1], [2, 3]]]}[SIZE]
PLACEMENTS = {"R": dist.Replicate(), "S0": dist.Shard(0), "S1": dist.Shard(1)}
OPTIMIZERS = ["SGD", "Momentum", "Adam", "AdamW", "Adamax", "Lamb", "RMSProp", "Adagrad"]
CLIPS = {
    "none": lambda: None,
    "global": lambda: nn.ClipGradByGlobalNorm(0.1),
    "each": lambda: nn.ClipGradByNorm(0.1),
    "by hand": lambda: None,
}
QUIRKS = ["seed", "draw", "order", "shuffle", "evaluation", "reload", "restaging"]
FAULTS = ["rate", "scalar", "weight", "batch"]


def draw(seed):
    chance = random.Random(seed)
    mesh, depth = chance.choice(MESHES), chance.randint(2, 3)

    def placements(names):
        return chance.choices(names, k=np.ndim(mesh))

    return {
        "mesh": mesh,
        "weights": [placements(["R", "R", "S0", "S1"]) for _ in range(depth)],
        "split batch": chance.random() < 0.7,
        "optimizer": chance.choice(OPTIMIZERS),
        "clip": chance.choice(list(CLIPS)),
        "stage": chance.choice([0, 0, 1, 2, 3]),
        "compiled": chance.choice(["nothing", "step", "step", "model"]),
        "scale": chance.choice([1.0, 1.0, 1e-100, 1e100]),
        "passes": chance.randint(1, 2),
        "features": [
            name
            for name in ("tied", "gate", "dropout", "hook", "groups", "lazy", "early", "norm")
            if chance.random() < 0.35
        ],
        "quirks": [name for name in QUIRKS if chance.random() < 0.35],
        "fault": chance.choice(FAULTS) if chance.random() < 0.2 else None,
        "odd rank": chance.randrange(SIZE),
        "seed": chance.randrange(100),
    }


describe = str


class Model(nn.Layer):
    def __init__(self, depth, features):
        super().__init__()
        self.features = tuple(features)
        self.layers = nn.LayerList(nn.Linear(WIDTH, WIDTH) for _ in range(depth))
        self.norm = nn.BatchNorm1D(WIDTH, epsilon=0.1) if "norm" in features else nn.Identity()
        if "tied" in features:
            self.layers[-1].weight = self.layers[0].weight

    def forward(self, x):
        x = self.norm(dy2st.tanh(self.layers[0](x)))
        if "dropout" in self.features:
            x = F.dropout(x, 0.3, training=self.training)
        for layer in self.layers[1:]:
            if "gate" not in self.features or x.sin().sum() > 0.0123:
                x = x + layer(x)
        return (x - 0.5).square().mean()


class Run:
    """One training run of a case: on the ranks, or with `mesh` None as one process."""

    def __init__(self, case, mesh):
        self.case, self.mesh, features = case, mesh, case["features"]
        self.quirks = case["quirks"] if mesh else []
        self.fault = case["fault"] if mesh and case["odd rank"] == RANK else None
        dy2st.seed(case["seed"] + RANK * ("seed" in self.quirks))
        with dy2st.LazyGuard() if "lazy" in features else contextlib.nullcontext():
            self.model = Model(len(case["weights"]), features)
        if "early" in features:
            self.optimizer = self.make_optimizer()
        if mesh:
            for layer, names in zip(self.model.layers, case["weights"], strict=True):
                layer.weight = dist.shard_tensor(layer.weight, mesh, [PLACEMENTS[n] for n in names])
            dist.shard_layer(self.model, mesh)
        if "early" not in features:
            self.optimizer = self.make_optimizer()
        if mesh and case["stage"]:
            dist.shard_optimizer(self.optimizer, getattr(dist, f"ShardingStage{case['stage']}")(0))
        if "hook" in features:
            self.model.layers[0].bias.register_hook(lambda grad: grad * 2 - grad.mean())

    def listed(self, turn=0):
        parameters = self.model.parameters()
        if "order" in self.quirks or turn:
            random.Random(RANK + turn).shuffle(parameters)
        return parameters

    def make_optimizer(self, turn=0):
        given = self.listed(turn)
        if "groups" in self.case["features"]:
            groups = {}
            for parameter in given:
                groups.setdefault(parameter.ndim, []).append(parameter)
            given = [{"params": group, "learning_rate": 1 / n} for n, group in groups.items()]
        kind, clip = getattr(optimizer, self.case["optimizer"]), CLIPS[self.case["clip"]]()
        plain = self.case["optimizer"] in ("SGD", "Momentum")
        rate = 0.05 / max(1, self.case["scale"]) if plain else 0.05
        return kind(rate * (2 if self.fault == "rate" else 1), parameters=given, grad_clip=clip)

    def batches(self):
        rows = np.random.default_rng(self.case["seed"]).normal(size=(STEPS * ROWS, WIDTH))
        order = np.random.default_rng(RANK * ("shuffle" in self.quirks)).permutation(len(rows))
        sampler = io.BatchSampler(sampler=order.tolist(), batch_size=ROWS)
        loader = io.DataLoader(io.TensorDataset([dy2st.to_tensor(rows)]), batch_sampler=sampler)
        if self.mesh is None:
            return loader
        return dist.shard_dataloader(
            loader, self.mesh, None, 0 if self.case["split batch"] else None
        )

    def train(self):
        compiled = self.case["compiled"] if self.mesh else "nothing"
        forward = dy2st.to_static(lambda x: self.model(x)) if compiled == "model" else self.model
        scale = self.case["scale"] * (3 if self.fault == "scalar" else 2)
        passes, by_hand = self.case["passes"], self.listed() * (self.case["clip"] == "by hand")

        def step(x, shift, method):
            for index in range(passes):
                loss = forward(x + shift + index)
                (loss * scale).backward()
            if by_hand:
                nn.utils.clip_grad_norm_(by_hand, 0.1)
            method.step()
            method.clear_grad(set_to_zero=False)
            return loss

        step, losses = dy2st.to_static(step) if compiled == "step" else step, []
        for index, (x,) in enumerate(self.batches()):
            shift = dy2st.full([WIDTH], 0.1 * (index == 1 and self.fault == "batch"))
            losses.append(float(step(x, shift, self.optimizer)))
            self.between_steps(index)
        return [np.array(losses), *(tensor.numpy() for tensor in self.model.state_dict().values())]

    def between_steps(self, index):
        is_odd = self.case["odd rank"] == RANK
        if "draw" in self.case["quirks"] and (is_odd if self.mesh else not self.case["odd rank"]):
            dy2st.rand([2])
        bias = self.model.layers[0].bias
        if "evaluation" in self.quirks and is_odd and self.case["stage"] < 3:
            prompt = dist.shard_tensor(np.ones(WIDTH), self.mesh, bias.placements)
            (prompt * bias).sum().item()
        if "restaging" in self.quirks and is_odd:
            self.model.features += (f"unused {index}",)
        if "reload" in self.quirks and index == 1:
            saved, self.optimizer = self.optimizer.state_dict(), self.make_optimizer(turn=9)
            self.optimizer.set_state_dict(saved)
        if self.fault == "weight" and index == 0:
            bias.set_value(np.ones(WIDTH))


def judge(case, path):
    dy2st.set_default_dtype("float64")
    try:
        expected = Run(case, None).train()
        try:
            found = Run(case, dist.ProcessMesh(case["mesh"])).train()
        except (RuntimeError, ValueError) as error:
            if case["fault"] and "differ" in str(error):
                return "refused", ""
            raise
    finally:
        dy2st.set_default_dtype("float32")
    if case["fault"]:
        return "right", f"rank {RANK} was not told of the fault"
    pairs = enumerate(zip(found, expected, strict=True))
    wrong = [
        f"{i}: {got} != {want}" for i, (got, want) in pairs if not np.allclose(got, want, 1e-6)
    ]
    return "right", "\n".join(f"rank {RANK}, result {text}" for text in wrong[:2])
