"""Runs one zoo's models on Paddle or on dy2st, and writes a result for each. run.py starts it."""

import dataclasses
import gc
import importlib
import importlib.machinery
import json
import os
import pickle
import random
import statistics
import sys
import time
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import cases
import numpy as np
import scipy.linalg

# Of a tensor's norm. A ReLU that rounding tips over moves a gradient far more than an output.
OUTPUT_TOLERANCE, GRADIENT_TOLERANCE = 1e-3, 1e-2
MOST_KEPT = 20_000  # elements of each tensor, evenly spread


class Mocks:
    """Imports the packages that a zoo does not use here as mocks, if they are not installed."""

    def __init__(self, packages):
        self.packages = packages

    def find_spec(self, name, path, target=None):
        is_mocked = name.partition(".")[0] in self.packages
        return importlib.machinery.ModuleSpec(name, self, is_package=True) if is_mocked else None

    def create_module(self, spec):
        return mock.MagicMock(__name__=spec.name, __path__=[], __spec__=spec, __version__="99.0")

    def exec_module(self, module):
        pass


def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo"):
        raise RuntimeError("A zoo may not download anything: build the model with random weights.")


def as_tensors(tree):
    if isinstance(tree, dict):
        return {key: as_tensors(item) for key, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree)(map(as_tensors, tree))
    return paddle.to_tensor(tree) if isinstance(tree, np.ndarray) else tree


def tensors_in(tree):
    if isinstance(tree, Mapping):
        tree = list(tree.values())
    elif dataclasses.is_dataclass(tree):
        tree = list(vars(tree).values())
    if isinstance(tree, (list, tuple)):
        return [tensor for item in tree for tensor in tensors_in(item)]
    return [tree] if isinstance(tree, paddle.Tensor) else []


def kept(tensor):
    array = tensor.numpy()
    return array.shape, array.ravel()[:: array.size // MOST_KEPT | 1].copy()


def built(case):
    paddle.seed(0), np.random.seed(0), random.seed(0)
    with paddle.utils.unique_name.guard():  # Paddle lets a parameter's name be used only once.
        return case.build()


def first_values(model):
    """The mean and spread of each entry of the state, and the entry itself unless it is trained."""
    found = {}
    for key, tensor in model.state_dict().items():
        shape, sample = kept(tensor)
        exact = tensor.numpy() if tensor.stop_gradient else None
        found[key] = shape, sample.mean(), sample.std(), exact
    return found


def give_weights(model, first):
    """The same weights on both sides, spread as Paddle's were. None is left constant."""
    for key, tensor in model.state_dict().items():
        shape, mean, spread, values = first[key]
        if values is None:
            values = (mean + (spread or 0.02) * cases.noise(key, shape)).astype(mean.dtype)
        tensor.set_value(np.asarray(values))


def backward(outputs):
    """From a loss that weighs each element of each output in its own way."""
    losses = []
    for index, output in enumerate(outputs):
        if not output.stop_gradient:
            flat = (paddle.as_real(output) if output.is_complex() else output).flatten()
            weights = paddle.cos(paddle.arange(flat.shape[0]).astype("float32") + index)
            losses.append((flat.astype("float32") * weights).sum())
    if losses:
        paddle.add_n(losses).backward()


def forward_of(case, model):
    def forward(*inputs):
        return tensors_in(case.call(model, *inputs))

    return forward


def step_of(forward):
    def step(*inputs):
        outputs = forward(*inputs)
        backward(outputs)
        return [output.detach() for output in outputs]

    return step


def compiled(function):
    warnings.simplefilter("error", paddle.jit.FallbackWarning)
    warnings.filterwarnings("error", "dy2st runs compiled functions on its interpreter")
    return paddle.jit.to_static(function, full_graph=True)


def answers(case, model, first, step):
    give_weights(model, first)
    model.train() if case.training else model.eval()
    model.clear_gradients(False)
    outputs = step(*as_tensors(case.inputs()))
    if not outputs:
        raise AssertionError("The model returned no tensor.")
    named = model.named_parameters()
    grads = {key: kept(p.grad) for key, p in named if not p.stop_gradient and p.grad is not None}
    return {f"output {index}": kept(x) for index, x in enumerate(outputs)}, grads


def shapes_in_other_mode(case, model):
    model.eval() if case.training else model.train()
    with paddle.no_grad():
        return [list(x.shape) for x in forward_of(case, model)(*as_tensors(case.inputs()))]


def worst_error(found, expected, tolerance, floor):
    """Raise unless all agree. A tensor counts as at least `floor` times the largest in size."""

    def size(x):
        # By BLAS, whose squares do not overflow.
        return scipy.linalg.norm(x[np.isfinite(x)]) / np.sqrt(max(x.size, 1))

    def wide(x):
        return x.astype(np.result_type(x, np.float64))

    least = floor * max((size(wide(x)) for _, x in expected.values()), default=0.0) + 1e-30
    worst = 0.0
    for key in {**expected, **found}:
        # Paddle gives zeros for some gradients that do not exist.
        shape, some = expected.get(key) or found[key]
        (got_shape, got), (shape, want) = (
            side.get(key, (shape, np.zeros_like(some))) for side in (found, expected)
        )
        assert (got_shape, got.dtype) == (shape, want.dtype), (
            f"{key} is {got.dtype}{list(got_shape)}, not {want.dtype}{list(shape)}"
        )
        finite = np.isfinite(want)
        assert finite.any() or not want.size, f"{key} is not finite in the reference"
        assert (np.isfinite(got) == finite).all(), f"{key} is not finite in the same places"
        error = size(wide(got[finite]) - want[finite]) / max(size(wide(want)), least)
        assert error <= tolerance, f"{key} is off by {error:.2g} of its norm"
        worst = max(worst, error)
    return worst


def compared(found, expected):
    assert found[0].keys() == expected[0].keys(), "The number of outputs differs."
    return {
        "outputs": worst_error(found[0], expected[0], OUTPUT_TOLERANCE, 0.0),
        "gradients": worst_error(found[1], expected[1], GRADIENT_TOLERANCE, 1e-3),
    }


def check_first_values(found, expected):
    assert found.keys() == expected.keys(), f"Keys differ: {[*found.keys() ^ expected.keys()][:4]}"
    for key, (shape, mean, spread, _) in expected.items():
        got_shape, got_mean, got_spread, _ = found[key]
        assert got_shape == shape, f"{key} has the shape {got_shape}, not {shape}"
        if np.prod(shape) >= 1000 or (np.prod(shape) > 1 and spread == 0):
            off = max(abs(got_mean - mean), abs(got_spread - spread))
            assert off <= 0.25 * spread + 1e-5 * abs(mean), (
                f"{key} starts at {got_mean:.3g} ± {got_spread:.3g}, not {mean:.3g} ± {spread:.3g}"
            )


def seconds_a_step(case, model, step):
    inputs, times, start = as_tensors(case.inputs()), [], time.perf_counter()
    while len(times) < 4 or time.perf_counter() - start < 1:
        before = time.perf_counter()
        model.clear_gradients(False)
        step(*inputs)
        times.append(time.perf_counter() - before)
        start += times[0] * (len(times) == 1)
    return {"seconds": statistics.median(times[1:])}


def run(stage, case, recording):
    model = built(case)
    forward = forward_of(case, model)
    step = step_of(forward)
    if stage == "paddle":
        first = first_values(model)
        expected = answers(case, model, first, step)
        shapes = shapes_in_other_mode(case, model) if case.both_modes else None
        recording.write_bytes(pickle.dumps((first, expected, shapes)))
        return {}
    first, expected, shapes = pickle.loads(recording.read_bytes())
    if stage.startswith("time"):
        give_weights(model, first)
        model.train() if case.training else model.eval()
        return seconds_a_step(case, model, compiled(step) if stage == "time" else step)
    if stage == "eager":
        check_first_values(first_values(model), first)
        result = compared(answers(case, model, first, step), expected)
        if case.both_modes and (found := shapes_in_other_mode(case, model)) != shapes:
            raise AssertionError(f"The other mode gives the shapes {found}, not {shapes}")
        return result
    eager = answers(case, model, first, step)
    # Backward follows the compiled call, as in Paddle; in C it is inside, as it is when timed.
    step = compiled(step) if stage == "native" else step_of(compiled(forward))
    return compared(answers(case, model, first, step), eager)


def main(folder, stage, zoo_name, *names):
    global paddle
    zoo = cases.zoo(zoo_name)
    sys.addaudithook(forbid_network)
    sys.meta_path.append(Mocks(zoo.UNUSED))
    if "paddle" not in stage:
        importlib.import_module("dy2st.compat").install()
    paddle = importlib.import_module("paddle")
    getattr(zoo, "prepare", lambda: None)()
    for package in zoo.PACKAGES:
        importlib.import_module(package)
    for name in names:
        stem = Path(folder, "results", zoo_name, name)
        report = Path(f"{stem}.{stage}.json")
        report.write_text(json.dumps({"error": "The process died."}))
        start = time.process_time()
        try:
            result = run(stage, zoo.MODELS[name], Path(f"{stem}.pickle"))
        except Exception as error:
            message = f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
            result = {"error": message, "traceback": traceback.format_exc()}
        report.write_text(json.dumps(result | {"cpu": time.process_time() - start}))
        line = result.get("error") or "  ".join(f"{key} {x:.2g}" for key, x in result.items())
        os.write(REPORTS, f"{stage:12}{zoo_name}/{name}  {line[:200]}\n".encode())
        gc.collect()


if __name__ == "__main__":
    REPORTS = os.dup(1)
    os.dup2(2, 1)  # The zoos print a great deal.
    main(*sys.argv[1:])
