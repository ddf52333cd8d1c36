"""Optimizers, gradient clipping and learning-rate schedules, over several steps."""

import contextlib
import tempfile

from harness import FRAMEWORK, F, fw, nn, rand, scenario, seeded

optimizer, lr = fw.optimizer, fw.optimizer.lr


def network():
    return seeded(nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2)))


def loss_at(net, step):
    x, y = fw.to_tensor(rand(5, 3, seed=step)), fw.to_tensor(3 * rand(5, 2, seed=step + 50))
    return F.mse_loss(net(x), y)


def train(net, opt, steps=range(4), schedule=None):
    losses = []
    for step in steps:
        loss = loss_at(net, step)
        loss.backward()
        opt.step()
        opt.clear_grad()
        if schedule is not None:
            schedule.step()
        losses.append(loss.item())
    return {"losses": losses, "weights": {n: p.numpy().copy() for n, p in net.named_parameters()}}


def fit(compile, kind, **options):
    net = compile(network())
    return train(net, kind(parameters=net.parameters(), **options))


@scenario()
def sgd(compile):
    return {
        "plain": fit(compile, optimizer.SGD, learning_rate=0.1),
        "weight_decay": fit(compile, optimizer.SGD, learning_rate=0.1, weight_decay=0.2),
    }


@scenario()
def momentum(compile):
    kind = optimizer.Momentum
    return {
        "default": fit(compile, kind, learning_rate=0.1),
        "nesterov": fit(compile, kind, learning_rate=0.1, momentum=0.8, use_nesterov=True),
        "weight_decay": fit(compile, kind, learning_rate=0.1, weight_decay=0.2),
    }


@scenario()
def adam(compile):
    kind = optimizer.Adam
    return {
        "default": fit(compile, kind),
        "tuned": fit(compile, kind, learning_rate=0.05, beta1=0.5, beta2=0.9, epsilon=0.01),
        "decay_joins_the_gradient": fit(compile, kind, learning_rate=0.05, weight_decay=0.5),
    }


@scenario()
def adamw(compile):
    net = compile(network())
    decayed = [p.name for name, p in net.named_parameters() if "bias" not in name]
    opt = optimizer.AdamW(
        0.05,
        parameters=net.parameters(),
        weight_decay=0.5,
        apply_decay_param_fun=lambda name: name in decayed,
    )
    return {
        "default_decay": fit(compile, optimizer.AdamW, learning_rate=0.1),
        "biases_spared": train(net, opt),
    }


@scenario()
def gradient_clipping(compile):
    clips = {
        "global_norm": nn.ClipGradByGlobalNorm(clip_norm=0.5),
        "global_norm_not_reached": nn.ClipGradByGlobalNorm(100.0),
        "each_norm": nn.ClipGradByNorm(0.3),
        "value": nn.ClipGradByValue(0.1),
    }
    return {
        name: fit(compile, optimizer.SGD, learning_rate=0.2, grad_clip=clip)
        for name, clip in clips.items()
    }


@scenario()
def a_group_scales_the_learning_rate(compile):
    net = compile(network())
    groups = [
        {"params": net[0].parameters()},
        {"params": net[2].parameters(), "learning_rate": 0.1, "weight_decay": 0.0},
    ]
    return train(net, optimizer.AdamW(0.1, parameters=groups, weight_decay=0.3))


@scenario()
def frozen_and_unused_parameters_stay_put(compile):
    net, unused = network(), seeded(nn.Linear(1, 2))
    net[0].weight.stop_gradient = True
    net[2].bias.trainable = False
    opt = optimizer.AdamW(0.1, parameters=net.parameters() + unused.parameters())
    return train(compile(net), opt), unused.weight


@scenario()
def accumulated_batches_and_set_lr(compile):
    net = compile(network())
    opt, rates = optimizer.SGD(0.2, parameters=net.parameters()), []
    for step in range(6):
        (loss_at(net, step) / 2).backward()
        if step % 2:
            opt.step()
            opt.clear_grad()
            opt.set_lr(opt.get_lr() / 2)
            rates.append(opt.get_lr())
    return rates, net.parameters()


class InverseTime(lr.LRScheduler):
    def get_lr(self):
        return self.base_lr / (1 + self.last_epoch)


@scenario(static=False)
def schedules(compile):
    schedules = {
        "step": lr.StepDecay(1.0, step_size=3),
        "multi_step": lr.MultiStepDecay(1.0, milestones=[2, 5], gamma=0.5),
        "piecewise": lr.PiecewiseDecay(boundaries=[2, 4], values=[1.0, 0.5, 0.1]),
        "exponential": lr.ExponentialDecay(1.0, gamma=0.8),
        "polynomial": lr.PolynomialDecay(1.0, decay_steps=5, end_lr=0.1, power=2.0),
        "cosine": lr.CosineAnnealingDecay(1.0, T_max=7, eta_min=0.1),
        "noam": lr.NoamDecay(d_model=4, warmup_steps=3),
        "lambda": lr.LambdaDecay(2.0, lambda epoch: 1 - epoch / 10),
        "warmup": lr.LinearWarmup(1.0, warmup_steps=4, start_lr=0.0, end_lr=1.0),
        "warmup_then_cosine": lr.LinearWarmup(lr.CosineAnnealingDecay(1.0, 5), 2, 0.1, 1.0),
        "subclass": InverseTime(learning_rate=1.0),
    }
    rates = {name: [] for name in schedules}
    for _ in range(8):
        for name, schedule in schedules.items():
            rates[name].append(float(schedule()))
            schedule.step()
    return rates


@scenario()
def a_schedule_is_the_learning_rate(compile):
    net, schedule = compile(network()), lr.StepDecay(0.2, step_size=2, gamma=0.5)
    opt = optimizer.Momentum(learning_rate=schedule, parameters=net.parameters())
    return train(net, opt, range(5), schedule), opt.get_lr(), schedule.last_epoch


def as_in_a_new_process():
    """Paddle keys optimizer state by process-wide counters; dy2st must resume without this help."""
    return fw.utils.unique_name.guard() if FRAMEWORK == "paddle" else contextlib.nullcontext()


@scenario()
def resuming_repeats_the_run(compile):
    def fresh():
        net, schedule = compile(network()), lr.ExponentialDecay(0.1, gamma=0.7)
        return net, optimizer.AdamW(schedule, parameters=net.parameters()), schedule

    with tempfile.TemporaryDirectory() as folder:
        with as_in_a_new_process():
            net, opt, schedule = fresh()
            train(net, opt, range(3), schedule)
            fw.save(net.state_dict(), f"{folder}/run.pdparams")
            fw.save(opt.state_dict(), f"{folder}/run.pdopt")
            straight = train(net, opt, range(3, 6), schedule)
        with as_in_a_new_process():
            net, opt, schedule = fresh()
            net.set_state_dict(fw.load(f"{folder}/run.pdparams"))
            opt.set_state_dict(fw.load(f"{folder}/run.pdopt"))
            return {"straight": straight, "resumed": train(net, opt, range(3, 6), schedule)}


class Parity(fw.io.Dataset):
    def __len__(self):
        return 7

    def __getitem__(self, index):
        return rand(3, seed=index), index % 2


@scenario(traces=2)
def epochs_over_a_data_loader(compile):
    net, losses = compile(network()), []
    opt = optimizer.SGD(0.3, parameters=net.parameters())
    loader = fw.io.DataLoader(Parity(), batch_size=3, shuffle=False)
    for _ in range(2):
        for x, labels in loader:
            loss = F.cross_entropy(net(x), labels)
            loss.backward()
            opt.step()
            opt.clear_grad()
            losses.append(loss.item())
    rows = fw.io.TensorDataset([fw.arange(10).reshape([5, 2])])
    return losses, len(loader), list(fw.io.DataLoader(rows, batch_size=2, drop_last=True))
