"""Two of the examples as workloads, on the examples' own code."""

import os
import sys
from pathlib import Path

import example_inputs as inputs

import dy2st

sys.path.append(str(Path(__file__).parents[1] / "examples"))


def digits(device):
    """A training step. Dropout is off here and in PyTorch, so that the losses can be compared."""
    from classify_digits import Classifier

    dy2st.set_device(device)
    model = Classifier()
    model.late[1].eval()
    layers = (model.shallow[0], model.deep[0], model.early[1], model.late[2])
    for layer, weight in zip(layers, inputs.digit_weights(), strict=True):
        layer.weight.set_value(weight)
    optimizer = dy2st.optimizer.AdamW(1e-4, parameters=model.parameters())
    batches = [[dy2st.to_tensor(array) for array in batch] for batch in inputs.digit_batches()]

    @dy2st.to_static
    def train(images, labels):
        loss = model.loss(images, labels)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    return lambda i: float(train(*batches[i % len(batches)]))


def distilgpt2(device):
    """Greedy generation with a key-value cache. Gives the sum of the new ids."""
    from generate_gpt2 import generate, load

    dy2st.set_device(device)
    model, prompts = load(os.environ["BENCH_GPT2"]), [dy2st.to_tensor(p) for p in inputs.PROMPTS]
    return lambda i: float(generate(model, prompts[i % len(prompts)], inputs.NEW_TOKENS)[0].sum())
