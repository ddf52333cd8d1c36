"""The first twelve rates of each schedule."""

from harness import fw, row

lr = fw.optimizer.lr
SCHEDULES = {
    "natural": lambda: lr.NaturalExpDecay(1.0, 0.2),
    "inverse time": lambda: lr.InverseTimeDecay(1.0, 0.2),
    "cycling polynomial": lambda: lr.PolynomialDecay(1.0, 4, 0.1, 2.0, cycle=True),
    "linear": lambda: lr.LinearLR(1.0, 5),
    "multiplicative": lambda: lr.MultiplicativeDecay(1.0, lambda epoch: 1 - 0.05 * epoch),
    "cosine past its end": lambda: lr.CosineAnnealingDecay(1.0, 4, 0.1),
    "restarts": lambda: lr.CosineAnnealingWarmRestarts(1.0, 2, 2, 0.1),
    "cyclic": lambda: lr.CyclicLR(0.1, 1.0, 2, 3, "triangular2"),
    "cyclic range": lambda: lr.CyclicLR(0.1, 1.0, 2, mode="exp_range", exp_gamma=0.9),
    "one cycle": lambda: lr.OneCycleLR(1.0, 12),
    "three phases": lambda: lr.OneCycleLR(1.0, 12, anneal_strategy="linear", three_phase=True),
    "multi step": lambda: lr.MultiStepDecay(1.0, [2, 5]),
    "piecewise": lambda: lr.PiecewiseDecay([2, 4], [1.0, 0.5, 0.1]),
    "noam": lambda: lr.NoamDecay(4, 3),
    "warm-up": lambda: lr.LinearWarmup(lr.StepDecay(1.0, 2), 3, 0.0, 1.0),
}


def rates(compile, make):
    schedule, seen = make(), []
    advance = compile(lambda: schedule.step())
    for _ in range(12):
        seen.append(float(schedule()))
        advance()
    return seen


for name, make in SCHEDULES.items():
    # A schedule stages again when its epoch, and then its rate, turn out to keep changing.
    row(name, rates, make, traces=4)
