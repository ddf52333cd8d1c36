"""PaddleNLP's transformers, two layers deep."""

import importlib

from cases import Case, integers

PACKAGES = ["paddlenlp.transformers"]
UNUSED = """
    aistudio_sdk blobfile datasets dill fastapi huggingface_hub jieba multiprocess omegaconf
    paddle2onnx paddlefsl pydantic seqeval tiktoken tokenizers typer uvicorn
""".split()


SIZES = {
    "vocab_size": 120,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
GROUPED = {**SIZES, "num_key_value_heads": 2}
NATIVE = "BertForMaskedLM LlamaForCausalLM GPTForCausalLM ErnieForSequenceClassification".split()


def case(name, settings, labels=None):
    """`labels` is their shape, for a model that computes its loss."""

    def build():
        kind = getattr(importlib.import_module(PACKAGES[0]), name)
        return kind(kind.config_class(**settings))

    def inputs():
        ids = integers(100, 2, 16) + 5
        ids[1, 12:] = 0  # padding
        return [{"input_ids": ids, **({"labels": integers(2, *labels)} if labels else {})}]

    return name, Case(build, inputs, lambda model, given: model(**given), native=name in NATIVE)


MODELS = dict(
    [
        case("BertForMaskedLM", SIZES, (2, 16)),
        case("ErnieForSequenceClassification", SIZES, (2,)),
        case("RobertaForTokenClassification", SIZES, (2, 16)),
        case("AlbertModel", SIZES),
        case("ElectraModel", SIZES | {"embedding_size": 32}),
        case("RoFormerModel", SIZES | {"embedding_size": 64}),
        case("DebertaV2Model", SIZES),
        case("LlamaForCausalLM", GROUPED, (2, 16)),
        case("Qwen2ForCausalLM", GROUPED, (2, 16)),
        case("MistralForCausalLM", GROUPED),
        case("GemmaForCausalLM", GROUPED | {"head_dim": 16}),
        case("GPTForCausalLM", SIZES, (2, 16)),
        case("OPTForCausalLM", SIZES | {"word_embed_proj_dim": 64}),
        case("BloomForCausalLM", {"vocab_size": 120, "hidden_size": 64, "n_layer": 2, "n_head": 4}),
        case(
            "T5ForConditionalGeneration",
            {"vocab_size": 120, "d_model": 64, "d_kv": 16, "d_ff": 128, "num_layers": 2}
            | {"bos_token_id": 0, "decoder_start_token_id": 0},
            (2, 8),
        ),
        case(
            "BartModel",
            {"vocab_size": 120, "d_model": 96, "encoder_layers": 2, "decoder_layers": 2},
        ),
    ]
)
