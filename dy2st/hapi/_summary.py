"""`summary`: the layers that a call runs, with their shapes and sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from dy2st._nested import leaves, listed
from dy2st.autograd import no_grad
from dy2st.jit.input_spec import InputSpec
from dy2st.nn import Layer
from dy2st.tensor import Tensor, ones

_HEADINGS = ("Layer", "Input shape", "Output shape", "Parameters")


def _examples(input_size: Any, dtypes: Any) -> list[Tensor]:
    """Tensors of ones, for a shape, an InputSpec or a list of them. An open size becomes 1."""
    several = not isinstance(input_size, InputSpec) and all(
        isinstance(item, (list, tuple, InputSpec)) for item in input_size
    )
    specs = list(input_size) if several else [input_size]
    kinds = dtypes if isinstance(dtypes, (list, tuple)) else [dtypes] * len(specs)
    if len(kinds) != len(specs):
        raise ValueError(f"summary got {len(kinds)} dtypes for {len(specs)} inputs.")
    examples = []
    for spec, kind in zip(specs, kinds, strict=True):
        shape, dtype = (spec.shape, spec.dtype) if isinstance(spec, InputSpec) else (spec, None)
        examples.append(ones([1 if size in (None, -1) else size for size in shape], kind or dtype))
    return examples


def _shapes(value: Any) -> str:
    return ", ".join(str(leaf.shape) for leaf in leaves(value) if isinstance(leaf, Tensor))


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.size for parameter in parameters)


def observe(
    net: Layer,
    args: list[Any],
    kwargs: Mapping[str, Any],
    note: Callable[[str, Layer, Any, Any], None],
) -> None:
    """Run `net` once, in evaluation mode so that no statistics move, and `note` each call."""
    names = {id(layer): name for name, layer in net.named_sublayers(include_self=True)}

    def record(layer: Layer, inputs: Any, outputs: Any) -> None:
        note(names[id(layer)], layer, inputs, outputs)

    modes = [(layer, layer.training) for layer in net.sublayers(include_self=True)]
    handles = [layer.register_forward_post_hook(record) for layer, _ in modes]
    # A compiled `forward` would be staged with these hooks, so the original one stands in.
    forwards = [(layer, vars(layer).get("forward")) for layer, _ in modes]
    compiled = [pair for pair in forwards if hasattr(pair[1], "dygraph_function")]
    try:
        for layer, forward in compiled:
            vars(layer)["forward"] = forward.dygraph_function  # type: ignore[union-attr]
        with no_grad():
            net.eval()(*args, **kwargs)
    finally:
        for layer, forward in compiled:
            vars(layer)["forward"] = forward
        for handle, (layer, training) in zip(handles, modes, strict=True):
            handle.remove()
            layer.training = training


def _calls(net: Layer, args: list[Any], kwargs: Mapping[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []

    def note(name: str, layer: Layer, inputs: Any, outputs: Any) -> None:
        own = _count(layer.parameters(include_sublayers=False))
        if own or not layer.sublayers():
            title = f"{name} ({type(layer).__name__})".strip()
            rows.append((title, _shapes(inputs), _shapes(outputs), f"{own:,}"))

    observe(net, args, kwargs, note)
    return rows


def summary(
    net: Layer, input_size: Any = None, dtypes: Any = None, input: Any = None
) -> dict[str, int]:
    """Print each layer that a call runs; return "total_params" and "trainable_params".

    Give `input_size`, a shape with its batch axis or a list of shapes; or `input`, which is a
    tensor, a list of arguments or a dict of keywords.
    """
    if input is None and input_size is None:
        raise ValueError("summary needs input_size or input.")
    given = _examples(input_size, dtypes) if input is None else input
    rows = _calls(net, [], given) if isinstance(given, Mapping) else _calls(net, listed(given), {})
    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]
    rule = tuple("-" * width for width in widths)
    for row in (_HEADINGS, rule, *rows, rule):
        print(*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1]), sep="  ")
    total = _count(net.parameters())
    trainable = _count(p for p in net.parameters() if not p.stop_gradient)
    print(f"{total:,} parameters, of which {trainable:,} are trainable")
    return {"total_params": total, "trainable_params": trainable}
