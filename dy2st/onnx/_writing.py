"""From graphs to checked files. Only this module needs the `onnx` package."""

from __future__ import annotations

import contextlib
import importlib.metadata
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from dy2st.formats.atomic import replacing
from dy2st.onnx._graph import Node, Scope, Wire
from dy2st.onnx._model import Dims, Model

# A protobuf message ends at 2 GiB.
_MOST_BYTES = 2**31 - 2**20
_LEAST_EXTERNAL_BYTES = 1024
_ALIGNMENT = 2**16  # of external data, so that a runtime can map it
_LEAST_IR_VERSION = 8


def newest_opset() -> int:
    return onnx.defs.onnx_opset_version()


def write(model: Model, path: Path) -> None:
    """Write `path`, and the weights as `path.data` if they do not fit in it."""
    root = model.graph.root
    graph, used = _graph(root, model.name, model.dims)
    opsets = [helper.make_opsetid("", model.graph.opset)]
    proto = helper.make_model(
        graph,
        opset_imports=opsets,
        ir_version=max(helper.find_min_ir_version_for(opsets), _LEAST_IR_VERSION),
        producer_name="dy2st",
    )
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        proto.producer_version = importlib.metadata.version("dy2st")
    weights = {name: x for name, x in root.constants.items() if name in used and _is_large(x)}
    _check(proto, weights)
    data = path.with_name(f"{path.name}.data")
    with replacing(path) as scratch, contextlib.ExitStack() as stack:
        if (
            proto.ByteSize() + sum(x.nbytes + 2 * len(n) + 256 for n, x in weights.items())
            < _MOST_BYTES
        ):
            for name, array in weights.items():
                proto.graph.initializer.append(numpy_helper.from_array(array, name))
        else:
            file = stack.enter_context(open(stack.enter_context(replacing(data, False)), "wb"))
            for name, array in weights.items():
                proto.graph.initializer.append(_external(name, array, file, data.name))
        scratch.write_bytes(proto.SerializeToString())


def _is_large(array: np.ndarray[Any, Any]) -> bool:
    return array.nbytes >= _LEAST_EXTERNAL_BYTES


def _check(proto: onnx.ModelProto, weights: dict[str, Any]) -> None:
    """With the weights as inputs, since the checker would copy them several times."""
    inputs, count = proto.graph.input, len(proto.graph.input)
    listed = {each.name for each in inputs}
    for name, array in weights.items():
        if name not in listed:
            inputs.append(helper.make_tensor_value_info(name, _element(array.dtype), array.shape))
    try:
        onnx.checker.check_model(proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise ValueError(f"The model does not pass ONNX's checker: {str(error)[:1000]}") from None
    del inputs[count:]


def _external(name: str, array: Any, file: IO[bytes], location: str) -> onnx.TensorProto:
    file.write(bytes(-file.tell() % _ALIGNMENT))
    tensor = onnx.TensorProto(name=name, dims=array.shape, data_type=_element(array.dtype))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", file.tell()), ("length", array.nbytes)):
        tensor.external_data.add(key=key, value=str(value))
    file.write(np.ascontiguousarray(array).reshape(-1).view("uint8").data)
    return tensor


def _element(dtype: np.dtype[Any]) -> int:
    return helper.np_dtype_to_tensor_dtype(dtype)


def _graph(scope: Scope, name: str, dims: dict[str, Dims]) -> tuple[onnx.GraphProto, set[str]]:
    """The graph without dead nodes and large constants, and the names that it reads."""
    used, nodes = {x.name for x in (*scope.inputs, *scope.outputs)}, []
    for node in reversed(scope.nodes):
        if not used.isdisjoint(node.outputs):
            nodes.append(_node(node, used))
    outputs = {x.name for x in scope.outputs}
    made = {name for node in nodes for name in node.output} - outputs
    graph = helper.make_graph(
        nodes[::-1],
        name,
        _values(scope.inputs, dims),
        _values(scope.outputs, dims),
        [
            numpy_helper.from_array(array, name)
            for name, array in scope.constants.items()
            if name in used and not _is_large(array)
        ],
        value_info=_values((x for x in scope.declared if x.name in made), dims),
    )
    return graph, used


def _node(node: Node, used: set[str]) -> onnx.NodeProto:
    attrs = dict(node.attrs)
    for key, value in node.attrs.items():
        if isinstance(value, Scope):
            attrs[key], inner = _graph(value, f"{node.outputs[0]}_{key}", {})
            used |= inner
        elif isinstance(value, np.dtype):
            attrs[key] = _element(value)
    used.update(node.inputs)
    inputs = list(node.inputs)
    while inputs and not inputs[-1]:
        inputs.pop()
    note = "".join(c if c.isprintable() else " " for c in node.note)
    return helper.make_node(
        node.kind, inputs, node.outputs, f"{node.outputs[0]} at {note}", **attrs
    )


def _values(wires: Iterable[Wire], dims: dict[str, Dims]) -> list[onnx.ValueInfoProto]:
    """No shape is declared for the elements of a sequence, which may differ."""
    return [
        helper.make_tensor_sequence_value_info(x.name, _element(x.dtype), None)
        if x.is_list
        else helper.make_tensor_value_info(
            x.name, _element(x.dtype), dims.get(x.name, x.known_shape)
        )
        for x in wires
    ]
