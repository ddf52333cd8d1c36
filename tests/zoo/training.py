"""Trains FastSpeech2 with the script in PaddleSpeech's wheel, by `dy2st run`, on made-up speech.

Half way, the run stops and resumes from its checkpoint. The loss on unseen speech must fall.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import yaml
from models.speech import MELS, SMALL

SCRIPT = Path(importlib.util.find_spec("paddlespeech").origin).with_name("t2s")
SCRIPT /= "exps/fastspeech2/train.py"
PHONES, EPOCHS = 12, 20
MOST_LEFT = 0.5  # of the first epoch's loss

# Python runs this before the script. It mocks the libraries that only other models use.
STARTUP = """
import sys, worker
from models.speech import UNUSED
sys.addaudithook(worker.forbid_network)
sys.meta_path.append(worker.Mocks(UNUSED))
"""


def make_data(folder):
    """Each phone has its own length, spectrum, pitch and energy."""
    random, records = np.random.default_rng(0), []
    sounds = random.standard_normal([PHONES, MELS + 2], np.float32)
    for index in range(40):
        text = random.integers(1, PHONES - 1, random.integers(4, 8))
        durations = 1 + text % 3
        record = {"text": text.tolist(), "text_lengths": len(text)}
        record |= {"durations": durations.tolist(), "speech_lengths": int(durations.sum())}
        spectra, pitch, energy = np.split(sounds[text], [MELS, MELS + 1], axis=1)
        arrays = {"speech": spectra.repeat(durations, axis=0), "pitch": pitch, "energy": energy}
        for name, array in arrays.items():
            record[name] = f"{name}{index}.npy"
            np.save(folder / record[name], array)
        records.append(json.dumps(record))
    (folder / "train.jsonl").write_text("\n".join(records[:32]))
    (folder / "dev.jsonl").write_text("\n".join(records[32:]))
    (folder / "phones.txt").write_text("\n".join(f"p{phone} {phone}" for phone in range(PHONES)))


def settings(epochs):
    predictors = {f"{name}_predictor_chans": 32 for name in ("duration", "pitch", "energy")}
    return {
        "seed": 1,
        "n_mels": MELS,
        "batch_size": 4,
        "num_workers": 1,
        "max_epoch": epochs,
        "num_snapshots": 2,
        "model": SMALL | predictors,
        "optimizer": {"optim": "adam", "learning_rate": 0.005},
        "updater": {"use_masking": True},
    }


def main():
    command = [sys.executable, "-m", "dy2st", "run", SCRIPT, "--config", "config.yml"]
    command += ["--train-metadata", "train.jsonl", "--dev-metadata", "dev.jsonl", "--ngpu", "0"]
    command += ["--phones-dict", "phones.txt", "--output-dir", "output"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        make_data(folder)
        (folder / "sitecustomize.py").write_text(STARTUP)
        paths = [name, str(Path(__file__).resolve().parent), os.environ.get("PYTHONPATH")]
        changes = {"HOME": name, "PYTHONPATH": os.pathsep.join(filter(None, paths))}
        for epochs in (EPOCHS // 2, EPOCHS):
            (folder / "config.yml").write_text(yaml.safe_dump(settings(epochs)))
            run = subprocess.run(
                command, cwd=folder, env=os.environ | changes, capture_output=True, text=True
            )
            if run.returncode:
                return run.stdout + run.stderr
        log = (folder / "output/worker_0.log").read_text()
    # The evaluator logs each of the two unseen batches, at the end of each epoch.
    losses = np.float64(re.findall(r"Evaluate: .* loss: ([\w.]+)", log)).reshape(EPOCHS, 2).mean(1)
    print("The loss on unseen speech, by epoch:", losses.round(2))
    return None if losses[-1] < MOST_LEFT * losses[0] else "It did not learn."


if __name__ == "__main__":
    sys.exit(main())
