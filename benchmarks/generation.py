"""Time examples/generate_llama.py beside llama.cpp, on the same weights and threads.

    micromamba create -y -p /tmp/llama -c conda-forge "llama.cpp=*=cpu*"
    pip install gguf
    python benchmarks/generation.py --llama-bench /tmp/llama/bin/llama-bench

Each reads a prompt and then adds tokens one by one. They take turns, and each one's best round
counts. Only dy2st's time includes choosing the tokens. llama.cpp keeps its default float16 cache.
"""

from __future__ import annotations

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

sys.path.append(str(Path(__file__).parents[1] / "examples"))
import generate_llama as example

import dy2st
from dy2st_core.runtime.settings import thread_count

Rates = tuple[float, float]  # tokens a second: of the prompt, and new ones


def write_gguf(name: str, dtype: str, path: Path) -> None:
    """The model as llama.cpp reads it, with the matrices in `dtype`."""
    import gguf

    config = example.read_config(name)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")  # llama-bench feeds it ids

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, tensor in dy2st.load(example.find(name, "model.safetensors")).items():
        array, own = tensor.astype("float32").numpy(), names.get_name(key, [".weight"])
        if key.endswith(("q_proj.weight", "k_proj.weight")):  # It rotates neighbours, not halves.
            halves = array.reshape(-1, 2, config["head_dim"] // 2, array.shape[1])
            array = halves.swapaxes(1, 2).reshape(array.shape)
        if dtype == "bfloat16" and array.ndim == 2:
            kind = gguf.GGMLQuantizationType.BF16
            writer.add_tensor(own, gguf.quantize(array, kind), raw_dtype=kind)
        else:
            writer.add_tensor(own, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def with_llama_cpp(options: argparse.Namespace, dtype: str, folder: str) -> Callable[[], Rates]:
    write_gguf(options.model, dtype, path := Path(folder, "model.gguf"))

    def rate(*test: object) -> float:
        command = [options.llama_bench, "-m", path, "-t", thread_count(), "-r", 1, "-o", "json"]
        done = subprocess.run([*map(str, (*command, *test))], stdout=subprocess.PIPE, check=True)
        return json.loads(done.stdout)[0]["avg_ts"]

    return lambda: (
        rate("-p", options.prompt, "-n", 0),
        rate("-p", 0, "-d", options.prompt, "-n", options.tokens),
    )


def with_dy2st(options: argparse.Namespace, dtype: str) -> Callable[[], Rates]:
    model = example.load(options.model, dtype)
    model.config["eos_token_id"] = -1  # so that it adds as many tokens as llama.cpp does
    generate = example.generator_of(model)
    prompt = np.random.default_rng(0).integers(model.config["vocab_size"], size=options.prompt)

    def seconds(tokens: int) -> float:
        start = time.perf_counter()
        assert len(generate(prompt, tokens)) == tokens
        return time.perf_counter() - start

    def rates() -> Rates:
        seconds(2)  # builds at first; later it warms up, as llama-bench does
        reading = min(seconds(1) for _ in range(3))
        return options.prompt / reading, options.tokens / (seconds(options.tokens + 1) - reading)

    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default=example.MODEL, help="a hub name or a folder")
    parser.add_argument("--llama-bench", default="llama-bench", metavar="PATH")
    parser.add_argument("--dtype", action="append", choices=["float32", "bfloat16"])
    parser.add_argument("--threads", type=int, help="all cores by default")
    parser.add_argument("--prompt", type=int, default=36, metavar="N", help="its length")
    parser.add_argument("--tokens", type=int, default=128, metavar="N")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not shutil.which(options.llama_bench):
        parser.error(
            f"{options.llama_bench} was not found. The top of this file says how to get it."
        )
    if options.threads:
        os.environ["DY2ST_NUM_THREADS"] = str(options.threads)

    print(f"Tokens a second on {thread_count()} threads\n")
    print("| Weights | Tokens | dy2st | llama.cpp | Ratio |\n|---|---|---|---|---|")
    for dtype in options.dtype or ["float32", "bfloat16"]:
        with tempfile.TemporaryDirectory() as folder:
            contenders = with_dy2st(options, dtype), with_llama_cpp(options, dtype, folder)
            best = np.max([[run() for run in contenders] for _ in range(options.rounds)], axis=0)
        labels = f"{options.prompt} of a prompt", f"{options.tokens} new"
        for label, (own, other) in zip(labels, best.T, strict=True):
            print(
                f"| {dtype} | {label} | {own:.1f} | {other:.1f} | {own / other:.2f} |", flush=True
            )


if __name__ == "__main__":
    main()
