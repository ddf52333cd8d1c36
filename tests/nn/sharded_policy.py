"""Run on two ranks: a policy with normalised weights trains as in one process, and is scored."""

import numpy as np
import pytest
from nn_checks import normal

import dy2st
import dy2st.distributed as dist
import dy2st.nn.functional as F
from dy2st import nn

mesh = dist.ProcessMesh([0, 1])
BATCH = [normal(5, 4).astype("float32"), np.array([1, 2, 2, 1, 1]), normal(5, 1, 4, 2)]


def train(sharded):
    dy2st.seed(0)
    norm = nn.SyncBatchNorm(3) if sharded else nn.BatchNorm1D(3)
    model = nn.Sequential(
        nn.utils.weight_norm(nn.Linear(4, 3)), norm, nn.utils.spectral_norm(nn.Linear(3, 3))
    )
    model = dist.shard_layer(model, mesh) if sharded else model
    optimizer = dy2st.optimizer.NAdam(0.1, parameters=model.parameters())
    score = dy2st.metric.Accuracy()

    def step(x, labels, grid):
        logits = model(x)
        policy = dy2st.distribution.Categorical(logits)
        line = F.grid_sample(logits[:, :, None, None], grid, align_corners=False).squeeze(2)
        loss = F.ctc_loss(line.transpose([2, 0, 1]), labels[:, None], labels + 1, labels * 0 + 1)
        loss = loss - policy.log_prob(policy.sample().unsqueeze(-1)).mean()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        score.update(score.compute(logits, labels))
        return loss

    batch = [dy2st.to_tensor(array) for array in BATCH]
    if sharded:
        step = dy2st.to_static(step)
        batch = [dist.shard_tensor(x, mesh, [dist.Shard(0)]) for x in batch]
    return [*(float(step(*batch)) for _ in range(3)), score.accumulate()]


np.testing.assert_allclose(train(sharded=True), train(sharded=False), rtol=1e-4)

# With a batch of its own on each rank, these would let the ranks' weights drift apart.
layer, x = nn.Linear(4, 4), dy2st.ones([2, 4])
model = dy2st.Model(layer)
model.prepare(dy2st.optimizer.SGD(parameters=layer.parameters()), nn.MSELoss())
for call in (
    lambda: dy2st.DataParallel(layer),
    lambda: nn.SyncBatchNorm(4)(x),
    lambda: model.train_batch(x, x),
):
    with pytest.raises(NotImplementedError, match="shard_dataloader"):
        call()
