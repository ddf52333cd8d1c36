"""The kernels that PaddleDetection calls by name: in `_C_ops`, or staged by a `LayerHelper`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dy2st._nested import listed
from dy2st.tensor import Tensor, get_default_dtype, zeros
from dy2st.vision import ops

# For each kernel: its function, and the names of its inputs and of its outputs.
_KERNELS: dict[str, tuple[Callable[..., Any], list[str], list[str]]] = {}


def _kernel(inputs: str, outputs: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Let the attributes also come as in `_legacy_C_ops`: a name, its value, a name, its value."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        _KERNELS[function.__name__] = function, inputs.split(), outputs.split()
        count, names = len(inputs.split()), inspect.signature(function).parameters

        @functools.wraps(function)
        def call(*args: Any) -> Any:
            rest = args[count:]
            if rest and isinstance(rest[0], str) and rest[0] in names:
                return function(*args[:count], **dict(zip(rest[::2], rest[1::2], strict=True)))
            return function(*args)

        return call

    return register


@_kernel("BBoxes Scores RoisNum", "Out Index NmsRoisNum")
def multiclass_nms3(
    bboxes: Tensor,
    scores: Tensor,
    rois_num: Tensor | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[Tensor, ...]:
    limits = score_threshold, nms_top_k, keep_top_k, nms_threshold
    rows, counts, index = ops.multiclass_nms(
        bboxes, scores, *limits, normalized, nms_eta, background_label, rois_num
    )
    return rows, index, counts


@_kernel("BBoxes Scores", "Out Index RoisNum")
def matrix_nms(
    bboxes: Tensor,
    scores: Tensor,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[Tensor | None, ...]:
    limits = score_threshold, post_threshold, nms_top_k, keep_top_k
    rows, counts, index = ops.matrix_nms(
        bboxes, scores, *limits, use_gaussian, gaussian_sigma, background_label, normalized, True
    )
    return rows, index, counts


@_kernel("Input Image", "Boxes Variances")
def prior_box(
    input: Tensor,
    image: Tensor,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Tensor, ...]:
    shapes = min_sizes, max_sizes, aspect_ratios, variances, flip, clip
    return ops.prior_box(
        input, image, *shapes, (step_w, step_h), offset, min_max_aspect_ratios_order
    )


@_kernel("PriorBox PriorBoxVar TargetBox", "OutputBox")
def box_coder(
    prior_box: Tensor,
    prior_box_var: Tensor | None,
    target_box: Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
    variance: Sequence[float] = (),
) -> Tensor:
    spread = (variance or None) if prior_box_var is None else prior_box_var
    return ops.box_coder(prior_box, spread, target_box, code_type, box_normalized, axis).detach()


class LayerHelper:
    """Makes an op's results first, and then fills them in by the op's name."""

    def __init__(self, layer_type: str, /, **kwargs: Any) -> None:
        self.kwargs = kwargs

    def input_dtype(self, input_param_name: str = "input") -> Any:
        return listed(self.kwargs[input_param_name])[0].dtype

    def create_variable_for_type_inference(
        self, dtype: Any = None, stop_gradient: bool = False, shape: Any = None
    ) -> Tensor:
        return zeros([0], dtype or get_default_dtype())

    def append_op(
        self,
        type: str,
        inputs: Mapping[str, Any],
        outputs: Mapping[str, Any],
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        if type not in _KERNELS:
            raise NotImplementedError(f"dy2st stands in for Paddle here, and has no op {type!r}.")
        function, takes, gives = _KERNELS[type]
        results = function(*(listed(inputs.get(name))[0] for name in takes), **(attrs or {}))
        found = dict(zip(gives, listed(results), strict=True))
        for name, output in outputs.items():
            listed(output)[0]._replace(found[name]._read())
