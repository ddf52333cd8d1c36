"""Generated C on complex numbers gives what NumPy gives."""

import numpy as np
import pytest
from complex_kernels import accumulations, check_formulas
from native_helpers import check, compile_program, op, stage, total

from dy2st_core.pipeline import Compilation

DTYPES = ["complex64", "complex128"]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_functions_match_numpy_at_cuts_poles_and_extreme_sizes(dtype):
    check_formulas(dtype, lambda program, x: compile_program(program, len(x)).bind([])(*x))


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_sums_products_scans_and_scatters(dtype):
    program, arrays = accumulations(dtype, 1301)
    check(program, *arrays)


def test_a_formula_is_one_pass_and_a_long_sum_does_not_drift():
    z = np.full(1_000_001, 0.1 - 0.3j, "complex64")
    program = stage(lambda z: total(op("conj", z) * z + z), z)
    executable = compile_program(program, 1)

    assert Compilation(program, 1).c.tables.units[0].count("const c64 *") == 1  # one reader of z
    assert executable.bind([])(z)[0] == pytest.approx(z.size * (0.2 - 0.3j), rel=1e-6)
