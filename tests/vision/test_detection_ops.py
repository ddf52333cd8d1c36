"""The detection ops give Paddle's values and gradients, eagerly and as one Program."""

import numpy as np
import pytest
import vision_calls as calls
from vision_calls import MAPS, OPS, boxes, ints, normal, unit

import dy2st
from dy2st.compat import _detection
from dy2st.vision import ops
from dy2st_core.codegen.loops.steps import Callback

ANSWERS = np.load(calls.ANSWERS)


def assert_is_paddles(name, found):
    assert f"{name}/{len(found)}" not in ANSWERS
    for at, tensor in enumerate(found):
        np.testing.assert_allclose(
            tensor.numpy(), ANSWERS[f"{name}/{at}"], 1e-4, 1e-5, strict=True, err_msg=name
        )


@pytest.mark.parametrize("name", OPS)
def test_an_op_gives_paddles_answer(name):
    assert_is_paddles(name, calls.results_and_gradients(dy2st, name, calls.tensors_of(dy2st, name)))


@pytest.mark.slow
def test_the_ops_compile_with_no_callback(monkeypatch):
    callbacks, make = [], Callback.__init__

    def record(self, *args, **kwargs):
        make(self, *args, **kwargs)
        callbacks.append(self.op)

    monkeypatch.setattr(Callback, "__init__", record)
    names = "listed,matrix,roi_align,roi_pool,deform masked,yolo_loss,proposals,levels".split(",")

    @dy2st.to_static
    def run(inputs):
        return {name: calls.results_and_gradients(dy2st, name, inputs[name]) for name in names}

    inputs = {name: calls.tensors_of(dy2st, name) for name in names}
    for name, found in run(inputs).items():
        assert_is_paddles(name, found)
    # A check calls back only to word its error.
    assert {op.type for op in callbacks if op} <= {"check", "check_index", "require"}


@pytest.mark.slow
def test_a_saved_detector_takes_any_number_of_boxes(tmp_path):
    def detect(maps, regions, scores):
        kept = regions[ops.nms(regions, 0.4, scores)]
        return ops.roi_align(maps, kept, dy2st.full([1], kept.shape[0], "int32"), 2, 0.5)

    spec = dy2st.static.InputSpec
    specs = [spec([1, 4, None, None]), spec([None, 4]), spec([None])]
    dy2st.jit.save(dy2st.to_static(detect, input_spec=specs), str(tmp_path / "detector"))
    loaded = dy2st.jit.load(str(tmp_path / "detector"))

    for count in (9, 0, 1, 30):
        inputs = [*map(dy2st.to_tensor, (normal(1, 4, 5 + count, 7), boxes(count), unit(count)))]
        np.testing.assert_allclose(
            loaded(*inputs).numpy(), detect(*inputs).numpy(), 1e-5, 1e-6, strict=True
        )


SMOOTH = {
    "tiny boxes": (lambda x: ops.roi_align(x, calls.REGIONS, ints(5, 0, 3), 2, 0.5, 2), MAPS),
    "yolo_box": (
        lambda x: ops.yolo_box(x, ints([30, 40]), [4, 5], 1, 0.3, 8)[0],
        normal(1, 6, 2, 3),
    ),
    "box_coder": (lambda x: ops.box_coder(x[:2], None, x), boxes(3)),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_a_gradient_that_paddle_lacks_matches_finite_differences(name):
    function, x = SMOOTH[name][0], SMOOTH[name][1].astype("float64")
    move, leaf = normal(*x.shape, seed=3), dy2st.to_tensor(x, stop_gradient=False)
    function(leaf).sin().sum().backward()

    after, before = (
        float(function(dy2st.to_tensor(x + h * move.astype(float))).sin().sum())
        for h in (1e-7, -1e-7)
    )

    assert (leaf.grad.numpy() * move).sum() == pytest.approx((after - before) / 2e-7, rel=1e-5)


def test_what_is_selected_passes_no_gradient():
    scores, deltas, *rest = (dy2st.to_tensor(x, stop_gradient=False) for x in calls.RPN)
    assert all(x.stop_gradient for x in ops.generate_proposals(scores, deltas, *rest)[:2])


@pytest.mark.parametrize("pool", [ops.roi_align, ops.roi_pool, ops.psroi_pool])
def test_pooling_takes_no_boxes_and_ignores_pixels_outside_its_bins(pool):
    maps = np.ones([1, 4, 8, 8], "float32")
    maps[..., 5:] = np.nan
    regions = np.float32([[0, 0, 3, 3], [0, 0, 7, 7]])

    assert pool(maps, regions[:0], ints(0), 2).shape[::2] == [0, 2]
    np.testing.assert_allclose(pool(maps, regions, ints(2), 2).numpy()[0], 1, 1e-6)


def test_half_maps_leave_the_boxes_exact():
    maps, regions = (
        dy2st.to_tensor(normal(1, 2, 4, 600), "bfloat16"),
        np.float32([[513, 0, 517, 3]]),
    )
    exact = ops.roi_align(maps.astype("float32"), regions, ints(1), 2)

    with dy2st.amp.auto_cast(level="O2", dtype="bfloat16"):
        assert ops.roi_align(maps, regions, ints(1), 2).equal_all(exact)
    assert ops.roi_align(maps, regions, ints(1), 2).equal_all(exact.astype("bfloat16"))


def test_a_deformable_layer_with_no_offset_is_a_convolution():
    layer, x = ops.DeformConv2D(4, 6, (3, 2), 2, 1, groups=2), dy2st.to_tensor(MAPS)
    plain = dy2st.nn.functional.conv2d(x, layer.weight, layer.bias, 2, 1, groups=2)

    found = layer(x, dy2st.zeros([3, 12, *plain.shape[2:]]))

    np.testing.assert_allclose(found.numpy(), plain.numpy(), atol=1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.roi_align(MAPS, boxes(3), ints(1, 1, 2), 2), "add up to the number of boxes"),
        (lambda: ops.roi_pool(MAPS, boxes(3), ints(3), 2), r"boxes_num of shape \[3\]"),
        (lambda: ops.roi_align(MAPS, boxes(3) * np.inf, ints(1, 1, 1), 2), "infinite"),
        (lambda: ops.psroi_pool(MAPS, boxes(3), ints(1, 1, 1), 3), "multiple"),
        (lambda: ops.nms(boxes(3), 0.3, unit(4)), r"scores of shape \[3\]"),
        (lambda: ops.nms(boxes(3), 0.3, unit(3), ints(0, 0, 1)), "categories"),
        (lambda: ops.deform_conv2d(MAPS, MAPS, normal(2, 4, 3, 3)), r"offset .*\[3, 18, 7, 9\]"),
        (lambda: ops.yolo_box(MAPS, ints([9, 9]), [4, 5], 1, 0.3, 8), r"\[images, 6, H, W\]"),
    ],
)
def test_arguments_that_do_not_fit_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_paddledetections_two_ways_to_call_a_kernel_agree():
    def suppress(bboxes, scores):
        dy2st.set_device(dy2st.get_device())
        if dy2st.in_dynamic_mode():
            pairs = [item for pair in limits.items() for item in pair]
            return _detection.multiclass_nms3(bboxes, scores, None, *pairs)[0]
        helper = _detection.LayerHelper("multiclass_nms3", bboxes=bboxes)
        out = helper.create_variable_for_type_inference(helper.input_dtype("bboxes"))
        helper.append_op(
            "multiclass_nms3", {"BBoxes": bboxes, "Scores": scores}, {"Out": out}, limits
        )
        return out

    limits = {"nms_threshold": 0.4, "background_label": -1, "score_threshold": 0.3}
    limits |= {"keep_top_k": 12, "nms_top_k": 15}
    for function in (suppress, dy2st.to_static(suppress)):
        found = function(*calls.tensors_of(dy2st, "multiclass"))
        np.testing.assert_array_equal(found.numpy(), ANSWERS["multiclass/0"])
