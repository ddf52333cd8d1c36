"""PaddleDetection: small whole detectors, a loss, and other backbones and necks."""

import copy
import functools
import importlib
import sys

import numpy as np
from cases import Case, floats, on_batch_statistics

PACKAGES = ["ppdet.modeling"]
UNUSED = "imgaug lap motmetrics numba pkg_resources sahi terminaltables xtcocotools".split()

NMS = {"name": "MultiClassNMS", "score_threshold": 0.001, "keep_top_k": 20, "nms_top_k": 200}
WIDTH = 32
RESNET = {"depth": 18, "freeze_norm": False}
LAST_THREE = {"ResNet": RESNET | {"return_idx": [1, 2, 3]}}


def prepare():
    paddle = importlib.import_module("paddle")
    if "dy2st" not in sys.modules:  # Paddle converts by NumPy, which now refuses a vector of one.
        paddle.Tensor.__int__ = paddle.Tensor.__index__ = lambda tensor: int(tensor.item())
    strict = paddle.concat

    # The R-CNNs and TOOD join scalars, which were vectors of one before Paddle 2.5.
    def concat(x, axis=0):
        return strict([item if item.ndim else item.reshape([1]) for item in x], axis)

    paddle.concat = concat


def workspace():
    return importlib.import_module("ppdet.core.workspace")


@functools.cache
def defaults():
    return dict(workspace().global_config)


def assembled(architecture, settings):
    """By the zoo's registry, which gives each part the shapes of the one before it."""
    fresh, registry = defaults(), workspace().global_config
    registry.clear()
    for name, entry in fresh.items():
        registry[name] = copy.copy(entry)
        registry[name].update(copy.deepcopy(dict(entry)))
    workspace().merge_config({"num_classes": 5, **copy.deepcopy(settings)})
    return workspace().create(architecture)


def with_features(model, inputs):
    """The detections, which need batch statistics; and the features, which have gradients."""
    with sys.modules["paddle"].no_grad():  # First, since Paddle's backward reads the statistics.
        found = on_batch_statistics(model, inputs)
    model.eval()
    features = model.backbone(inputs)
    return found, model.neck(features) if getattr(model, "neck", None) else features


def batch(side, images):
    return {
        "image": floats(images, 3, side, side),
        "im_shape": np.full([images, 2], side, "float32"),
        "scale_factor": np.ones([images, 2], "float32"),
        "im_id": np.arange(images).reshape(-1, 1),
        "pad_mask": np.ones([images, side, side], "float32"),
    }


def detector(name, settings, side=96, images=2):
    """The first key of `settings` is the architecture."""
    build = functools.partial(assembled, next(iter(settings)), settings)
    return name, Case(build, lambda: [batch(side, images)], with_features, both_modes=False)


def loss(name, settings, side=128):
    boxes = np.float32([[0.1, 0.15, 0.62, 0.7], [0.4, 0.3, 0.93, 0.85], [0, 0, 0, 0]]) * side
    truth = {"gt_bbox": boxes, "gt_class": np.int64([[1], [3], [0]])}
    truth["pad_gt_mask"] = np.float32([[1], [1], [0]])
    labels = {key: np.stack([value] * 2) for key, value in truth.items()} | {"epoch_id": 200}
    build = functools.partial(assembled, next(iter(settings)), settings)
    return name, Case(build, lambda: [batch(side, 2) | labels], training=True, both_modes=False)


def part(name, **settings):
    return lambda: getattr(importlib.import_module("ppdet.modeling"), name)(**settings)


def backbone(name, **settings):
    return name, Case(part(name, **settings), lambda: [{"image": floats(2, 3, 64, 64)}])


def neck(name, **settings):
    levels = [floats(2, 16 << level, 16 >> level, 16 >> level) for level in range(3)]
    return name, Case(part(name, in_channels=[16, 32, 64], **settings), lambda: [levels])


def one_stage(architecture, head, key="head", width=WIDTH, **settings):
    """A dense head on five levels of a pyramid."""
    return {
        architecture: {"backbone": "ResNet", "neck": "FPN", key: head},
        **LAST_THREE,
        "FPN": {"out_channel": width, "extra_stage": 2, "has_extra_convs": True, "use_c5": False},
        head: {"nms": NMS, **settings},
    }


def two_stage(architecture, **parts):
    common = {"backbone": "ResNet", "neck": "FPN", "rpn_head": "RPNHead", "bbox_head": "BBoxHead"}
    anchors = {"anchor_sizes": [[8], [16], [32], [48], [64]], "strides": [4, 8, 16, 32, 64]}
    crops = {"roi_extractor": {"resolution": 7, "aligned": True}, "bbox_assigner": "BBoxAssigner"}
    proposals = {"pre_nms_top_n": 60, "post_nms_top_n": 20}
    return {
        architecture: common | {"bbox_post_process": "BBoxPostProcess"} | parts,
        "ResNet": RESNET,
        "FPN": {"out_channel": WIDTH},
        "RPNHead": {"anchor_generator": anchors, "test_proposal": proposals},
        "BBoxHead": {"head": "TwoFCHead", **crops},
        "CascadeHead": {"head": "CascadeTwoFCHead", **crops},
        "TwoFCHead": {"out_channel": 64},
        "CascadeTwoFCHead": {"out_channel": 64},
        "BBoxPostProcess": {"decode": "RCNNBox", "nms": NMS},
        "MaskHead": {"head": "MaskFeat"},
        "MaskFeat": {"out_channel": 16, "num_convs": 1},
    }


def tower(name="FCOSFeat", width=WIDTH):
    return {"name": name, "feat_in": width, "feat_out": width, "num_convs": 1, "norm_type": "gn"}


YOLO = {
    "YOLOv3": {"backbone": "MobileNet", "neck": "YOLOv3FPN", "yolo_head": "YOLOv3Head"},
    "MobileNet": {"scale": 0.25},
    "BBoxPostProcess": {"decode": "YOLOBox", "nms": NMS},
}
PPYOLO = {
    "YOLOv3": {"backbone": "ResNet", "neck": "PPYOLOTinyFPN", "yolo_head": "YOLOv3Head"},
    **LAST_THREE,
    "YOLOv3Head": {"iou_aware": True},
    "BBoxPostProcess": {"decode": "YOLOBox", "nms": {"name": "MatrixNMS", "keep_top_k": 20}},
}
PPYOLOE = {
    "PPYOLOE": {"post_process": None},
    "width_mult": 0.25,
    "depth_mult": 0.33,
    "CustomCSPPAN": {"act": "swish"},
    "PPYOLOEHead": {"nms": NMS},
}
YOLOX = {
    "YOLOX": {"backbone": "CSPDarkNet", "neck": "YOLOCSPPAN", "head": "YOLOXHead"},
    "width_mult": 0.25,
    "depth_mult": 0.33,
    "YOLOXHead": {"assigner": "SimOTAAssigner", "nms": NMS | {"score_threshold": 1e-5}},
}
PICODET = {
    "PicoDet": {"backbone": "LCNet", "neck": "LCPAN", "head": "PicoHeadV2"},
    "LCNet": {"scale": 0.35},
    "LCPAN": {"out_channels": WIDTH},
    "PicoFeat": {"feat_in": WIDTH, "feat_out": WIDTH, "share_cls_reg": True, "use_se": True},
    "PicoHeadV2": {
        "conv_feat": "PicoFeat",
        "loss_class": "VarifocalLoss",
        "feat_in_chan": WIDTH,
        "nms": NMS,
    },
}
PRIORS = {"steps": [8, 16, 32], "aspect_ratios": [[2.0]] * 3, "max_sizes": [30.0, 60.0, 90.0]}
SSD = {
    "SSD": {"backbone": "ResNet", "ssd_head": "SSDHead", "post_process": "BBoxPostProcess"},
    **LAST_THREE,
    "SSDHead": {"anchor_generator": PRIORS | {"min_sizes": [15.0, 30.0, 60.0]}},
    "BBoxPostProcess": {"decode": "SSDBox", "nms": NMS},
}
DETR = {
    "DETR": {"backbone": "ResNet", "transformer": "DETRTransformer", "detr_head": "DETRHead"},
    "ResNet": RESNET | {"return_idx": [3]},
    "hidden_dim": 64,
    "DETRTransformer": {"num_encoder_layers": 1, "num_decoder_layers": 2, "num_queries": 30},
}
RETINA = one_stage("RetinaNet", "RetinaHead", conv_feat=tower("RetinaFeat"))
RETINA["MaxIoUAssigner"] = {"positive_overlap": 0.5, "negative_overlap": 0.4}
TOOD = one_stage("TOOD", "TOODHead", feat_channels=WIDTH, stacked_convs=2, norm_groups=4)
MASKS = {"mask_head": "MaskHead", "mask_post_process": "MaskPostProcess"}

MODELS = dict(
    [
        detector("YOLOv3", YOLO),
        detector("PPYOLO", PPYOLO),
        detector("PPYOLOE", PPYOLOE),
        detector("YOLOX", YOLOX),
        detector("PicoDet", PICODET, 128),
        detector("SSD", SSD),
        detector("FasterRCNN", two_stage("FasterRCNN")),
        detector("MaskRCNN", two_stage("MaskRCNN", **MASKS), 64, 1),
        detector("CascadeRCNN", two_stage("CascadeRCNN", bbox_head="CascadeHead"), 64, 1),
        detector(
            "FCOS", one_stage("FCOS", "FCOSHead", "fcos_head", 256, fcos_feat=tower(width=256))
        ),
        detector("RetinaNet", RETINA),
        detector("GFL", one_stage("GFL", "GFLHead", conv_feat=tower(), feat_in_chan=WIDTH)),
        detector("TOOD", TOOD),
        detector("DETR", DETR),
        loss("PPYOLOE_loss", PPYOLOE),
        backbone("SwinTransformer", embed_dim=24, depths=[2, 2, 2, 2], pretrained=None),
        backbone("ConvNeXt", pretrained=None),
        backbone("GhostNet", scale=0.5),
        backbone("DLA"),
        backbone("LiteHRNet", network_type="lite_18"),
        neck("CSPPAN", out_channels=16),
        neck("HRFPN", out_channel=16),
    ]
)
