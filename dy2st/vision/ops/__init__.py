"""The ops of object detection. A box is (left, top, right, bottom)."""

from dy2st.vision.ops.deformable import deform_conv2d
from dy2st.vision.ops.files import decode_jpeg, read_file
from dy2st.vision.ops.layers import ConvNormActivation, DeformConv2D, PSRoIPool, RoIAlign, RoIPool
from dy2st.vision.ops.priors import box_coder, prior_box
from dy2st.vision.ops.proposals import distribute_fpn_proposals, generate_proposals
from dy2st.vision.ops.regions import psroi_pool, roi_align, roi_pool
from dy2st.vision.ops.suppression import matrix_nms, multiclass_nms, nms
from dy2st.vision.ops.yolo import yolo_box, yolo_loss

__all__ = [
    "ConvNormActivation", "DeformConv2D", "PSRoIPool", "RoIAlign", "RoIPool", "box_coder",
    "decode_jpeg", "deform_conv2d", "distribute_fpn_proposals", "generate_proposals", "matrix_nms",
    "multiclass_nms", "nms", "prior_box", "psroi_pool", "read_file", "roi_align", "roi_pool",
    "yolo_box", "yolo_loss",
]  # fmt: skip
