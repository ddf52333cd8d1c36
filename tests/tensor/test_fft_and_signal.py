"""`fft` and `signal` against NumPy, and their errors. The conformance cases have Paddle's."""

import itertools
import re
import tracemalloc

import numpy as np
import pytest

import dy2st
from dy2st import fft, signal
from dy2st.static import InputSpec

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

REAL = np.random.default_rng(0).normal(size=(3, 4, 5))
COMPLEX = REAL + 1j * REAL[::-1, ::-1, ::-1]
NORMS = ("backward", "ortho", "forward")
_SWAPPED = dict(zip(NORMS, NORMS[::-1], strict=True))
OF_NUMPY = {name: getattr(np.fft, f"{name}n") for name in ("fft", "ifft", "rfft", "irfft")} | {
    "hfft": lambda x, s, axes, norm: np.fft.irfftn(x.conj(), s, axes, _SWAPPED[norm]),
    "ihfft": lambda x, s, axes, norm: np.fft.rfftn(x, s, axes, _SWAPPED[norm]).conj(),
}


@pytest.mark.parametrize("name", OF_NUMPY)
def test_transforms_are_numpys_for_every_size_axis_and_norm(name):
    x = REAL if name in ("rfft", "ihfft") else COMPLEX
    ways = [(None, (2,)), ((1,), (0,)), ((7,), (1,)), ((2, 6), (2, 0)), ((4, 3), (1, 2))]
    for (sizes, axes), norm in itertools.product([*ways, (None, (0, 1, 2))], NORMS):
        expected, given = OF_NUMPY[name](x, sizes, axes, norm), dy2st.to_tensor(x)
        found = [getattr(fft, f"{name}n")(given, sizes, axes, norm)]
        if len(axes) == 1:
            found.append(getattr(fft, name)(given, sizes and sizes[0], dim=axes[0], norm=norm))
        if len(axes) == 2:
            found.append(getattr(fft, f"{name}2")(given, sizes, axes, norm))
        for result in found:
            np.testing.assert_allclose(result.numpy(), expected, atol=1e-12, strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int64", "float16", "float32"])
def test_narrow_dtypes_are_transformed_in_single_precision(dtype):
    spectrum = fft.rfft(dy2st.ones([4], dtype))

    assert (spectrum.dtype, spectrum.tolist()) == ("complex64", [4, 0, 0])
    assert fft.irfft(spectrum).dtype == "float32"


def test_a_large_single_precision_transform_makes_no_double_copy():
    x = dy2st.randn([16, 3000])
    expected = np.fft.rfft(x.numpy().astype("float64"))
    tracemalloc.start()
    spectrum = fft.rfft(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 1.5 * spectrum.size * spectrum.itemsize
    np.testing.assert_allclose(spectrum.numpy(), expected, atol=2e-4)


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_and_shifts_are_numpys(n):
    x = np.arange(3 * n).reshape(3, n)
    for name in ("fftfreq", "rfftfreq"):
        found = getattr(fft, name)(n, 0.1, "float64")
        np.testing.assert_allclose(found.numpy(), getattr(np.fft, name)(n, 0.1))
    for name, axes in itertools.product(("fftshift", "ifftshift"), (None, 1, [0])):
        assert (getattr(fft, name)(x, axes).numpy() == getattr(np.fft, name)(x, axes)).all()


def test_a_spectrogram_is_the_transform_of_each_windowed_frame():
    x, window = REAL.ravel(), np.hanning(7)
    padded = np.pad(x, 3, "reflect")
    frames = [padded[start : start + 7] * window for start in range(0, len(x), 3)]

    found = signal.stft(dy2st.to_tensor(x), 7, 3, window=dy2st.to_tensor(window))
    np.testing.assert_allclose(found.numpy(), np.fft.rfft(frames).T, atol=1e-12)


@pytest.mark.parametrize(("n_fft", "hop", "width"), [(8, 2, 8), (7, 3, 7), (9, 2, 4)])
def test_istft_undoes_stft_at_any_length(n_fft, hop, width, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    settings = n_fft, hop, width, dy2st.to_tensor(np.hamming(width))

    def there_and_back(x):
        spectrum = signal.stft(x, *settings, normalized=True)
        return signal.istft(spectrum, *settings, normalized=True, length=x.shape[-1])

    compiled = dy2st.to_static(there_and_back, [InputSpec([None, 1, None], "float64")])
    for shape, function in itertools.product([(3, 1, 20), (4, 1, 15)], (there_and_back, compiled)):
        found = function(dy2st.to_tensor(REAL.reshape(shape)))
        np.testing.assert_allclose(found.numpy(), REAL.reshape(shape), atol=1e-12)


MISUSES = [
    (lambda x: fft.fft(x, 0), ValueError, "at least one point"),
    (lambda x: fft.irfft(x[:, :1]), ValueError, "at least one point"),
    (lambda x: fft.fft(x, norm="both"), ValueError, "norm must be"),
    (lambda x: fft.fft(x, axis=2), ValueError, "axis 2 is out of range"),
    (lambda x: fft.fftn(x, axes=[1, -1]), ValueError, "distinct axes"),
    (lambda x: fft.fftn(x, [2], [0, 1]), ValueError, "a size for each"),
    (lambda x: fft.fft2(x, axes=[0]), ValueError, "two axes"),
    (lambda x: fft.rfft(x * 1j), TypeError, "rfft does not support complex64"),
    (lambda x: signal.frame(x, 9, 1), ValueError, "frames of 9 samples"),
    (lambda x: signal.frame(x, 2, 0), ValueError, "positive hop_length"),
    (lambda x: signal.overlap_add(x[0], 1), ValueError, "needs frames"),
    (lambda x: signal.stft(x, 4, window=x[0]), ValueError, "win_length = 4"),
    (lambda x: signal.stft(x * 1j, 4, onesided=True), ValueError, "cannot be onesided"),
    (lambda x: signal.istft(x, 4), TypeError, "complex spectrogram"),
    (lambda x: signal.istft(x * 1j, 8), ValueError, "frames of 5 frequencies"),
    (lambda x: signal.istft(x * 1j, 4, window=x[0, :4] * 0), ValueError, "overlap"),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISUSES)
def test_misuse_raises_alike_eagerly_and_with_open_sizes(call, kind, message, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")
    for function in (call, dy2st.to_static(call, [InputSpec([None, None])])):
        with pytest.raises(kind, match=re.escape(message)):
            function(dy2st.ones([3, 8]))
