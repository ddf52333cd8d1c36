"""Which of dy2st's own modules are converted. A move must not change how a module stages."""

import pathlib

import dy2st
import dy2st_core
from dy2st.jit.policy import is_converted

CONVERTED = """
dy2st.amp._scaler
dy2st.compat._fleet_layers
dy2st.compat._fused_layers
dy2st.compat._internals
dy2st.compat._text
dy2st.distribution.base
dy2st.distribution.continuous
dy2st.distribution.discrete
dy2st.distribution.gammas
dy2st.distribution.joint
dy2st.distribution.transforms
dy2st.jit.semantics.polyfills
dy2st.metric
dy2st.nn._checks
dy2st.nn._fields
dy2st.nn._holders
dy2st.nn._lazy
dy2st.nn._reparametrized
dy2st.nn._replicated
dy2st.nn.clip
dy2st.nn.functional._ctc_forward
dy2st.nn.init
dy2st.nn.layer._forwarding
dy2st.nn.layer._tree
dy2st.nn.layer.activation
dy2st.nn.layer.attention
dy2st.nn.layer.base
dy2st.nn.layer.common
dy2st.nn.layer.containers
dy2st.nn.layer.conv
dy2st.nn.layer.loss
dy2st.nn.layer.norm
dy2st.nn.layer.pooling
dy2st.nn.layer.reshaping
dy2st.nn.layer.rnn
dy2st.nn.layer.rnn_cells
dy2st.nn.layer.transformer
dy2st.nn.parameters
dy2st.nn.utils
dy2st.optimizer._adam
dy2st.optimizer._base
dy2st.optimizer._identities
dy2st.optimizer._lbfgs
dy2st.optimizer._line_search
dy2st.optimizer._paddle_state
dy2st.optimizer._scheduler
dy2st.optimizer._sgd
dy2st.optimizer.lr
dy2st.regularizer
dy2st.static._statements
dy2st.tensor.engine._flow
dy2st.utils._helpers
dy2st.vision.models.lenet
dy2st.vision.models.resnet
dy2st.vision.ops._loops
dy2st.vision.ops.layers
dy2st.vision.transforms.transforms
"""


def own_modules():
    for package in (dy2st, dy2st_core):
        folder = pathlib.Path(package.__file__).parent
        for file in folder.rglob("*.py"):
            if file.stem != "__init__":
                yield ".".join(file.relative_to(folder.parent).with_suffix("").parts)


def test_exactly_the_listed_modules_are_converted():
    assert set(filter(is_converted, own_modules())) == set(CONVERTED.split())


def test_other_code_is_converted_unless_it_is_numpy_or_the_standard_library():
    assert is_converted(__name__) and is_converted("pytest") and is_converted("contextlib")
    assert not any(map(is_converted, ["numpy.linalg", "pathlib", "math", "builtins"]))
