#!/usr/bin/env python3
"""Times the exported `resnet-infer` against the hand-built graph, both under ONNX Runtime.

It first lists the nodes that the runtime makes of each. OMP_NUM_THREADS sets its threads.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import everyday
import numpy as np
import onnx
import onnxruntime
import with_onnxruntime
import with_paddle_api
from workload import Tensor, Workload

import dy2st

CALLS_A_TURN = 8


def forward_of(work: Workload) -> Callable[..., Tensor]:
    """The workload's model on dy2st, with its weights bound."""
    ops, (p, _) = with_paddle_api.namespace(dy2st), with_paddle_api.load(dy2st, work)
    p |= {name: dy2st.to_tensor(value) for name, value in work.buffers.items()}
    return lambda *batch: work.model(ops, p, *batch)


def started(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", 0))
    options.log_severity_level, options.optimized_model_filepath = 3, f"{file}.optimised"
    # Or the threads of the session that waits would take cores from the one that runs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
    nodes = Counter(node.op_type for node in onnx.load(f"{file}.optimised").graph.node)
    print(f"{file.stem:>12}:", ", ".join(f"{n} {kind}" for kind, n in sorted(nodes.items())))
    return session


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20, help="with 0, nothing is timed")
    rounds, work = parser.parse_args().rounds, everyday.make_resnet_infer()
    (image,), forward = work.batches[0], forward_of(work)
    shapes = {"exported": image.shape, "open-batch": (None, *image.shape[1:])}
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(with_onnxruntime.model_of(work), f"{folder}/hand-built.onnx")
        for name, shape in shapes.items():
            spec = dy2st.static.InputSpec(shape, name="x")
            dy2st.onnx.export(forward, f"{folder}/{name}", [spec])
        sessions = {n: started(Path(folder, f"{n}.onnx")) for n in ("hand-built", *shapes)}
    feeds = {name: {each.get_inputs()[0].name: image} for name, each in sessions.items()}
    wanted, *others = (each.run(None, feeds[name])[0] for name, each in sessions.items())
    for found in others:
        np.testing.assert_allclose(found, wanted, atol=1e-4 * abs(wanted).max())
    times: dict[str, list[float]] = {name: [] for name in sessions}
    for _ in range(rounds):
        for name, session in sessions.items():
            for _ in range(CALLS_A_TURN):
                start = time.perf_counter()
                session.run(None, feeds[name])
                times[name].append(time.perf_counter() - start)
    for name in times if rounds else ():
        own, base = statistics.median(times[name]), statistics.median(times["hand-built"])
        print(f"{name:>12}: {own * 1e3:.2f} ms, {own / base:.3f} of the hand-built graph's time")


if __name__ == "__main__":
    main()
