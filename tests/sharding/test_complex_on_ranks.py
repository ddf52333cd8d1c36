"""Complex numbers in collectives, in a sharded training step and in its checkpoint."""

import numpy as np
import pytest
from ranked import on_ranks

import dy2st
import dy2st.distributed as dist
from dy2st import nn

pytestmark = pytest.mark.slow


def check_collectives():
    rank = dist.get_rank()
    # The larger goes through shared memory.
    for dtype, size in (("complex64", 2), ("complex128", 40_000)):
        for name, expected in {"SUM": 3 + 2j, "PROD": 1 + 3j, "AVG": 1.5 + 1j}.items():
            dist.all_reduce(z := dy2st.full([size], rank + 1 + 1j, dtype), dist.ReduceOp[name])
            assert (z.numpy() == expected).all()
    dist.broadcast(z := dy2st.to_tensor([rank * 1j]), 1)
    dist.all_gather(parts := [], z * rank)
    assert [complex(part) for part in parts] == [0, 1j]
    with pytest.raises(TypeError, match="all_reduce with MAX does not support complex64"):
        dist.all_reduce(z, dist.ReduceOp.MAX)


class Spectral(nn.Layer):
    def __init__(self):
        super().__init__()
        self.weight = self.create_parameter([4, 6], dtype="complex128")

    def forward(self, x):
        spectrum = dy2st.fft.rfft2(x) @ self.weight
        if spectrum.abs().mean() > 1:
            spectrum = spectrum * (0.1 + 0.2j)
        return dy2st.fft.irfft(spectrum.tanh(), axis=1)


def trained(mesh):
    dy2st.seed(0)
    model = Spectral()
    if mesh:
        model.weight = dist.shard_tensor(model.weight, mesh, [dist.Shard(0)])
    clip = nn.ClipGradByGlobalNorm(0.1)
    optimizer = dy2st.optimizer.Adam(0.1, parameters=model.parameters(), grad_clip=clip)

    def step(x):
        model(x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    step = dy2st.to_static(step) if mesh else step
    for rows, scale in ((4, 1), (4, 0.01), (5, 1), (7, 1)):
        x = np.random.default_rng(rows).normal(0, scale, (rows, 3, 6))
        step(dist.shard_tensor(x, mesh, [dist.Shard(0)]) if mesh else dy2st.to_tensor(x))
    return model


def check_training_and_checkpoint(folder):
    model, plain = trained(dist.ProcessMesh([0, 1])), trained(None)
    np.testing.assert_allclose(model.weight.numpy(), plain.weight.numpy(), rtol=1e-8)

    dist.save_state_dict(model.state_dict(), str(folder))
    dist.load_state_dict((fresh := Spectral()).state_dict(), str(folder))
    assert (fresh.weight.numpy() == model.weight.numpy()).all()


test_on_two_ranks = on_ranks(2, globals())
