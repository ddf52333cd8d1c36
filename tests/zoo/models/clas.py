"""PaddleClas: the smallest member of each family, but for those whose smallest is large."""

import importlib

from cases import Case, floats

PACKAGES = ["paddleclas.ppcls.arch"]
UNUSED = ["faiss", "ujson"]

# By the side of their images. Some models take only one size.
SIDES = {
    64: """
        MobileNetV1_x0_25 MobileNetV2_x0_25 MobileNetV3_small_x0_35 MobileNetV4_conv_small
        FasterNet_T0 StarNet_S1 ResNet18 ResNeXt50_32x4d Res2Net50_26w_4s SE_ResNet18_vd
        PPLCNet_x0_25 PPLCNetV2_small ESNet_x0_25 PPHGNet_tiny PPHGNetV2_B0 DPN68 DenseNet121
        ResNeSt50_fast_1s1x64d ShuffleNetV2_x0_25 GhostNet_x0_5 Xception41 SqueezeNet1_1
        RegNetX_200MF ReXNet_1_0 HarDNet39_ds PVT_V2_B0 MobileViT_XXS RepVGG_A0 VAN_B0
        PeleeNet ConvNeXt_tiny MicroNet_M0 MobileNeXt_x0_35 MobileViTV2_x0_5 MobileViTV3_XXS
        CvT_13_224 DLA46_c RedNet26 HRNet_W18_C
    """,
    96: "InceptionV3",
    112: "MobileFaceNet",
    224: """
        EfficientNetB0 TinyNet_E MixNet_S GoogLeNet DeiT_tiny_distilled_patch16_224 LeViT_128S
        SwinTransformer_tiny_patch4_window7_224 alt_gvt_small UniFormer_small
    """,
}
NATIVE = """
    MobileNetV1_x0_25 MobileNetV2_x0_25 MobileNetV3_small_x0_35 FasterNet_T0 ResNet18 PPLCNet_x0_25
    ShuffleNetV2_x0_25 SqueezeNet1_1 RepVGG_A0 PVT_V2_B0
""".split()
# In float32 RedNet overflows, and in the others rounding tips a ReLU, which moves gradients by 1%.
IN_FLOAT64 = ["RedNet26", "Res2Net50_26w_4s", "SE_ResNet18_vd", "DPN68"]


def case(name, side):
    dtype = "float64" if name in IN_FLOAT64 else "float32"

    def build():
        kind = getattr(importlib.import_module(PACKAGES[0]), name)
        return kind(pretrained=False, class_num=10).to(dtype=dtype)

    shape = 2 if side < 224 else 1, 3, side, side
    return Case(build, lambda: [floats(*shape).astype(dtype)], native=name in NATIVE)


MODELS = {name: case(name, side) for side, names in SIDES.items() for name in names.split()}
