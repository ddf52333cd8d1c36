"""Builds an exported folder, and runs its program on NumPy arrays."""

import subprocess
from pathlib import Path

import numpy as np

import dy2st

STRICT = "-Werror -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all"


def make(folder, *settings):
    done = subprocess.run(["make", "-s", "-C", folder, *settings], capture_output=True, text=True)
    assert done.returncode == 0 and not done.stderr, done.stderr[-4000:]


def leaves(result):
    if isinstance(result, (tuple, list, dict)):
        parts = result.values() if isinstance(result, dict) else result
        return [leaf for part in parts for leaf in leaves(part)]
    if isinstance(result, dy2st.Tensor):
        return [(result.astype("float32") if result.dtype == dy2st.bfloat16 else result).numpy()]
    return [] if result is None else [np.asarray(result)]


class Built:
    def __init__(self, folder, *settings, launcher=()):
        self.folder, self.launcher = Path(folder), launcher
        make(folder, *settings)

    def attempt(self, *inputs, options=(), **keywords):
        """An input is an array, a tensor or the path of a file."""
        paths = [
            x if isinstance(x, Path) else self.folder / f"input{index}.npy"
            for index, x in enumerate(inputs)
        ]
        for path, x in zip(paths, inputs, strict=True):
            if path is not x:
                np.save(path, x.numpy() if isinstance(x, dy2st.Tensor) else x)
        command = [*self.launcher, self.folder / "run", *paths, "-o", self.folder / "out"]
        command += map(str, options)
        return subprocess.run(command, capture_output=True, text=True, timeout=300, **keywords)

    def __call__(self, *inputs, options=()):
        done = self.attempt(*inputs, options=options)
        assert done.returncode == 0, done.stderr[-4000:]
        self.printed = done.stdout, done.stderr
        paths = sorted(self.folder.glob("out/*.npy"), key=lambda path: int(path.stem))
        return [*map(np.load, paths)]

    def failure(self, *inputs, options=(), **keywords):
        done = self.attempt(*inputs, options=options, **keywords)
        assert done.returncode == 1 and done.stderr.count("\n") == 1, done.stderr[-4000:]
        return done.stderr

    def check(self, function, *inputs, options=(), tolerance=2e-5):
        """Its outputs are those of `function`, run eagerly."""
        found = self(*inputs, options=options)
        expected = leaves(function(*map(dy2st.to_tensor, inputs)))
        assert len(found) == len(expected)
        for index, (x, y) in enumerate(zip(found, expected, strict=True)):
            limits = (tolerance, tolerance) if y.dtype.kind in "fc" else (0, 0)
            np.testing.assert_allclose(x, y, *limits, err_msg=f"output {index}", strict=True)
