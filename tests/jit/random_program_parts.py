"""What random programs are given and may call."""

import dy2st


class Box(dy2st.nn.Layer):
    def __init__(self):
        super().__init__()
        self.w = self.create_parameter([3], dtype="float64")
        self.v = self.create_parameter([3], dtype="float64")
        self.w.set_value(dy2st.to_tensor([0.7, -0.4, 0.9], dtype="float64"))
        self.v.set_value(dy2st.to_tensor([-0.3, 0.8, 0.2], dtype="float64"))
        self.register_buffer("total", dy2st.zeros([3], "float64"))
        self.last = dy2st.ones([3], "float64")
        self.table = {"kept": dy2st.ones([3], "float64")}
        self.count = 0
        self.gain, self.rate = 1.0, 0.0
        self.mask = dy2st.ones([3], "float64")


class Pair:
    def __init__(self, first, second):
        self.first, self.second = first, second

    def mixed(self):
        self.first = self.first * 0.5
        return self.first + self.second * 0.25


class Reversed(dy2st.autograd.PyLayer):
    @staticmethod
    def forward(ctx, box, x):
        ctx.box = box
        return x * 0.5

    @staticmethod
    def backward(ctx, gradient):
        return gradient * -ctx.box.gain


def hooked(box, x):
    x = x * 0.5 + box.w * 0.25
    if dy2st.is_grad_enabled():
        x.register_hook(lambda gradient: gradient * box.mask + box.gain * 0.125)
    return x


def poisoned(x):
    """Ranks last, and its gradient is NaN."""
    return (x - x).sqrt() - 1e6


def refined(x, kind):
    with dy2st.enable_grad():
        guess = x.detach() * 1.0
        guess.stop_gradient = False
        optimizer = kind(0.125, parameters=[guess])
        for _ in range(2):
            (guess - 7.3171).square().sum().backward()
            optimizer.step()
            optimizer.clear_grad()
    return guess.detach() * 0.25
