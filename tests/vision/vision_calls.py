"""Calls of `vision` that run on Paddle and on dy2st.

With a Python that has Paddle 3.3.1, Pillow and OpenCV, this file records Paddle's answers.
"""

import zlib
from pathlib import Path

import numpy as np

ANSWERS = Path(__file__).with_name("paddle_answers.npz")


def normal(*shape, seed=0):
    return np.random.RandomState(seed).normal(size=shape).astype("float32")


def unit(*shape, seed=0):
    return np.random.RandomState(seed).uniform(size=shape).astype("float32")


def boxes(*shape, size=20.0, seed=0):
    first = unit(*shape, 2, seed=seed) * size * 0.6
    return np.concatenate([first, first + (unit(*shape, 2, seed=seed + 1) + 0.2) * size / 2], -1)


def turned(*shape):
    """Rotated boxes by their corners, half of which go clockwise."""
    corners = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) * (unit(*shape, 1, 2) * 4 + 1)
    points = (corners @ [1, 1j]) * np.exp(1j * normal(*shape, 1)) + unit(*shape, 1, 2, seed=1) @ [
        9,
        9j,
    ]
    points[..., ::2, :] = points[..., ::2, ::-1]
    return points.astype("complex64").view("float32")


def ints(*values):
    return np.array(values, "int32")


def multiclass(p, bboxes, scores, *options, rois_num=None):
    if p.__name__ == "dy2st":
        return p.vision.ops.multiclass_nms(bboxes, scores, *options, rois_num=rois_num)
    rows, index, counts = p._C_ops.multiclass_nms3(bboxes, scores, rois_num, *options)
    return rows, counts, index


def op(name, *options, **keywords):
    """The op on all the arrays, and then the options."""
    return lambda p, *arrays: getattr(p.vision.ops, name)(*arrays, *options, **keywords)


MAPS = normal(3, 4, 9, 11)
# Inside, across each edge, outside, tiny, and with crossed edges.
REGIONS = np.concatenate(
    [boxes(3), [[-6, -5, 7, 9], [9, 3, 40, 31], [50, 50, 60, 70], [3, 3, 3.2, 3.1], [9, 8, 4, 2]]]
).astype("float32")
POOLED = MAPS, REGIONS, ints(5, 0, 3)
ANCHORS = [10, 13, 16, 30, 33, 23, 30, 61]
TRUTH = np.concatenate([unit(2, 5, 2), unit(2, 5, 2, seed=1) * 0.6], -1)
TRUTH[0, 3:] = 0
DETECTED = boxes(2, 30), unit(2, 3, 30)
RPN = unit(2, 3, 4, 5), normal(2, 12, 4, 5) / 3, np.float32([[18, 22], [20, 15]]), boxes(4, 5, 3)
RPN += (unit(4, 5, 3, 4) + 0.5,)
LABELS = np.arange(10, dtype="int32").reshape(2, 5) % 3

# Each is a function, how many of its first arrays get gradients, and the arrays.
OPS = {
    "nms": (op("nms", 0.4), 0, boxes(40)),
    "nms by score": (lambda p, b, s: p.vision.ops.nms(b, 0.3, s, top_k=2), 0, boxes(40), unit(40)),
    "nms by category": (
        lambda p, b, s, c: p.vision.ops.nms(b, 0.2, s, c, [0, 2], 7),
        *(0, boxes(40), unit(40), np.arange(40) % 3),
    ),
    "multiclass": (lambda p, *a: multiclass(p, *a, 0.3, 15, 12, 0.4, True, 1.0, -1), 0, *DETECTED),
    "adaptive": (lambda p, *a: multiclass(p, *a, 0.1, -1, -1, 0.8, False, 0.9, 1), 0, *DETECTED),
    "rotated": (
        lambda p, *a: multiclass(p, *a, 0.1, -1, -1, 0.3, False, 1.0, -1),
        0,
        turned(2, 30),
        DETECTED[1],
    ),
    "no detection": (lambda p, *a: multiclass(p, *a, 2.0, 9, 9, 0.4, True, 1.0, 0), 0, *DETECTED),
    "listed": (
        lambda p, b, s, n: multiclass(p, b, s, 0.2, -1, 9, 0.3, True, 1.0, 2, rois_num=n),
        *(0, boxes(20, 3), unit(20, 3), ints(14, 0, 6)),
    ),
    "matrix": (op("matrix_nms", 0.3, 0.2, 15, 12, return_index=True), 0, *DETECTED),
    "gaussian": (op("matrix_nms", 0.1, 0.3, -1, -1, True, 1.5, -1, False), 0, *DETECTED),
    "roi_align": (op("roi_align", (2, 3), 0.5), 1, MAPS, REGIONS[:6], ints(4, 0, 2)),
    # Paddle's gradient is wrong for an aligned box of less than a pixel.
    "roi_align of tiny boxes": (op("roi_align", 2, 0.5, 2), 0, *POOLED),
    "roi_align legacy": (op("roi_align", 2, 0.7, -1, False), 1, *POOLED),
    "roi_align by two": (op("roi_align", 3, 0.5, 2), 1, MAPS, REGIONS[:6], ints(1, 2, 3)),
    "roi_pool": (op("roi_pool", (2, 3), 0.5), 1, *POOLED),
    "psroi_pool": (op("psroi_pool", 2, 0.5), 1, normal(3, 8, 9, 11), *POOLED[1:]),
    "deform": (
        op("deform_conv2d", padding=1),
        *(4, normal(2, 3, 5, 6), np.zeros((2, 18, 5, 6), "f"), normal(4, 3, 3, 3), normal(4)),
    ),
    "deform masked": (
        lambda p, x, o, w, m: p.vision.ops.deform_conv2d(
            x, o, w, None, [2, 1], [1, 2], [1, 2], 3, 2, m
        ),
        *(4, normal(2, 6, 5, 6), normal(2, 36, 3, 8) * 2, normal(6, 3, 3, 2)),
        unit(2, 18, 3, 8),
    ),
    "yolo_box": (
        op("yolo_box", ANCHORS[:4], 2, 0.4, 8),
        0,
        normal(2, 14, 3, 4),
        ints([30, 40], [50, 20]),
    ),
    "yolo_box aware": (
        op("yolo_box", ANCHORS[:4], 2, 0.4, 8, False, None, 1.2, True, 0.3),
        *(0, normal(2, 16, 3, 3), ints([30, 40], [50, 20])),
    ),
    "yolo_loss": (
        op("yolo_loss", ANCHORS, [0, 2], 3, 0.3, 16),
        1,
        normal(2, 16, 4, 4),
        TRUTH,
        LABELS,
    ),
    "yolo_loss scored": (
        lambda p, x, b, c, s: p.vision.ops.yolo_loss(
            x, b, c, ANCHORS, [3, 1], 3, 0.5, 16, s, False, scale_x_y=1.1
        ),
        *(1, normal(2, 16, 5, 5), TRUTH, LABELS, unit(2, 5)),
    ),
    "prior_box": (
        op("prior_box", [2.0, 4.0], [3.0, 7.0], [2.0, 1.0], flip=True, clip=True),
        0,
        normal(1, 1, 2, 3),
        MAPS,
    ),
    "prior_box as Caffe": (
        op("prior_box", [2.0], [5.0], [3.0], steps=[3.0, 4.0], min_max_aspect_ratios_order=True),
        *(0, normal(1, 1, 2, 3), MAPS),
    ),
    "encode": (
        op("box_coder", box_normalized=False),
        0,
        boxes(4),
        unit(4, 4) + 0.1,
        boxes(3, seed=5),
    ),
    "decode": (op("box_coder", "decode_center_size"), 0, boxes(4), unit(4, 4), normal(3, 4, 4)),
    "decode by row": (
        lambda p, a, b: p.vision.ops.box_coder(
            a, [0.1, 0.2, 0.3, 0.4], b, "decode_center_size", False, 1
        ),
        *(0, boxes(3), normal(3, 4, 4)),
    ),
    "proposals": (op("generate_proposals", 40, 9, 0.5, 3.0, return_rois_num=True), 0, *RPN),
    "proposals in pixels": (op("generate_proposals", -1, 50, 0.7, 0.1, 0.9, True, True), 0, *RPN),
    "no proposal": (op("generate_proposals", min_size=99.0, return_rois_num=True), 0, *RPN),
    "levels": (
        lambda p, b, n: p.vision.ops.distribute_fpn_proposals(b, 2, 6, 4, 10, True, n),
        *(0, boxes(12) * unit(12, 1) * 2, ints(5, 7)),
    ),
}


def flat(result):
    if isinstance(result, (list, tuple)):
        return [tensor for part in result for tensor in flat(part)]
    return [] if result is None else [result]


def tensors_of(p, name):
    _, count, *arrays = OPS[name]
    return [p.to_tensor(array, stop_gradient=at >= count) for at, array in enumerate(arrays)]


def results_and_gradients(p, name, tensors):
    function, count, *_ = OPS[name]
    results = flat(function(p, *tensors))
    if not count:
        return results
    factors = p.arange(results[0].numel()).astype("float32").sin().reshape(results[0].shape)
    return [*results, *p.grad((results[0] * factors).sum(), tensors[:count])]


def picture(kind, p):
    from PIL import Image

    array = (unit(10, 13, 3) * 255).astype("uint8")
    if kind == "tensor":
        return p.to_tensor(array.transpose(2, 0, 1) / np.float32(255))
    return Image.fromarray(array) if kind == "pil" else array


CORNERS = [[0, 0], [12, 0], [12, 9], [0, 9]], [[1, 2.1], [11.3, 0], [10, 7.2], [3.1, 9]]
ALL = "pil array tensor"
# The kinds of image for which Paddle is a guide, and a call.
TRANSFORMS = [
    (ALL, "resize", 7),
    (ALL, "resize", (15, 6), "nearest"),
    (ALL, "resize", (7, 20), "bicubic"),
    ("pil array", "resize", (7, 20), "lanczos"),
    ("array tensor", "resize", (4, 5), "area"),
    ("array", "resize", (14, 9), "area"),
    (ALL, "crop", 2, 3, 4, 5),
    (ALL, "center_crop", (5, 6)),
    (ALL, "hflip"),
    (ALL, "vflip"),
    ("pil array", "pad", (1, 2), (9, 8, 7)),
    ("tensor", "pad", 2, 0.5),
    (ALL, "pad", (1, 2, 3, 0), 0, "edge"),
    (ALL, "pad", 3, 0, "reflect"),
    ("pil array", "pad", 3, 0, "symmetric"),
    (ALL, "to_grayscale"),
    (ALL, "to_grayscale", 3),
    (ALL, "adjust_brightness", 1.3),
    (ALL, "adjust_contrast", 0.6),
    ("pil tensor", "adjust_saturation", 1.7),
    ("pil tensor", "adjust_hue", 0.2),
    ("pil tensor", "adjust_hue", -0.4),
    ("pil tensor", "rotate", 25),
    ("pil", "rotate", -70, "bilinear", True),
    ("pil tensor", "rotate", 40, "nearest", False, (3, 4), 1),
    ("pil", "affine", 20, (1, -2), 1.2, (10, 5), "bilinear"),
    ("pil", "affine", -35, (0, 1), 0.8, 7, "nearest", 0, (4, 3)),
    ("pil tensor", "affine", 20, (1, -2), 1.2, (10, 5)),
    ("pil tensor", "perspective", *CORNERS),
    ("pil array", "to_tensor"),
    ("pil array", "normalize", [0.1, 0.2, 0.3], [0.4, 0.5, 0.6], "HWC", True),
    ("tensor", "normalize", [0.1, 0.2, 0.3], [0.4, 0.5, 0.6]),
    (ALL, "erase", 1, 2, 3, 4, 0),
]
TRANSFORMS = {
    f"{kind} {call}": (kind, *call) for kinds, *call in TRANSFORMS for kind in kinds.split()
}


def transformed(p, key):
    kind, name, *options = TRANSFORMS[key]
    return np.array(getattr(p.vision.transforms.functional, name)(picture(kind, p), *options))


MODELS = {"LeNet": (1, 28), "resnet18": (3, 33), "resnext50_32x4d": (3, 33)}
FAMILY = "resnet18 resnet34 resnet152 resnext50_32x4d resnext101_64x4d wide_resnet50_2".split()


def layout(p, name):
    """A digest of a model's keys and shapes, in order."""
    with p.LazyGuard():
        state = getattr(p.vision.models, name)().state_dict()
    return np.array(zlib.crc32(repr([(k, list(v.shape)) for k, v in state.items()]).encode()))


def predicted(p, name, wrap=lambda model: model):
    with p.LazyGuard() if p.__name__ == "dy2st" else p.no_grad():
        model = getattr(p.vision.models, name)(num_classes=5)
    pool = normal(10007)
    for key, tensor in model.state_dict().items():
        values = np.resize(np.roll(pool, zlib.crc32(key.encode()) % 9973), list(tensor.shape))
        scale = max(values[0].size, len(values) * (values.ndim == 2)) ** -0.5
        tensor.set_value(values * scale if values.ndim > 1 else abs(values) / 4 + 0.5)
    model.eval()
    channels, side = MODELS[name]
    return wrap(model)(p.to_tensor(normal(2, channels, side, side))).numpy()


if __name__ == "__main__":
    import paddle

    answers = {key: transformed(paddle, key) for key in TRANSFORMS}
    answers |= {f"{name} keys": layout(paddle, name) for name in ["LeNet", *FAMILY]}
    answers |= {name: predicted(paddle, name) for name in MODELS}
    for name in OPS:
        found = results_and_gradients(paddle, name, tensors_of(paddle, name))
        answers |= {f"{name}/{at}": tensor.numpy() for at, tensor in enumerate(found)}
    np.savez_compressed(ANSWERS, **answers)
