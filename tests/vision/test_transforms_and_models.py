"""Transforms and models give what Paddle's do."""

import random

import numpy as np
import pytest
import vision_calls as calls
from PIL import Image

import dy2st
from dy2st.vision import models
from dy2st.vision import transforms as T

ANSWERS = np.load(calls.ANSWERS)
KINDS = ["pil", "array", "tensor"]


def as_bytes(img):
    if isinstance(img, dy2st.Tensor):
        return (img.numpy().transpose(1, 2, 0) * 255).round()
    return np.atleast_3d(np.array(img)).astype(float)


@pytest.mark.parametrize("key", calls.TRANSFORMS)
def test_a_function_gives_paddles_image(key):
    found, expected = calls.transformed(dy2st, key), ANSWERS[key]
    # OpenCV computes bytes in fixed point.
    last_place = 1 if key.startswith("array") and expected.dtype == np.uint8 else 1e-5

    assert found.dtype == expected.dtype
    np.testing.assert_allclose(
        found.astype(float), expected.astype(float), 0, last_place, strict=True
    )


@pytest.mark.parametrize("kind", KINDS[1:])
@pytest.mark.parametrize(
    "warp",
    [
        lambda img, fill: T.rotate(img, 33, expand=True, fill=fill),
        lambda img, fill: T.rotate(img, 90, expand=True),
        lambda img, fill: T.affine(img, -35, (0, 1), 0.8, 7, fill=fill, center=(4, 3)),
        lambda img, fill: T.perspective(img, *calls.CORNERS, fill=fill),
        lambda img, fill: T.pad(img, (14, 0, 1, 30), padding_mode="symmetric"),
    ],
)
def test_every_kind_of_image_gets_pillows_geometry(kind, warp):
    found = warp(calls.picture(kind, dy2st), 1 if kind == "tensor" else 255)
    np.testing.assert_array_equal(as_bytes(found), as_bytes(warp(calls.picture("pil", dy2st), 255)))


RANDOM = [
    T.RandomCrop(12, 1, pad_if_needed=True),
    T.RandomResizedCrop((5, 6), interpolation="nearest"),
    T.RandomResizedCrop(4, scale=(2, 3), ratio=(3, 4), interpolation="nearest"),
    T.RandomHorizontalFlip(1),
    T.RandomVerticalFlip(1),
    T.RandomRotation((20, 60)),
    T.RandomAffine(30, (0.2, 0.1), (0.8, 1.2), (5, 9, -3, 3)),
    T.RandomPerspective(1, 0.7),
    T.RandomErasing(1),
    T.RandomErasing(1, value="random"),
    T.ColorJitter(0.4, 0.4, 0.4, 0.2),
]


@pytest.mark.parametrize("transform", RANDOM, ids=repr)
@pytest.mark.parametrize("kind", KINDS)
def test_a_random_transform_follows_the_seed_and_spares_its_input(kind, transform):
    img, results = calls.picture(kind, dy2st), []
    for _ in range(2):
        random.seed(1)
        results.append(transform(img))

    assert type(results[0]) is type(img)
    assert np.array_equal(*map(as_bytes, results))
    assert not np.array_equal(as_bytes(results[0]), as_bytes(img))
    assert np.array_equal(as_bytes(img), as_bytes(calls.picture(kind, dy2st)))


def test_a_random_crop_reaches_every_place():
    random.seed(0)
    crop, img = T.RandomCrop(2), np.arange(12).reshape(3, 4)
    assert {int(crop(img)[0, 0]) for _ in range(80)} == {0, 1, 2, 4, 5, 6}


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "I", "F", "CMYK"])
def test_a_pil_image_keeps_its_mode_and_colours(mode):
    img = calls.picture("pil", dy2st).convert(mode)
    for padding_mode in ("constant", "reflect"):
        back = T.crop(T.pad(img, 2, padding_mode=padding_mode), 2, 2, 10, 13)
        assert back.mode == mode and back.convert("RGB").tobytes() == img.convert("RGB").tobytes()


def test_keys_send_each_item_to_its_method():
    class Flip(T.BaseTransform):
        def _get_params(self, inputs):
            return inputs[0].shape[1]

        def _apply_image(self, img):
            return T.hflip(img)

        def _apply_coords(self, x):
            return self.params - x

    img, x, label = T.Compose([Flip(("image", "coords"))])((np.eye(2, 3), 1, "cat"))

    assert (img.tolist(), x, label) == ([[0, 0, 1], [0, 1, 0]], 2, "cat")
    with pytest.raises(NotImplementedError, match="_apply_mask"):
        Flip(("image", "mask"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda img: T.Normalize([1, 2, 3], [1, 1, 1])(img), r"'CHW' image of shape \[10, 13, 3\]"),
        (lambda img: T.CenterCrop(11)(img), "smaller than the crop"),
        (lambda img: T.RandomCrop(11)(img), "pad_if_needed"),
        (lambda img: T.Resize(4, "cubic"), "'bicubic'"),
        (lambda img: T.ColorJitter(hue=0.7), "within"),
        (lambda img: T.pad(img, 1, (1, 2)), "3 channels"),
    ],
)
def test_a_setting_that_does_not_fit_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(calls.picture("array", dy2st))


@pytest.mark.slow
def test_transforms_of_tensors_compile_for_any_size_and_random_ones_are_refused():
    prepare = T.Compose([T.Resize(8), T.CenterCrop(7), T.Pad(1), T.Normalize(0.5, 0.2)])
    compiled = dy2st.to_static(
        lambda x: prepare(x), input_spec=[dy2st.static.InputSpec([3, None, None])]
    )
    for size in [(10, 13), (20, 9)]:
        x = dy2st.to_tensor(calls.unit(3, *size))
        np.testing.assert_allclose(compiled(x).numpy(), prepare(x).numpy(), atol=1e-5)

    with pytest.raises(dy2st.StagingError, match="random"):
        dy2st.to_static(lambda x: T.RandomHorizontalFlip()(x))(x)


def test_a_jpeg_is_decoded_to_channels_first(tmp_path):
    calls.picture("pil", dy2st).save(path := tmp_path / "a.jpg")
    data = dy2st.vision.ops.read_file(path)

    with Image.open(path) as expected:
        found = dy2st.vision.ops.decode_jpeg(data).numpy()
        np.testing.assert_array_equal(found.transpose(1, 2, 0), expected)
    with pytest.raises(ValueError, match="damaged"):
        dy2st.vision.ops.decode_jpeg(data[:-80])


def slow_unless_small(names):
    return [pytest.param(n, marks=[] if n == "LeNet" else [pytest.mark.slow]) for n in names]


@pytest.mark.parametrize("name", slow_unless_small(["LeNet", *calls.FAMILY]))
def test_a_model_has_paddles_keys_and_shapes(name):
    assert calls.layout(dy2st, name) == ANSWERS[f"{name} keys"]


@pytest.mark.parametrize("name", slow_unless_small(calls.MODELS))
def test_a_model_predicts_what_paddles_does(name):
    expected = ANSWERS[name]
    np.testing.assert_allclose(
        calls.predicted(dy2st, name), expected, atol=1e-4 * abs(expected).max()
    )


def test_pretrained_weights_are_not_made_up():
    with pytest.raises(NotImplementedError, match="set_state_dict"):
        models.resnet18(pretrained=True)
