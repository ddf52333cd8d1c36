"""Data sets read the files that people have, and say what is wrong with the others."""

import gzip
import io
import os
import pickle
import struct
import tarfile

import numpy as np
import pytest
from PIL import Image

import dy2st
from dy2st.vision import datasets, transforms

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
DIGITS = PIXELS[:, :784].reshape(3, 28, 28)
IMAGES = struct.pack(">4I", 2051, 3, 28, 28) + DIGITS.tobytes()
LABELS = struct.pack(">2I", 2049, 3) + bytes([7, 0, 9])


def written(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def test_mnist_feeds_a_loader_from_plain_or_zipped_files(tmp_path):
    files = written(tmp_path / "i", gzip.compress(IMAGES)), written(tmp_path / "l.gz", LABELS)
    digits = datasets.MNIST(*files, transform=transforms.Normalize([127.5], [127.5]))

    images, labels = next(iter(dy2st.io.DataLoader(digits, batch_size=3)))

    np.testing.assert_allclose(images.numpy(), DIGITS[:, None] / 127.5 - 1, atol=1e-6)
    assert labels.tolist() == [[7], [0], [9]] and labels.dtype == dy2st.int64
    array, _ = datasets.MNIST(*files, backend="cv2")[-1]
    np.testing.assert_array_equal(array, DIGITS[2].astype("float32"), strict=True)


def test_with_no_path_only_paddles_cache_is_tried(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(FileNotFoundError, match="downloads no data. Pass image_path"):
        datasets.FashionMNIST(mode="test")

    cache = tmp_path / ".cache/paddle/dataset/fashion-mnist"
    written(cache / "t10k-images-idx3-ubyte.gz", gzip.compress(IMAGES))
    written(cache / "t10k-labels-idx1-ubyte.gz", gzip.compress(LABELS))
    assert len(datasets.FashionMNIST(mode="test")) == 3


BAD_IMAGES = {
    "empty": b"",
    "holds labels": LABELS,
    "web page": b"<!DOCTYPE html>",
    "zip archive": b"PK\3\4rest",
    "in its header": IMAGES[:9],
    "only 2351": IMAGES[:-1],
    "has more": IMAGES + b"\0",
    "only 0": struct.pack(">4I", 2051, *[2**32 - 1] * 3),
    "truncated": gzip.compress(IMAGES)[:-20],
    "CRC": gzip.compress(IMAGES)[:-8] + bytes(8),
    "1 images, but": struct.pack(">4I", 2051, 1, 28, 28) + bytes(784),
}


@pytest.mark.parametrize("cause", BAD_IMAGES)
def test_a_bad_idx_file_is_named_with_its_cause(tmp_path, cause):
    files = written(tmp_path / "x.gz", BAD_IMAGES[cause]), written(tmp_path / "y", LABELS)
    with pytest.raises(ValueError, match=f"x.gz.*{cause}"):
        datasets.MNIST(*files)


def python_2_pickle(rows, labels):
    """A batch in the opcodes of CIFAR's own files, where bytes are strings."""

    def text(data):
        return b"U" + bytes([len(data)]) + data

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\0K\1\x87R(K\3" + text(b"|")
    dtype += b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    array = (
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R"
    )
    array += b"(K\1K" + bytes([len(rows)]) + b"M\0\x0c\x86" + dtype
    array += b"\x89T" + struct.pack("<I", rows.size) + rows.tobytes() + b"tb"
    listed = b"](" + b"".join(b"K" + bytes([label]) for label in labels) + b"e"
    return b"\x80\2}(" + text(b"data") + array + text(b"labels") + listed + b"u."


def archive(files):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode="w:gz") as tar:
        for name, data in files.items():
            member = tarfile.TarInfo(f"cifar/{name}")
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return stream.getvalue()


BATCHES = {
    "data_batch_2": pickle.dumps({b"data": PIXELS[2:], b"labels": [5]}),
    "._data_batch_1": b"left by macOS",
    "data_batch_1": python_2_pickle(PIXELS[:2], [3, 9]),
    "test": pickle.dumps({"data": PIXELS, "fine_labels": [99, 0, 1]}, 2),
}


@pytest.mark.parametrize("is_unpacked", [False, True])
def test_cifar_is_read_from_its_archive_or_its_folder(tmp_path, is_unpacked):
    path = written(tmp_path / "a.tar.gz", archive(BATCHES))
    if is_unpacked:
        path = [written(tmp_path / "b" / name, data) for name, data in BATCHES.items()][0].parent

    images, labels = zip(*datasets.Cifar10(path), strict=True)

    assert pickle.loads(BATCHES["data_batch_1"], encoding="bytes")[b"labels"] == [3, 9]
    assert labels == (3, 9, 5)
    np.testing.assert_array_equal(np.transpose(images, (0, 3, 1, 2)).reshape(3, -1), PIXELS)
    assert datasets.Cifar100(path, "test", backend="cv2")[0][1] == 99


def test_a_pickle_in_cifar_runs_no_code(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    path = written(tmp_path / "a.tgz", archive({"test_batch": pickle.dumps({"data": Folder()})}))

    with pytest.raises(ValueError, match="test_batch .* could run code"):
        datasets.Cifar10(path, "test")
    assert not (tmp_path / "ran").exists()


def batch(**fields):
    return archive({"data_batch_1": pickle.dumps({"data": PIXELS, "labels": [0, 1, 2]} | fields)})


BAD_ARCHIVES = {
    "empty": b"",
    "not a tar archive": BATCHES["test"],
    "damaged": archive(BATCHES)[:5000],
    "CRC": archive(BATCHES)[:-8] + bytes(8),
    "lacks the train batches": archive({"data_batch_1.bin": bytes(3073)}),
    "rows of 3072 bytes": batch(data=PIXELS / 255),
    "its 3 images": batch(labels=[0]),
    "below 10": batch(labels=[0, 1, 10]),
}


@pytest.mark.parametrize("cause", BAD_ARCHIVES)
def test_a_bad_archive_is_named_with_its_cause(tmp_path, cause):
    with pytest.raises(ValueError, match=f"x.tgz.*{cause}"):
        datasets.Cifar10(written(tmp_path / "x.tgz", BAD_ARCHIVES[cause]))


def png(pixel, dtype=np.uint8):
    Image.fromarray(np.array([[pixel]], dtype)).save(stream := io.BytesIO(), "png")
    return stream.getvalue()


@pytest.fixture
def pets(tmp_path):
    written(tmp_path / "dog/b.PNG", png([1, 2, 3, 4]))
    written(tmp_path / "dog/a/deep.png", png(0x8000, np.uint16))
    written(tmp_path / "chat é/c.jpg", png(9))
    for litter in ["dog/._b.PNG", "dog/notes.txt", ".ipynb_checkpoints/d.png", "__MACOSX/e.png"]:
        written(tmp_path / litter, b"no image")
    (tmp_path / "dog/loop").symlink_to(tmp_path)
    return tmp_path


@pytest.mark.parametrize("backend", ["pil", "cv2", "tensor"])
def test_a_folder_gives_rgb_images_by_class(pets, backend, request):
    request.addfinalizer(lambda: dy2st.vision.set_image_backend("pil"))
    dy2st.vision.set_image_backend(backend)
    folder = datasets.DatasetFolder(pets, transform=lambda img: np.ravel(np.array(img)).tolist())

    assert folder.class_to_idx == {"chat é": 0, "dog": 1}
    assert list(folder) == [([9, 9, 9], 0), ([1, 2, 3], 1), ([128, 128, 128], 1)]
    assert datasets.ImageFolder(pets, os.path.basename)[1] == ["b.PNG"]


def test_a_bad_image_or_an_empty_folder_is_named(pets):
    written(pets / "chat é/c.jpg", png(9)[:45])
    with pytest.raises(ValueError, match="c.jpg.*damaged"):
        datasets.DatasetFolder(pets)[0]
    with pytest.raises(RuntimeError, match="no files in the subfolders"):
        datasets.DatasetFolder(pets / "chat é")
