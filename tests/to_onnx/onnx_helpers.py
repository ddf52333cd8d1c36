"""Exports, checks the file, and compares ONNX Runtime's results with dy2st's."""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as errors

import dy2st
from dy2st._nested import map_leaves
from dy2st.jit.saved.entries import Entry, Port
from dy2st.onnx._complexes import as_real
from dy2st.onnx._model import model_of
from dy2st.onnx._writing import write
from dy2st_core.ops.lists import Stack
from dy2st_core.runtime.interpreter import interpret

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tests" / "native"))  # for its random Programs

RUN_ERRORS = (errors.Fail, errors.InvalidArgument, errors.RuntimeException)


class Exported:
    def __init__(self, file):
        onnx.checker.check_model(file, full_check=True)
        self.model = onnx.load(file, load_external_data=False)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        self.session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])

    @property
    def kinds(self):
        """Those of the nodes of all graphs."""
        graphs, kinds = [self.model.graph], []
        for graph in graphs:
            kinds += [node.op_type for node in graph.node]
            graphs += [a.g for node in graph.node for a in node.attribute if a.HasField("g")]
        return kinds

    def __call__(self, *arrays, **state):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(
            None, dict(zip(names, (as_real(np.asarray(x)) for x in arrays), strict=True)) | state
        )

    def check(self, function, *arrays, tolerance=1e-5):
        """Compare with the eager `function`."""
        leaves = []
        map_leaves(leaves.append, function(*map(dy2st.to_tensor, arrays)))
        outputs = zip(self.session.get_outputs(), self(*arrays), strict=True)
        results = [out for port, out in outputs if not port.name.endswith(".next")]
        found = [x for out in results for x in (out if isinstance(out, list) else [out])]
        for index, (actual, leaf) in enumerate(zip(found, leaves, strict=True)):
            wanted = leaf.numpy() if isinstance(leaf, dy2st.Tensor) else np.asarray(leaf)
            assert_close(actual, wanted, tolerance, tolerance, f"result {index}")


def exported(function, *specs, **options):
    """A spec may be just the shape of float32 data."""
    specs = [dy2st.static.InputSpec(s) if isinstance(s, list) else s for s in specs]
    with tempfile.TemporaryDirectory() as folder:
        dy2st.onnx.export(function, f"{folder}/model", specs, **options)
        return Exported(f"{folder}/model.onnx")


def exported_program(program):
    inputs = [Port(f"x{i}", param.type) for i, param in enumerate(program.block.params)]
    count = len(program.block.results) - len(program.updates)
    results = [Port(f"y{i}", v.type) for i, v in enumerate(program.block.results[:count])]
    with tempfile.TemporaryDirectory() as folder:
        write(model_of(Entry("f", program, inputs, results, []), None), Path(folder, "f.onnx"))
        return Exported(f"{folder}/f.onnx")


def assert_close(actual, wanted, relative, absolute, note):
    if isinstance(wanted, Stack):
        for pair in zip(actual, wanted.elements(), strict=True):
            assert_close(*pair, relative, absolute, note)
    elif wanted.dtype.kind == "c":
        assert_close(actual, as_real(wanted), relative, absolute, note)
    elif wanted.dtype.kind == "f":
        np.testing.assert_allclose(actual, wanted, relative, absolute, err_msg=note, strict=True)
    else:
        np.testing.assert_array_equal(actual, wanted, note, strict=True)


def interpreted(program, arrays):
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return interpret(program, arrays)
