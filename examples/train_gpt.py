"""Train a byte-level GPT in which the data decides which blocks run.

    python examples/train_gpt.py
    mpirun -n 4 python examples/train_gpt.py --dp 2 --tp 2

The model is plain eager code with a Python `if` on a tensor. Parallelism comes only from a mesh and
`shard_tensor`, and forward, backward and the update are one compiled function.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from tqdm import tqdm

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn
from dy2st.distributed.fleet.utils import recompute

BYTES, CONTEXT, SAMPLE_LENGTH = 256, 64, 200


class Block(nn.Layer):
    """What a transformer layer adds to the residual stream."""

    def __init__(self, width, heads, dropout):
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.k, self.v = (nn.Linear(width, width) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x):
        normed, by_head = self.norm1(x), [0, 0, self.heads, -1]
        q, k, v = (project(normed).reshape(by_head) for project in (self.q, self.k, self.v))
        attended = F.scaled_dot_product_attention(q, k, v, is_causal=True).flatten(2)
        attended = self.dropout(self.out(attended))
        return attended + self.dropout(self.down(F.gelu(self.up(self.norm2(x + attended)))))


class Gate(nn.Layer):
    """Scores a batch by how it differs from recent ones.

    A score of the activations themselves soon sticks on one side of zero. Differences from a
    running average fall on both sides, whatever direction the gate learns to look in.
    """

    def __init__(self, width):
        super().__init__()
        self.direction = self.create_parameter([width])
        self.register_buffer("usual", dy2st.zeros([width]))

    def forward(self, x):
        novelty = x.detach().mean([0, 1]) - self.usual
        if self.training:
            self.usual += 0.5 * novelty
        return (F.normalize(novelty, axis=0) * self.direction).sum()


class GPT(nn.Layer):
    def __init__(self, layers, width, heads, dropout, recomputes=False):
        super().__init__()
        self.recomputes = recomputes
        self.tokens, self.positions = nn.Embedding(BYTES, width), nn.Embedding(CONTEXT, width)
        self.scale = width**0.5  # or the first block's output would drown the embeddings
        self.blocks = nn.LayerList(Block(width, heads, dropout) for _ in range(layers))
        self.gates = nn.LayerList(Gate(width) for _ in range(layers - 1))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, BYTES)

    def forward(self, ids):
        x = self.scale * (self.tokens(ids) + self.positions.weight)
        x, blocks_run = x + self.run_block(0, x), 1
        for index, gate in enumerate(self.gates, 1):
            score = gate(x)
            if score > 0:  # decided at run time; a skipped block costs nothing, forward or backward
                x = x + F.sigmoid(score) * self.run_block(index, x)
                blocks_run += 1
        return self.head(self.norm(x)), blocks_run

    def run_block(self, index, x):
        block = self.blocks[index]
        return recompute(block, x) if self.recomputes else block(x)


def shard(model, mesh):
    """Replicate the weights along "dp", and split heads, hidden units and logits along "tp"."""
    by_column = {"weight": dist.Shard(1), "bias": dist.Shard(0)}
    by_row = {"weight": dist.Shard(0)}
    plan = dict.fromkeys(["q", "k", "v", "up", "head"], by_column) | {"out": by_row, "down": by_row}
    for path, layer in model.named_sublayers():
        splits = plan.get(path.split(".")[-1], {})
        for name, tensor in layer.state_dict(include_sublayers=False).items():
            placements = [dist.Replicate(), splits.get(name, dist.Replicate())]
            setattr(layer, name, dist.shard_tensor(tensor, mesh, placements))


def train_step(model, optimizer, scaler, precision, ids, targets):
    with dy2st.amp.auto_cast(precision is not None, dtype=precision):
        logits, blocks_run = model(ids)
        loss = F.cross_entropy(logits, targets)
    scaler.scale(loss).backward()
    scaler.step(optimizer)  # skipped on all ranks if a float16 gradient has overflowed on one
    scaler.update()
    optimizer.clear_grad(set_to_zero=False)  # so that a skipped block gets no update
    return loss, blocks_run


def generate(model, window):
    """Continue the bytes in `window`, sampling one at a time."""
    sample, position = dy2st.zeros([SAMPLE_LENGTH], "int64"), dy2st.zeros([], "int64")
    with dy2st.no_grad():
        while position < SAMPLE_LENGTH:
            logits, _ = model(window.unsqueeze(0))
            byte = F.gumbel_softmax(logits[0, -1] / 0.85).argmax()
            sample[position] = byte
            window, position = dy2st.concat([window[1:], byte.unsqueeze(0)]), position + 1
    return sample


def batch_at(step, text, mesh, options):
    """Inputs and targets that depend on the seed and the step alone, so any run can resume."""
    starts = np.random.default_rng([options.seed, step]).integers(
        len(text) - CONTEXT, size=(options.batch, 1)
    )
    rows = text[starts + np.arange(CONTEXT + 1)].astype("int64")
    placements = [dist.Shard(0), dist.Replicate()]
    return [dist.shard_tensor(part, mesh, placements) for part in (rows[:, :-1], rows[:, 1:])]


def read_text(path):
    """The bytes of a text, alike whether an editor saved it on Windows or elsewhere."""
    if path is None:
        from pydoc_data.topics import topics

        data = "\n".join(topics.values()).encode()
    else:
        try:
            data = path.read_text(json.detect_encoding(path.read_bytes())).encode()
        except UnicodeError as error:
            fail(f"{path} is not text in UTF-8 or UTF-16 ({error}). Save it as UTF-8.")
    if len(data) <= CONTEXT:
        fail(f"{path} holds {len(data)} bytes of text, and training needs over {CONTEXT}.")
    return np.frombuffer(data, np.uint8)


def fail(message):
    sys.exit(f"train_gpt.py: {message}")


def positive(text):
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not positive")
    return int(text)


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("--data", type=Path, metavar="FILE", help="text to learn (default: Python's help topics)")
    for name, default in {"steps": 600, "layers": 4, "width": 64, "heads": 4, "batch": 16}.items():
        add(f"--{name}", type=positive, default=default, help="default: %(default)s")
    add("--seed", type=int, default=0, help="default: %(default)s")
    add("--dropout", type=float, default=0.0, metavar="P", help="default: %(default)s")
    add("--dp", type=positive, metavar="N", help="data-parallel ranks (default: all that are left)")
    add("--tp", type=positive, default=1, metavar="M", help="tensor-parallel ranks (default: 1)")
    add("--zero", type=int, choices=(1, 2, 3), help="split state along dp, by this ZeRO stage")
    add("--amp", choices=("bfloat16", "float16"), help="compute products in this dtype")
    add("--recompute", action="store_true", help="run each block again in backward, to save memory")
    add("--metrics", type=Path, metavar="FILE", help="append a line of JSON for each step")
    add("--checkpoint", type=Path, metavar="DIR", help="save here, and resume from here")
    add("--save-every", type=positive, metavar="N", help="steps between checkpoints (default: 100)")
    add("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    add("--eager", action="store_true", help="do not compile")
    options, ranks = parser.parse_args(), dist.get_world_size()
    options.dp = options.dp or max(ranks // options.tp, 1)
    if options.dp * options.tp != ranks:
        needed = options.dp * options.tp
        fail(
            f"a mesh of --dp {options.dp} by --tp {options.tp} needs {needed} ranks, but the job "
            f"has {ranks}. Start it with mpirun -n {needed}, or change the mesh."
        )
    if options.width % options.heads:
        fail(f"--heads {options.heads} does not divide --width {options.width}.")
    if not 0 <= options.dropout < 1 or options.seed < 0:
        fail("--dropout must be at least 0 and below 1, and --seed at least 0.")
    if options.save_every and not options.checkpoint:
        fail("--save-every needs --checkpoint.")
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        fail(error)
    return options


def main():
    options, is_first_rank = parse_options(), dist.get_rank() == 0
    try:
        text = read_text(options.data)
        if options.checkpoint:
            options.checkpoint.mkdir(parents=True, exist_ok=True)
        metrics = options.metrics.open("a") if options.metrics and is_first_rank else None
    except OSError as error:
        fail(f"{error.filename}: {error.strerror}.")

    ranks = np.arange(options.dp * options.tp).reshape(options.dp, options.tp)
    mesh = dist.ProcessMesh(ranks, dim_names=["dp", "tp"])
    dy2st.seed(options.seed)
    with dy2st.LazyGuard():  # a rank only ever allocates its own blocks
        model = GPT(
            options.layers, options.width, options.heads, options.dropout, options.recompute
        )
    shard(model, mesh)
    schedule = dy2st.optimizer.lr.LinearWarmup(3e-3, warmup_steps=20, start_lr=3e-4, end_lr=3e-3)
    clip = nn.ClipGradByGlobalNorm(1.0)
    optimizer = dy2st.optimizer.AdamW(schedule, parameters=model.parameters(), grad_clip=clip)
    if options.zero:
        stage = (dist.ShardingStage1, dist.ShardingStage2, dist.ShardingStage3)[options.zero - 1]
        optimizer = dist.shard_optimizer(optimizer, stage("dp", mesh))
    scaler = dy2st.amp.GradScaler(enable=options.amp == "float16")  # bfloat16 has the range

    done = resume(options.checkpoint, model, optimizer, scaler) if options.checkpoint else 0
    compiled = (lambda function: function) if options.eager else dy2st.to_static
    step_once = compiled(train_step)
    steps = range(done + 1, options.steps + 1)
    quiet = not (is_first_rank and sys.stderr.isatty())  # a log, or mpirun, gets plain lines
    bar = tqdm(steps, initial=done, total=options.steps, unit="step", disable=quiet)
    for step in bar:
        start = time.perf_counter()
        batch = batch_at(step, text, mesh, options)
        loss, blocks_run = step_once(model, optimizer, scaler, options.amp, *batch)
        schedule.step()
        speed = options.batch * CONTEXT / (time.perf_counter() - start)
        status = f"loss {float(loss):.3f}, {speed:,.0f} tokens/s"
        bar.set_postfix_str(status, refresh=False)
        if quiet and is_first_rank and (step % 100 == 0 or step == steps[-1]):
            print(f"step {step}: {status}", file=sys.stderr)
        if metrics:
            line = {"step": step, "loss": float(loss), "blocks_run": int(blocks_run)}
            print(json.dumps(line), file=metrics, flush=True)
        if options.checkpoint and (step % (options.save_every or 100) == 0 or step == steps[-1]):
            dist.save_state_dict(run_state(model, optimizer, scaler, step), options.checkpoint)

    model.eval()
    sample = compiled(generate)(model, dy2st.to_tensor(text[:CONTEXT].astype("int64"))).tolist()
    if is_first_rank:
        shown = bytes(sample).decode(errors="replace")
        sys.stdout.reconfigure(errors="replace")
        print("Sample:\n" + "".join(c if c.isprintable() or c == "\n" else " " for c in shown))


def run_state(model, optimizer, scaler, step):
    return {
        "model": model.state_dict(),
        "optimizer": optimizer.state_dict(),
        "random": dy2st.get_rng_state(),
        "step": step,
        **({"scaler": scaler.state_dict()} if scaler.is_enable() else {}),
    }


def resume(folder, model, optimizer, scaler):
    """Load the checkpoint in `folder`, whichever mesh wrote it, and return its step; or 0."""
    if not (folder / "manifest.json").exists():  # a save writes it last
        return 0
    state = run_state(model, optimizer, scaler, 0)
    try:
        dist.load_state_dict(state, folder)
    except (OSError, ValueError) as error:
        fail(error)
    optimizer.set_state_dict(state["optimizer"])
    if "scaler" in state:
        scaler.load_state_dict(state["scaler"])
    dy2st.set_rng_state(state["random"])
    return state["step"]


if __name__ == "__main__":
    main()
