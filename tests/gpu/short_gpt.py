"""The GPT example with a short sample, since each byte takes the emulator a forward pass."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[2] / "examples"))

import train_gpt

train_gpt.SAMPLE_LENGTH = 4
train_gpt.main()
