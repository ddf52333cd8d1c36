"""The examples, but for the training of a GPT, run as a user runs them."""

import json
import re
import runpy
from pathlib import Path

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F

EXAMPLES = Path(__file__).parents[2] / "examples"
GPT2 = EXAMPLES / "generate_gpt2.py"
DISTILGPT2 = json.loads(Path(__file__).with_name("distilgpt2.json").read_text())
LLAMA = EXAMPLES / "generate_llama.py"
SMOLLM2 = json.loads(Path(__file__).with_name("smollm2.json").read_text(encoding="utf-8"))


def logits_of(model, ids):
    """Eagerly, and with nothing cached from an earlier call."""
    with dy2st.no_grad():
        return model(dy2st.to_tensor(ids), dy2st.arange(len(ids)), model.empty_caches(len(ids)))


def generated(launch, ranks, prompt, count, *options):
    ids = ",".join(map(str, prompt))
    job = launch(ranks, GPT2, "--prompt-ids", ids, "--tokens", count, *options, seconds=600)
    return json.loads(job.stdout.splitlines()[-1])


def write_tiny_gpt2(folder, end_token):
    rng, width = np.random.default_rng(0), 8
    matrices = {
        "attn.c_attn": (1, 3),
        "attn.c_proj": (1, 1),
        "mlp.c_fc": (1, 4),
        "mlp.c_proj": (4, 1),
    }
    shapes = {"wte.weight": (31, width), "wpe.weight": (16, width)}
    for name in ("ln_f", "h.0.ln_1", "h.0.ln_2"):
        shapes |= {f"{name}.weight": (width,), f"{name}.bias": (width,)}
    for name, (rows, columns) in matrices.items():
        shapes[f"h.0.{name}.weight"] = (rows * width, columns * width)
        shapes[f"h.0.{name}.bias"] = (columns * width,)
    weights = {
        name: dy2st.to_tensor(rng.normal(size=shape), "float32") for name, shape in shapes.items()
    }
    weights["wpe.weight"] *= 20  # or it would repeat one token
    dy2st.save(weights, folder / "model.safetensors")
    config = {"n_embd": width, "n_head": 2, "n_layer": 1, "n_positions": 16, "vocab_size": 31}
    config |= {"layer_norm_epsilon": 1e-5, "eos_token_id": end_token}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize("ranks", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_the_cached_loop_gives_the_greedy_ids_up_to_the_end_token(launch, tmp_path, ranks):
    write_tiny_gpt2(tmp_path, end_token=0)
    model, ids = runpy.run_path(str(GPT2))["load"](str(tmp_path)), [3, 1, 4]
    for _ in range(10):
        ids.append(int(logits_of(model, ids)[-1].argmax()))
    new = ids[3:]
    end_token = list(dict.fromkeys(new[:-1]))[-1]
    assert new.index(end_token) > 2
    write_tiny_gpt2(tmp_path, end_token)

    assert (
        generated(launch, ranks, ids[:3], 10, "--model", tmp_path)
        == new[: new.index(end_token) + 1]
    )


@pytest.mark.download
def test_distilgpt2_gives_the_recorded_logits_and_loss():
    model = runpy.run_path(str(GPT2))["load"](DISTILGPT2["model"])
    top, top_ids = logits_of(model, DISTILGPT2["prompt_ids"])[-1].topk(5)
    sentence = DISTILGPT2["sentence_ids"]
    loss = F.cross_entropy(logits_of(model, sentence)[:-1], dy2st.to_tensor(sentence[1:]))

    assert top_ids.tolist() == DISTILGPT2["top5_ids"]
    assert top.tolist() == pytest.approx(DISTILGPT2["top5_logits"], abs=1e-3)
    assert float(loss) == pytest.approx(DISTILGPT2["loss"], abs=1e-4)


@pytest.mark.download
def test_distilgpt2_writes_the_recorded_text(launch):
    job = launch(None, GPT2, "--prompt", DISTILGPT2["prompt"], "--tokens", 20, seconds=600)

    assert job.stdout == DISTILGPT2["prompt"] + DISTILGPT2["greedy_text"] + "\n"


@pytest.mark.download
def test_distilgpt2_gives_the_recorded_ids_when_split_across_ranks(launch):
    assert generated(launch, 2, DISTILGPT2["prompt_ids"], 20) == DISTILGPT2["greedy_ids"]


@pytest.mark.download
def test_smollm2_gives_and_streams_the_greedy_tokens_of_transformers_in_one_build(capsys):
    from tokenizers import Tokenizer

    example = runpy.run_path(str(LLAMA))
    tokenizer = Tokenizer.from_file(example["find"](SMOLLM2["model"], "tokenizer.json")).compile()
    model, stream = example["load"](SMOLLM2["model"]), example["TextStream"](tokenizer)
    generate = example["generator_of"](model, stream=stream)

    for chat in SMOLLM2["chats"]:
        prompt = list(tokenizer.encode(example["CHAT"].format(chat["prompt"])).ids)
        assert prompt == chat["prompt_ids"]
        assert generate(prompt, SMOLLM2["tokens"]) == chat["ids"]
        assert capsys.readouterr().out == chat["text"]
    # Only the likeliest token is within such a top-p, however hot the draw.
    assert generate(prompt, SMOLLM2["tokens"], temperature=2, top_p=1e-6) == chat["ids"]
    assert generate(prompt, SMOLLM2["tokens"], temperature=2) != chat["ids"]
    assert [line[:5] for line in generate.compiled.history].count("build") == 1


@pytest.mark.download
def test_smollm2_answers_in_bfloat16(launch):
    # The likeliest token must lead by more than bfloat16's step, which is 1/8 in such logits.
    question = "--prompt", "What is the capital of France?"
    job = launch(None, LLAMA, "--dtype", "bfloat16", "--tokens", 6, *question, seconds=600)

    assert job.stdout == "The capital of France is Paris\n"


@pytest.mark.slow
def test_the_digits_classifier_is_accurate_and_takes_both_exits(launch):
    last = launch(None, EXAMPLES / "classify_digits.py", seconds=300).stdout.splitlines()[-1]
    accuracy, early = map(float, re.findall(r"([\d.]+)%", last))

    assert accuracy > 97
    assert 10 < early < 95


def test_the_neural_ode_learns_and_adapts_its_step(launch):
    output = launch(None, EXAMPLES / "neural_ode.py", "--steps", 100).stdout
    losses, steps = np.array(re.findall(r"loss ([\d.]+), (\d+) solver", output), float).T

    assert losses[-1] < losses[0] / 100
    assert len(set(steps)) > 1


@pytest.mark.slow
def test_the_mixture_of_experts_learns_drops_nothing_and_is_built_twice(launch):
    output = launch(None, EXAMPLES / "mixture_of_experts.py", "--steps", 100).stdout
    steps = re.findall(r"loss ([\d.]+), (\d+) tokens, by expert (.*)", output)
    losses, tokens, counts = zip(*(map(json.loads, step) for step in steps), strict=True)

    assert losses[-1] < losses[0] / 20
    assert len(set(tokens)) > 2
    assert [sum(each) for each in counts] == [2 * each for each in tokens]
    assert re.findall(r"^build (\d+)", output, re.MULTILINE) == ["1", "2"]
