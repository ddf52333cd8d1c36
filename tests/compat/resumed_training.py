"""A short training that stops half way. Run on Paddle 3.3.1, this writes `optimizers.pdopt`."""

from pathlib import Path

import numpy as np

RECORDING = Path(__file__).with_name("optimizers.pdopt")
OPTIMIZERS = "Momentum Adam AdamW Adamax Adagrad Adadelta RMSProp Lamb NAdam RAdam".split()


def made(paddle, name):
    nn = paddle.nn
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    schedule = paddle.optimizer.lr.StepDecay(0.05, 3, 0.5)
    return model, getattr(paddle.optimizer, name)(schedule, parameters=model.parameters())


def train(paddle, model, optimizer, steps):
    x = paddle.to_tensor(np.cos(np.arange(15, dtype="float32") ** 2).reshape(5, 3))
    for _ in range(steps):
        (model(x) - x).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        optimizer._learning_rate.step()
    return model[0].weight.numpy()


if __name__ == "__main__":
    import paddle

    def copied(state):
        return {key: x if isinstance(x, dict) else x.numpy() for key, x in state.items()}

    recorded = {}
    for name in OPTIMIZERS:
        pair = made(paddle, name)
        train(paddle, *pair, 7)
        recorded[name] = [*(copied(part.state_dict()) for part in pair), train(paddle, *pair, 3)]
    paddle.save(recorded, str(RECORDING))
