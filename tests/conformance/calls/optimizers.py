"""Four steps of each of the rarer optimizers, on parameters with options of their own."""

from harness import fw, rand, row, seeded

o, decay = fw.optimizer, fw.regularizer
OPTIMIZERS = {
    "Adagrad": (o.Adagrad, {"initial_accumulator_value": 0.1}),
    "Adadelta": (o.Adadelta, {"epsilon": 0.01}),
    "RMSProp": (o.RMSProp, {"momentum": 0.5}),
    "centered RMSProp": (o.RMSProp, {"centered": True, "weight_decay": 0.1}),
    "Adamax": (o.Adamax, {"epsilon": 0.01}),
    "Lamb": (o.Lamb, {"lamb_weight_decay": 0.1}),
    "sparing Lamb": (o.Lamb, {"exclude_from_weight_decay_fn": lambda p: len(p.shape) == 1}),
    "AMSGrad": (o.Adam, {"amsgrad": True, "beta2": 0.1}),
    "L1 decay": (o.SGD, {"weight_decay": decay.L1Decay(0.3)}),
    "L2 decay": (o.Momentum, {"weight_decay": decay.L2Decay(0.3)}),
    "AdamW clipped": (o.AdamW, {"epsilon": 0.1, "grad_clip": fw.nn.ClipGradByGlobalNorm(0.5)}),
}


def trained(compile, kind, options):
    exempt = fw.ParamAttr(
        learning_rate=0.5, need_clip=False, regularizer=fw.regularizer.L2Decay(0.2)
    )
    net = seeded(fw.nn.Sequential(fw.nn.Linear(5, 3, exempt), fw.nn.Tanh(), fw.nn.Linear(3, 2)))
    optimizer = kind(learning_rate=0.1, parameters=net.parameters(), **options)

    def step(x):
        (net(x) - 1).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()

    step = compile(step)
    for seed in range(4):
        step(fw.to_tensor(rand(4, 5, seed=seed)))
    return net.parameters()


for name, entry in OPTIMIZERS.items():
    row(name, trained, *entry, traces=2, tolerance=(5e-5, 3e-6))  # rounding gathers over the steps
