"""A model with everything that a saved Program has to keep. `version_*` were saved from it."""

import numpy as np

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

SPEC = [dy2st.static.InputSpec([None, 4]), dy2st.static.InputSpec([], "int64")]


class Deep(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.norm, self.tied = nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 4)
        self.tied.weight = self.inner.weight
        self.statistics = nn.BatchNorm1D(4)
        self.register_buffer("calls", dy2st.zeros([]))
        for index, parameter in enumerate(p for p in self.parameters() if p.trainable):
            values = np.random.RandomState(index).uniform(-1, 1, parameter.shape)
            parameter.set_value(values.astype("float32"))

    def forward(self, x, depth):
        assert depth < 9, f"depth {int(depth)} is too deep"
        self.calls = self.calls + 1
        trail, peak = [x], None
        for _ in range(depth):
            x = F.gelu(self.norm(self.inner(x))) if x.sum() > 0 else self.tied(x).tanh()
            trail.append(x)
            peak = x.max()
        x = self.statistics(x) / x.shape[0]
        return F.log_softmax(x), {"trail": dy2st.stack(trail), "peak": peak, "steps": len(trail)}


def sample(rows, depth, seed=0):
    x = np.random.RandomState(seed).uniform(-1, 1, (rows, 4)).astype("float32")
    return dy2st.to_tensor(x, stop_gradient=False), dy2st.to_tensor(depth)
