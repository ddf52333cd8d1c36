"""Generate text with pretrained GPT-2 weights, in one compiled function.

    python examples/generate_gpt2.py --prompt "The best way to learn is to"
    mpirun -n 2 python examples/generate_gpt2.py --prompt-ids 464,1266,835 --tokens 20

The function's `while` loop holds the key-value cache, and stops at the end token. Under `mpirun`
the heads, the hidden units and the vocabulary are split across the ranks.
"""

import argparse
import json
import sys
from pathlib import Path

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn

# The axis on which ranks split a weight, by the end of its name.
SPLIT_AXES = {
    **dict.fromkeys(["q.weight", "k.weight", "v.weight", "c_fc.weight"], 1),
    **dict.fromkeys(["q.bias", "k.bias", "v.bias", "c_fc.bias", "c_proj.weight", "wte.weight"], 0),
}


class Attention(nn.Layer):
    def __init__(self, width):
        super().__init__()
        self.q, self.k, self.v, self.c_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x, positions, cache):
        keys, values = cache
        by_head = [0, keys.shape[1], -1]
        keys[positions] = self.k(x).reshape(by_head)
        values[positions] = self.v(x).reshape(by_head)
        seen = dy2st.arange(keys.shape[0]) <= positions.unsqueeze(1)
        mixed = F.scaled_dot_product_attention(self.q(x).reshape(by_head), keys, values, seen)
        return self.c_proj(mixed.flatten(1))


class Block(nn.Layer):
    def __init__(self, width, epsilon):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(width, epsilon), nn.LayerNorm(width, epsilon)
        self.attn = Attention(width)
        self.mlp = nn.Sequential(
            ("c_fc", nn.Linear(width, 4 * width)),
            ("act", nn.GELU(approximate=True)),
            ("c_proj", nn.Linear(4 * width, width)),
        )

    def forward(self, x, positions, cache):
        x = x + self.attn(self.ln_1(x), positions, cache)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Layer):
    """One sequence at a time: `ids` and `positions` are vectors."""

    def __init__(self, config):
        super().__init__()
        width, epsilon = config["n_embd"], config["layer_norm_epsilon"]
        self.by_head = (config["n_head"], width // config["n_head"])
        self.end_token = config["eos_token_id"]
        self.wte = nn.Embedding(config["vocab_size"], width)
        self.wpe = nn.Embedding(config["n_positions"], width)
        self.h = nn.LayerList(Block(width, epsilon) for _ in range(config["n_layer"]))
        self.ln_f = nn.LayerNorm(width, epsilon)

    def empty_caches(self, length):
        shape = [length, *self.by_head]
        return [(dy2st.zeros(shape), dy2st.zeros(shape)) for _ in self.h]

    def forward(self, ids, positions, caches):
        x = self.wte(ids) + self.wpe(positions)
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, positions, cache)
        return dy2st.matmul(self.ln_f(x), self.wte.weight, transpose_y=True)


@dy2st.to_static
@dy2st.no_grad()
def generate(model, prompt, most):
    """The greedy continuation of `prompt`: a buffer of `most` ids, and how many are filled."""
    length = prompt.shape[0]
    caches, ids = model.empty_caches(length + most), dy2st.zeros([most], "int64")
    token = model(prompt, dy2st.arange(length), caches)[-1].argmax()
    ids[0], count = token, dy2st.ones([], "int64")
    while count < most and token != model.end_token:
        position = length + count - 1
        token = model(token.unsqueeze(0), position.unsqueeze(0), caches)[0].argmax()
        ids[count], count = token, count + 1
    return ids, count


def find(model, name):
    """The path of one of a model's files, in a folder or from the Hugging Face hub."""
    if Path(model).is_dir():
        if not (Path(model) / name).is_file():
            fail(f"{model} holds no {name}.")
        return str(Path(model) / name)
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(model, name)
    except Exception as error:
        fail(f"{model} is not a folder, and the hub did not give its {name}: {error}")


def load(name):
    """The model, split across the ranks if there are several."""
    config = json.loads(Path(find(name, "config.json")).read_text())
    usual = {
        "model_type": "gpt2",
        "activation_function": "gelu_new",
        "scale_attn_weights": True,
        "scale_attn_by_inverse_layer_idx": False,
        "tie_word_embeddings": True,
    }
    for key, value in usual.items():
        if config.get(key, value) != value:
            fail(f"{name} has {key} = {config[key]!r}, and only {value!r} is implemented here.")
    with dy2st.LazyGuard():
        model = GPT2(config)
    if dist.get_world_size() > 1:
        dist.shard_layer(model, dist.ProcessMesh(list(range(dist.get_world_size()))), split)
    weights = {}
    for key, tensor in dy2st.load(find(name, "model.safetensors")).items():
        key = key.removeprefix("transformer.")
        if "c_attn" in key:  # queries, keys and values side by side
            for part, third in zip("qkv", tensor.split(3, axis=-1), strict=True):
                weights[key.replace("c_attn", part)] = third
        else:
            weights[key] = tensor
    missing, _ = model.set_state_dict(weights)
    if missing:
        fail(f"the weights of {name} do not fit its config.json, beginning with {missing[0]}.")
    return model.eval()


def split(path, layer, mesh):
    for name, parameter in list(layer.named_parameters(include_sublayers=False)):
        axis = SPLIT_AXES.get(f"{path.split('.')[-1]}.{name}")
        if axis is not None:
            setattr(layer, name, dist.shard_tensor(parameter, mesh, [dist.Shard(axis)]))


def fail(message):
    sys.exit(f"generate_gpt2.py: {message}")


def id_list(text):
    return [int(item) for item in text.strip("[] ").split(",")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--tokens", type=int, default=40, metavar="N", help="the most to add")
    given = parser.add_mutually_exclusive_group()
    given.add_argument("--prompt", default="The best way to learn is to", help="prints text")
    given.add_argument("--prompt-ids", type=id_list, metavar="1,2,3", help="prints the new ids")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    options = parser.parse_args()
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))

    model, prompt = load(options.model), options.prompt_ids
    if prompt is None:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(find(options.model, "tokenizer.json")).compile()
        prompt = list(tokenizer.encode(options.prompt).ids) or [model.end_token]
    vocabulary, room = model.wte.weight.shape[0], model.wpe.weight.shape[0] - len(prompt)
    if not all(0 <= token < vocabulary for token in prompt):
        fail(f"ids must be between 0 and {vocabulary - 1}.")
    if not 1 <= options.tokens <= room:
        fail(f"--tokens must be at least 1, and this prompt leaves room for {max(room, 0)}.")

    ids, count = generate(model, dy2st.to_tensor(prompt), options.tokens)
    new = ids.tolist()[: int(count)]
    if dist.get_rank() == 0:
        print(json.dumps(new) if options.prompt_ids else tokenizer.decode(prompt + new))


if __name__ == "__main__":
    main()
