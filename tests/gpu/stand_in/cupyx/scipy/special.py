import math

import numpy as np
from cupy import _arrays


def erf(x):
    return _arrays.wrap(np.vectorize(math.erf, [x.dtype])(_arrays.unwrap(x)))
