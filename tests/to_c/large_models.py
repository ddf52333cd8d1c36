"""A real model as C, which takes too long for the suite. `make c-sweep` runs it."""

import json
import runpy
from pathlib import Path

import numpy as np
from built import Built

ROOT = Path(__file__).parents[2]


def test_smollm2_gives_the_greedy_tokens_of_transformers(tmp_path):
    recorded = json.loads((ROOT / "tests" / "nn" / "smollm2.json").read_text(encoding="utf-8"))
    example = runpy.run_path(str(ROOT / "examples" / "generate_llama.py"))
    example["export"](example["load"](recorded["model"]), 50, tmp_path)
    program = Built(tmp_path)

    for chat in recorded["chats"]:
        inputs = np.array(chat["prompt_ids"]), np.int64(recorded["tokens"]), *np.float32([0, 1])
        assert program(*inputs)[0].tolist() == chat["ids"]
