"""PaddleSeg: models, each on a small backbone, and losses.

SFNet, PPMobileSeg and the other losses that were tried fail on Paddle 3.3.1 itself.
"""

import importlib

from cases import Case, floats, integers

PACKAGES = ["paddleseg.models"]
UNUSED = []

RESNET = "ResNet18_vd"
SMALL_HEADS = ["DNLNet", "EMANet", "ISANet"]  # whose second head fits only a larger backbone
IN_FLOAT64 = ["ANN", "DNLNet", "EMANet"]  # or rounding tips a ReLU, which moves gradients by 2%
NATIVE = "UNet FastSCNN BiSeNetV2 PPHumanSegLite ESPNetV1 PSPNet".split()


def models():
    return importlib.import_module("paddleseg.models")


def model(name, backbone=None, side=64, **settings):
    dtype = "float64" if name in IN_FLOAT64 else "float32"

    def build():
        given = {"backbone": getattr(models(), backbone)()} if backbone else {}
        return getattr(models(), name)(num_classes=19, **given, **settings).to(dtype=dtype)

    return name, Case(
        build, lambda: [floats(2, 3, side, side).astype(dtype)], native=name in NATIVE
    )


def loss(name, **settings):
    def build():
        nn = importlib.import_module("paddle.nn")
        return nn.LayerList([nn.Conv2D(3, 4, 3, padding=1), getattr(models(), name)(**settings)])

    return name, Case(
        build,
        lambda: [floats(2, 3, 24, 24), integers(4, 2, 24, 24)],
        lambda pair, image, label: pair[1](pair[0](image), label),
    )


MODELS = dict(
    [
        *map(model, [*NATIVE[:5], "ENet", "ESPNetV2", "HarDNet", "U2Netp", "UNetPlusPlus"]),
        *map(model, ["SINet", "SegNet", "DDRNet_23"]),
        *(model(name, RESNET) for name in "ANN CCNet DeepLabV3P GCNet".split()),
        *(model(name, RESNET, enable_auxiliary_loss=False) for name in SMALL_HEADS),
        *(model(name, RESNET) for name in "GloRe PSPNet BiseNetV1 ENCNet".split()),
        model("DANet", RESNET, backbone_indices=[2, 3]),
        model("UPerNet", RESNET, backbone_indices=[0, 1, 2, 3], channels=32),
        model("DMNet", RESNET, mid_channels=32),
        model("FCN", "Lite_HRNet_naive"),
        model("OCRNet", "HRNet_W18_Small_V1", backbone_indices=[0]),
        model("LRASPP", "MobileNetV3_small_x0_35"),
        model("MobileSeg", "GhostNet_x0_5"),
        model("PPLiteSeg", "STDC1"),
        model("STDCSeg", "STDC1"),
        model("SegFormer", "MixVisionTransformer_B0", embedding_dim=32),
        model("TopFormer", "TopTransformer_Tiny", 128),
        model("RTFormer", side=128, base_channels=16, head_channels=32),
        model("LPSNet", depths=[1, 1, 1, 2, 2], channels=[8, 8, 16, 16, 32], scale_ratios=[1, 0.5]),
        *map(loss, "DiceLoss LovaszSoftmaxLoss BCELoss".split()),
        loss("BootstrappedCrossEntropyLoss", min_K=50, loss_th=0.3),
    ]
)
