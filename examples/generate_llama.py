"""Chat with a pretrained Llama model. The whole reply is one call of a compiled function.

    python examples/generate_llama.py --prompt "Why is the sky blue?"
    python examples/generate_llama.py --temperature 0.7 --top-k 40 --top-p 0.9 --dtype bfloat16
    python examples/generate_llama.py --export smollm2      # see docs/deploying.md

The model is written the plain way: its key-value cache grows by `concat`, and its loop prints each
token as it comes. One build serves prompts of any length, and any temperature and top-p.
"""

import argparse
import json
import sys
from pathlib import Path

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face"
    "<|im_end|>\n<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)


def linear(inputs, outputs):
    return nn.Linear(inputs, outputs, bias_attr=False)


def rotated(x, cos, sin):
    first, second = x.chunk(2, axis=-1)
    return dy2st.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class RMSNorm(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.weight = self.create_parameter([config["hidden_size"]])
        self.epsilon = config["rms_norm_eps"]

    def forward(self, x):
        wide = x.astype("float32")
        scale = dy2st.rsqrt(wide.square().mean(-1, keepdim=True) + self.epsilon)
        return (wide * scale).astype(x.dtype) * self.weight


class Attention(nn.Layer):
    def __init__(self, config):
        super().__init__()
        width, self.head_dim = config["hidden_size"], config["head_dim"]
        queries = config["num_attention_heads"] * self.head_dim
        shared = config["num_key_value_heads"] * self.head_dim
        self.q_proj, self.o_proj = linear(width, queries), linear(queries, width)
        self.k_proj, self.v_proj = linear(width, shared), linear(width, shared)

    def forward(self, x, rotation, past):
        q, k, v = (
            project(x).unflatten(-1, [-1, self.head_dim])
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        q, k = rotated(q, *rotation), rotated(k, *rotation)
        if past is not None:
            k, v = dy2st.concat([past[0], k]), dy2st.concat([past[1], v])
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=past is None)
        return self.o_proj(mixed.flatten(1)), (k, v)


class MLP(nn.Layer):
    def __init__(self, config):
        super().__init__()
        width, hidden = config["hidden_size"], config["intermediate_size"]
        self.gate_proj, self.up_proj = linear(width, hidden), linear(width, hidden)
        self.down_proj = linear(hidden, width)

    def forward(self, x):
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.input_layernorm, self.self_attn = RMSNorm(config), Attention(config)
        self.post_attention_layernorm, self.mlp = RMSNorm(config), MLP(config)

    def forward(self, x, rotation, past):
        mixed, cache = self.self_attn(self.input_layernorm(x), rotation, past)
        x = x + mixed
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Llama(nn.Layer):
    def __init__(self, config):
        super().__init__()
        self.config = config
        width, vocabulary = config["hidden_size"], config["vocab_size"]
        self.embed_tokens = nn.Embedding(vocabulary, width)
        self.layers = nn.LayerList(Block(config) for _ in range(config["num_hidden_layers"]))
        self.norm = RMSNorm(config)
        if not config.get("tie_word_embeddings"):
            self.lm_head = nn.Embedding(vocabulary, width)

    def forward(self, ids, past=None):
        """The next token's logits and the cache, after a prompt, or after `past` and one id."""
        x, start = self.embed_tokens(ids), 0 if past is None else past[0][0].shape[0]
        head_dim, base = self.config["head_dim"], self.config["rope_theta"]
        speeds = 1 / base ** (dy2st.arange(0, head_dim, 2, "float32") / head_dim)
        angles = (dy2st.arange(ids.shape[0]) + start).astype("float32")[:, None, None] * speeds
        rotation, cache = (angles.cos().astype(x.dtype), angles.sin().astype(x.dtype)), []
        for index, layer in enumerate(self.layers):
            x, entry = layer(x, rotation, None if past is None else past[index])
            cache.append(entry)
        head = getattr(self, "lm_head", self.embed_tokens)
        logits = dy2st.matmul(self.norm(x[-1]), head.weight, transpose_y=True)
        return logits.astype("float32"), cache


def choose(logits, temperature, top_k, top_p):
    """Draw from the fewest of the `top_k` likeliest tokens whose chances add up to `top_p`."""
    if temperature == 0:
        return logits.argmax(keepdim=True)
    logits, ids = logits.topk(top_k)
    chances = F.softmax(logits / temperature)
    kept = dy2st.where(chances.cumsum() - chances < top_p, chances, 0.0)
    return ids[dy2st.multinomial(kept)]


def generator_of(model, top_k=50, stream=None):
    """Make `generate`, which returns the new ids, and prints each to `stream` as it comes."""
    top_k = min(top_k, model.config["vocab_size"])

    @dy2st.to_static
    @dy2st.no_grad()
    def reply(padded, length, most, temperature, top_p):
        logits, cache = model(padded[:length])
        token, ids = choose(logits, temperature, top_k, top_p), []
        while not dy2st.isin(token, dy2st.to_tensor(model.config["eos_token_id"])):
            ids.append(int(token))
            if stream is not None:
                print(ids[-1], file=stream)
            if len(ids) == most:
                break
            logits, cache = model(token, cache)
            token = choose(logits, temperature, top_k, top_p)
        return ids

    def generate(prompt, most, temperature=0.0, top_p=1.0):
        # All are tensors of fixed shapes, so that the first build is the only one.
        padded = dy2st.zeros([model.config["max_position_embeddings"]], "int64")
        padded[: len(prompt)] = dy2st.to_tensor(prompt)
        return reply(
            padded, *map(dy2st.to_tensor, (len(prompt), most, float(temperature), float(top_p)))
        )

    generate.compiled = reply
    return generate


def export(model, top_k, folder):
    """Write the same loop as C, which takes the ids of a prompt and gives those of the reply."""
    reply, spec = generator_of(model, top_k).compiled, dy2st.static.InputSpec

    def generate(prompt, most, temperature, top_p):
        return reply(prompt, prompt.shape[0], most, temperature, top_p)

    settings = spec([], "int64"), spec([], "float32"), spec([], "float32")
    dy2st.standalone.export(generate, folder, [spec([None], "int64"), *settings])


class TextStream:
    """A file to which ids are printed, and which shows their text as soon as it is whole."""

    def __init__(self, tokenizer):
        self.decoder = tokenizer.decode_stream()

    def write(self, ids):
        for token in ids.split():
            print(self.decoder.step(int(token)) or "", end="", flush=True)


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


def read_config(name):
    config = json.loads(Path(find(name, "config.json")).read_text())
    config |= config.get("rope_parameters") or {}
    usual = {"model_type": "llama", "hidden_act": "silu", "attention_bias": False}
    usual |= {"mlp_bias": False, "rope_scaling": None, "rope_type": "default"}
    for key, value in usual.items():
        if config.get(key, value) != value:
            fail(f"{name} has {key} = {config[key]!r}, and only {value!r} is implemented here.")
    heads = config["num_attention_heads"]
    defaults = {"head_dim": config["hidden_size"] // heads, "num_key_value_heads": heads}
    return defaults | {"rope_theta": 10000.0} | config


def load(name, dtype="float32"):
    with dy2st.LazyGuard():
        model = Llama(read_config(name)).to(dtype=dtype)
    weights = {
        key.removeprefix("model."): tensor.T if key.endswith("_proj.weight") else tensor
        for key, tensor in dy2st.load(find(name, "model.safetensors")).items()
    }
    missing, _ = model.set_state_dict(weights)
    if missing:
        fail(f"the weights of {name} do not fit its config.json, beginning with {missing[0]}.")
    return model.eval()


def fail(message):
    sys.exit(f"generate_llama.py: {message}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=MODEL, help="a hub name or a folder")
    parser.add_argument("--prompt", action="append", help="give it again for another reply")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, with no chat form")
    parser.add_argument("--tokens", type=int, default=200, metavar="N", help="the most to add")
    parser.add_argument("--temperature", type=float, default=0, help="0, the default, is greedy")
    parser.add_argument("--top-k", type=int, default=50, metavar="K")
    parser.add_argument("--top-p", type=float, default=1, metavar="P")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", default="float32", choices=["float32", "bfloat16"])
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    parser.add_argument("--export", metavar="DIR", help="write the loop as C, in place of a reply")
    options = parser.parse_args()
    if min(options.tokens, options.top_k) < 1:
        parser.error("--tokens and --top-k must be at least 1.")
    if not (options.temperature >= 0 and 0 < options.top_p <= 1):
        parser.error("--temperature cannot be negative, and --top-p is above 0 and at most 1.")
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))
    if options.export:
        export(load(options.model, options.dtype), options.top_k, options.export)
        return

    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(find(options.model, "tokenizer.json")).compile()
    if not options.raw and tokenizer.token_to_id("<|im_start|>") is None:
        fail(f"{options.model} does not know the chat form of SmolLM2. Pass --raw.")
    model, stream = load(options.model, options.dtype), TextStream(tokenizer)
    generate = generator_of(model, options.top_k, stream)
    dy2st.seed(options.seed)
    for text in options.prompt or ["Why is the sky blue?"]:
        prompt = list(tokenizer.encode(text if options.raw else CHAT.format(text)).ids)
        room = model.config["max_position_embeddings"] - len(prompt)
        if not prompt or room < 1:
            fail(f"a prompt takes 1 to {room + len(prompt) - 1} tokens, not {len(prompt)}.")
        stream.decoder = tokenizer.decode_stream()
        generate(prompt, min(options.tokens, room), options.temperature, options.top_p)
        print()


if __name__ == "__main__":
    main()
