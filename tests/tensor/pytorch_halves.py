"""Calls on half floats, as dy2st and as PyTorch spell them, and what PyTorch gave for them.

To record the answers again, run this file with a Python that has PyTorch and NumPy.
"""

import json
from pathlib import Path

import numpy as np

ANSWERS = Path(__file__).with_name("data") / "pytorch_halves.json"
HALVES = ["bfloat16", "float16"]

_random = np.random.RandomState(0)
OPERANDS = {
    "x": _random.normal(0, 2, (3, 8)),
    "y": _random.normal(0, 2, (3, 8)),
    "w": _random.normal(1, 0.2, 8),
    "pos": _random.uniform(0.1, 4, (3, 8)),
    "big": _random.normal(300, 60, (3, 8)),  # whose squares leave float16's range
    "long": _random.uniform(0, 1, (2, 3000)),  # whose sums a half total would stop following
    "image": _random.normal(0, 1, (1, 2, 4, 4)),
    "i": np.array([2, 0, 2]),
}
NO_GRADIENT = ("long", "i")

# A call, or ours and then PyTorch's. These give the same bits.
EXACT = """
x + y; x - y; x * y; x / y; x * y + x; x * 0.1; x / 70000; x * 1e-3 * 65536; x * x * x; pos.sqrt()
x.float(); (x.float() / 3).to(x.dtype); x.half(); x.bfloat16(); x.half() + y.bfloat16()
x.long(); x > 0.3; x.floor(); p.maximum(x, y); F.relu(x); x.amax(1); x.argmax(1); x[i]; x @ y.T
x.sum(1); x.mean(); long.sum(1); long.mean(1); long @ long.T; x.cumsum(1)[:, -1]
x * i[:, None]; p.sort(x, 1) | x.sort(1)[0]; p.topk(x, 3)[0]
"""
# These may round on the way, in either library.
CLOSE = """
x + 0.1; 1 / x; x % 1.5; x**3; pos**1.5; x.exp(); pos.log(); x.tanh(); x.erf(); x.sin(); pos.rsqrt()
x.sigmoid(); p.atan2(x, y); p.lerp(x, y, 0.3); p.logaddexp(x, y); p.hypot(big, x)
F.gelu(x); F.silu(x); F.softplus(x); F.elu(x); F.mish(x); F.leaky_relu(x); F.softmax(x, 1)
F.log_softmax(x, 1); x.logsumexp(1); big.var(1); big.std(); big.norm(); long.cumsum(1)[:, ::500]
x.prod(0); p.dot(x[0], y[0]); F.normalize(big); F.layer_norm(x, [8], w, w)
F.rms_norm(big, [8], w, 1e-5)[0] | F.rms_norm(big, [8], w, 1e-5)
F.layer_norm(big.detach(), [8]); F.group_norm(image, 2); F.cross_entropy(x, i)
F.nll_loss(x, i); F.mse_loss(x, y)
F.binary_cross_entropy_with_logits(x, (pos / 4).detach()); F.smooth_l1_loss(x, y)
F.linear(x, y.T, w[:3]) | F.linear(x, y, w[:3]); F.embedding(i, x); F.avg_pool2d(image, 2)
F.max_pool2d(image, 2); F.conv2d(image, image[:, :, :2, :2].detach())
F.l1_loss(x, y); F.interpolate(image, [5, 3], mode='bilinear')
"""


def calls(table):
    texts = [text.strip() for text in table.replace("\n", ";").split(";") if text.strip()]
    return {text.split(" | ")[0]: text.split(" | ")[-1] for text in texts}


def names_in(text):
    return [name for name in OPERANDS if name in compile(text, "<call>", "eval").co_names]


def seed_for(result):
    """The gradient of a result: exact in any float."""
    return (np.arange(np.prod(result.shape)).reshape(result.shape) % 5 / 4 + 0.5).astype("float32")


def _answer(text, half):
    import torch

    given = {}
    for name in names_in(text):
        given[name] = torch.tensor(OPERANDS[name])
        if given[name].is_floating_point():
            given[name] = given[name].float().to(getattr(torch, half))
            given[name].requires_grad_(name not in NO_GRADIENT)
    result = eval(text, {"p": torch, "F": torch.nn.functional}, given)
    if result.requires_grad:
        (result.float() * torch.tensor(np.asarray(seed_for(result)))).sum().backward()
    return [
        None
        if x is None
        else [str(x.dtype)[6:], " ".join(f"{item:.6g}" for item in x.double().flatten().tolist())]
        for x in (result, *(x.grad for x in given.values()))
    ]


if __name__ == "__main__":
    lines = [
        f"{json.dumps(f'{half} {ours}')}: {json.dumps(_answer(theirs, half))}"
        for half in HALVES
        for ours, theirs in calls(EXACT + CLOSE).items()
    ]
    ANSWERS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
