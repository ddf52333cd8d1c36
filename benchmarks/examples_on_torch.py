"""The same two examples, as one would write them for PyTorch eager."""

import json
import os
from pathlib import Path

import example_inputs as inputs
import torch
import torch.nn.functional as F
from torch import nn

DEVICES = {"cpu": "cpu", "gpu": "cuda"}


def digits(device):
    device = DEVICES[device]
    torch.backends.cudnn.allow_tf32 = False  # every contender computes in float32

    def stage(before, after):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2))

    model = nn.ModuleList([stage(1, 16), stage(16, 48), nn.Linear(256, 10), nn.Linear(192, 10)])
    shallow, deep, early, late = model
    first, second, *exits = map(torch.tensor, inputs.digit_weights())
    shallow[0].weight.data, deep[0].weight.data = first, second
    for layer, weight in zip((early, late), exits, strict=True):
        layer.weight.data, layer.bias.data = weight.T.contiguous(), torch.zeros(10)
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batches = [[torch.tensor(x, device=device) for x in batch] for batch in inputs.digit_batches()]

    def step(i):
        images, labels = batches[i % len(batches)]
        features = shallow(images)
        loss = F.cross_entropy(early(features.flatten(1)), labels)
        loss = loss + F.cross_entropy(late(deep(features).flatten(1)), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return float(loss.detach())

    return step


def distilgpt2(device):
    from safetensors.torch import load_file

    device, folder = DEVICES[device], Path(os.environ["BENCH_GPT2"])
    config = json.loads((folder / "config.json").read_text())
    stored = load_file(folder / "model.safetensors", device)
    # Copied out of the file's mapping, where they are not aligned.
    p = {name.removeprefix("transformer."): weight.clone() for name, weight in stored.items()}
    del stored
    heads, width = config["n_head"], config["n_embd"]

    def dense(name, x):
        return torch.addmm(p[name + ".bias"], x, p[name + ".weight"])

    def norm(name, x):
        return F.layer_norm(x, (width,), p[name + ".weight"], p[name + ".bias"])

    def next_token(ids, start, caches):
        stop = start + len(ids)
        x = p["wte.weight"][ids] + p["wpe.weight"][start:stop]
        for layer, cache in enumerate(caches):
            name = f"h.{layer}."
            qkv = dense(name + "attn.c_attn", norm(name + "ln_1", x))
            qkv = qkv.view(len(ids), 3, 1, heads, -1).permute(1, 2, 3, 0, 4)
            cache[..., start:stop, :] = qkv[1:]
            mixed = F.scaled_dot_product_attention(
                qkv[0], *cache[..., :stop, :], is_causal=not start
            )
            x = x + dense(name + "attn.c_proj", mixed[0].transpose(0, 1).flatten(1))
            hidden = F.gelu(dense(name + "mlp.c_fc", norm(name + "ln_2", x)), approximate="tanh")
            x = x + dense(name + "mlp.c_proj", hidden)
        return int(F.linear(norm("ln_f", x[-1:]), p["wte.weight"]).argmax())

    @torch.inference_mode()
    def generate(i):
        prompt = inputs.PROMPTS[i % len(inputs.PROMPTS)]
        length = len(prompt) + inputs.NEW_TOKENS
        caches = torch.empty(config["n_layer"], 2, 1, heads, length, width // heads, device=device)
        new = [next_token(prompt, 0, caches)]
        while len(new) < inputs.NEW_TOKENS and new[-1] != config["eos_token_id"]:
            new.append(next_token(new[-1:], len(prompt) + len(new) - 1, caches))
        return float(sum(new))

    return generate
