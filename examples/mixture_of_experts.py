"""Train a dropless mixture of experts on batches of varying length.

    python examples/mixture_of_experts.py

Each token goes to its two best experts, however many that leaves an expert with: none is dropped,
and nothing is padded. So the data decides the size of every expert's batch, and each step has
another length too. Nothing is declared, and the step is built twice: for the first length, and
then for any.

The task is to learn a table: each token has a random label.
"""

import argparse

import numpy as np

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

TOKENS, LABELS, WIDTH, EXPERTS, EXPERTS_PER_TOKEN = 256, 16, 16, 4, 2
BATCH, SHORTEST, LONGEST = 8, 8, 64
BALANCE = 0.01  # the weight of the loss that keeps every expert in use


class MixtureOfExperts(nn.Layer):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.LayerList(
            nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH))
            for _ in range(EXPERTS)
        )

    def forward(self, x):
        """Takes [tokens, width]. Also gives how unevenly they went, and each expert's count."""
        chances = F.softmax(self.router(x), -1)
        gates, chosen = chances.topk(EXPERTS_PER_TOKEN)
        out, counts = dy2st.zeros_like(x), []
        for number, expert in enumerate(self.experts):
            rows, ranks = dy2st.nonzero(chosen == number, as_tuple=True)
            out = out.index_add(rows, 0, gates[rows, ranks][:, None] * expert(x[rows]))
            counts.append(len(rows))
        shares = dy2st.to_tensor(counts, "float32") / chosen.size
        return out, EXPERTS * (shares * chances.mean(0)).sum(), counts


class Tagger(nn.Layer):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(TOKENS, WIDTH)
        self.mixture = MixtureOfExperts()
        self.head = nn.Linear(WIDTH, LABELS)

    def forward(self, tokens):
        out, imbalance, counts = self.mixture(self.embedding(tokens).flatten(0, 1))
        return self.head(out), imbalance, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    options = parser.parse_args()
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))

    dy2st.seed(options.seed)
    rng = np.random.default_rng(options.seed)
    label_of = rng.integers(LABELS, size=TOKENS)
    model = Tagger()
    optimizer = dy2st.optimizer.AdamW(0.01, parameters=model.parameters())

    @dy2st.to_static
    def train_step(tokens, labels):
        logits, imbalance, counts = model(tokens)
        loss = F.cross_entropy(logits, labels.flatten())
        (loss + BALANCE * imbalance).backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss, counts

    for step in range(1, options.steps + 1):
        length = rng.integers(SHORTEST, LONGEST + 1)
        tokens = rng.integers(TOKENS, size=(BATCH, length))
        loss, counts = train_step(dy2st.to_tensor(tokens), dy2st.to_tensor(label_of[tokens]))
        if step in (1, options.steps) or step % 20 == 0:
            print(f"step {step}: loss {float(loss):.4f}, {tokens.size} tokens, by expert {counts}")
    print(*train_step.history, sep="\n")


if __name__ == "__main__":
    main()
