"""Complex numbers and transforms on the GPU give what they give on the CPU."""

import numpy as np
import pytest

from gpu_helpers import NVRTC, check  # isort: skip, since it puts the next on the path

from complex_kernels import accumulations, check_formulas, formulas
from native_helpers import compile_program

import dy2st
from dy2st.static import InputSpec
from dy2st_core.pipeline import Compilation

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("error::UserWarning")]


@pytest.mark.parametrize(("dtype", "size"), [("complex64", 1301), ("complex128", 33)])
def test_kernels_match_numpy(dtype, size, cupy):
    def run(program, arrays):
        return [x.get() for x in compile_program(program, len(arrays), 0).bind([])(*arrays)]

    check_formulas(dtype, run)
    program, arrays = accumulations(dtype, size)
    check(program, *arrays)


def test_kernels_compile_for_sm_90(real_cupy, launch, tmp_path):
    for index, (program, _) in enumerate(
        [formulas("complex64"), accumulations("complex128", 1301)]
    ):
        (tmp_path / f"{index}.cu").write_text(Compilation(program).cuda.source)
    launch(None, NVRTC, "sm_90", *tmp_path.glob("*.cu"), seconds=600)


def filtered(x, gains):
    spectrum = dy2st.signal.stft(x, 6, 2) * gains.log1p()
    if spectrum.abs().mean() > 0.1:
        spectrum = dy2st.fft.fft(spectrum.sgn(), axis=0)
    planes = dy2st.fft.irfft2(spectrum @ spectrum.mH, [4, 5])
    return (
        dy2st.signal.istft(spectrum, 6, 2) ** 2
    ).sum() + planes.abs().sum() * gains.angle().sum()


def test_transforms_and_their_gradients_match_the_cpus(cupy):
    random = np.random.default_rng(0)
    arrays = random.normal(size=(2, 15)), random.normal(size=(4, 1, 2)) @ [1, 1j]

    def observed(function, device):
        leaves = [dy2st.to_tensor(x, place=device, stop_gradient=False) for x in arrays]
        (loss := function(*leaves)).backward()
        assert loss.is_cuda == (device == "gpu")
        return np.concatenate([x.numpy().ravel() for x in (loss, *(x.grad for x in leaves))])

    specs = [InputSpec([None, None], "float64"), InputSpec([4, 1], "complex128")]
    for function in (filtered, dy2st.to_static(filtered, specs)):
        np.testing.assert_allclose(observed(function, "gpu"), observed(filtered, "cpu"), 1e-9, 1e-9)
