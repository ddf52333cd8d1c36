"""Gradients: accumulating, stopping, differentiating twice and writing your own."""

import importlib

from harness import FRAMEWORK, F, case, f32, fw, grad_of, leaf, nn, rand, scenario, seeded

recompute = importlib.import_module(f"{FRAMEWORK}.distributed.fleet.utils").recompute


def energy(x):
    return (x * x.sin()).sum()


def raises(attempt):
    try:
        attempt()
    except (RuntimeError, ValueError, SystemError):
        return True
    return False


@scenario()
def gradients_accumulate_until_cleared(compile):
    f, x = compile(energy), leaf(rand(3))
    seen = {"none_at_first": x.grad is None}
    f(x).backward()
    seen["once"] = grad_of(x)
    (f(x) + 2 * f(x)).backward()
    seen["four_times"] = grad_of(x)
    x.clear_grad()
    seen["cleared"] = grad_of(x)
    f(x).backward()
    return seen | {"again": grad_of(x)}


@scenario()
def backward_from_a_non_scalar(compile):
    def cube(x):
        return x**3

    cube, x, y = compile(cube), leaf(rand(2, 2)), leaf(rand(2, 2))
    cube(x).backward()
    cube(y).backward(fw.to_tensor(rand(2, 2, seed=1)))
    return {"seeded_with_ones": grad_of(x), "seeded": grad_of(y)}


@case(rand(4))
def detach_and_stop_gradient(x):
    frozen = x.exp()
    frozen.stop_gradient = True
    return {
        "detach": x * x.detach(),
        "straight_through": x + (x.round() - x).detach(),
        "stop_gradient": frozen * x,
        "through_integers": (3 * x).astype("int64").astype("float32") * x,
    }


@scenario()
def stop_gradient_spreads_to_results(compile):
    def mix(x, constant):
        return x * constant, constant * 2, x.detach() + 1, x > 0

    x, constant = leaf(rand(2)), fw.ones([2])
    results = compile(mix)(x, constant)
    results[0].sum().backward()
    return {
        "stopped": [t.stop_gradient for t in results],
        "leaves": [x.is_leaf, results[0].is_leaf],
        "constant_has_no_gradient": constant.grad is None,
    }


@fw.no_grad()
def untracked_norm(x):
    return x.square().sum().sqrt()


@case(rand(3))
def no_grad_inside_a_function(x):
    with fw.no_grad():
        scale = x.abs().max()
        with fw.enable_grad():
            tracked = x.sin()
    with fw.set_grad_enabled(False):
        shift = x.mean()
    return {"context": x / scale + shift, "decorator": x / untracked_norm(x), "enabled": tracked}


@scenario(traces=2)
def no_grad_around_a_call(compile):
    f, x = compile(energy), leaf(rand(3))
    with fw.no_grad():
        inside = [fw.is_grad_enabled(), f(x).stop_gradient]
    out = f(x)
    out.backward()
    return {"inside": inside, "after": [fw.is_grad_enabled(), out.stop_gradient], "x": grad_of(x)}


@scenario()
def grad_returns_a_list_and_leaves_tensors_alone(compile):
    def product(x, y):
        return x * y.exp()

    x, y, unused = leaf(rand(3)), leaf(rand(3, seed=1)), leaf(rand(1))
    out = compile(product)(x, y)
    return {
        "one": fw.grad(out, x, retain_graph=True),
        "both": fw.grad([out], [x, y], retain_graph=True),
        "weighted": fw.grad(out, y, grad_outputs=fw.to_tensor(f32([1, 0, 2])), retain_graph=True),
        "unused": fw.grad(out, [x, unused], allow_unused=True),
        "untouched": [x.grad is None, y.grad is None],
    }


@scenario()
def second_derivative_of_a_call(compile):
    x = leaf(rand(3))
    (first,) = fw.grad(compile(energy)(x), x, create_graph=True)
    (second,) = fw.grad(first.sum(), x)
    return {"first": first, "second": second}


@case(rand(3), rand(3, seed=1))
def grad_inside_a_function(x):
    (slope,) = fw.grad((x * x * x).sum(), x, create_graph=True)
    return (slope * slope).sum()


@case(rand(4, 1))
class PoissonResidual(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(1, 4), nn.Tanh(), nn.Linear(4, 1))

    def forward(self, x):
        u = self.net(x)
        (du,) = fw.grad(u, x, create_graph=True)
        (d2u,) = fw.grad(du, x, create_graph=True)
        return ((d2u + x.sin()) ** 2).mean() + (u * u).mean()


@scenario()
def retain_graph_allows_a_second_backward(compile):
    x = leaf(rand(3))
    out = compile(energy)(x)
    out.backward(retain_graph=True)
    out.backward()
    return grad_of(x)


@scenario(static=False)
def misuse_raises(compile):
    x, unused = leaf(rand(3)), leaf(rand(3))
    out = energy(x)
    out.backward()
    return {
        "second_backward": raises(out.backward),
        "unused_input": raises(lambda: fw.grad(energy(x), [x, unused])),
    }


class ReversedTanh(fw.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x, strength=1.0):
        y = fw.tanh(x)
        ctx.save_for_backward(y)
        ctx.strength = strength
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensor()
        return -ctx.strength * dy * (1 - y * y)


class SumAndProduct(fw.autograd.PyLayer):
    @staticmethod
    def forward(ctx, a, b):
        ctx.save_for_backward(a, b)
        return a + b, a * b

    @staticmethod
    def backward(ctx, d_sum, d_product):
        a, b = ctx.saved_tensor()
        return d_sum + d_product * b, 10 * (d_sum + d_product * a)


@case(rand(3), rand(3, seed=1))
def py_layer_returns_one_gradient_per_tensor(x):
    return ReversedTanh.apply(x * 2, 0.5) + x


@case((rand(3), rand(3, seed=1)))
def py_layer_with_two_inputs_and_outputs(a, b):
    total, product = SumAndProduct.apply(a, b)
    return total * product


@scenario()
def hooks_replace_gradients(compile):
    f, x, received = compile(energy), leaf(rand(3)), []
    handle = x.register_hook(lambda gradient: gradient * 2)
    middle = x + 1
    middle.register_hook(lambda gradient: received.append(gradient.numpy().copy()))
    f(middle).backward()
    doubled = grad_of(x)
    handle.remove()
    x.clear_grad()
    f(x + 1).backward()
    return {"received": received, "doubled": doubled, "removed": grad_of(x)}


@case(rand(2, 3))
class Recomputed(nn.Layer):
    def __init__(self):
        super().__init__()
        self.blocks = nn.LayerList([nn.Sequential(nn.Linear(3, 3), nn.Tanh()) for _ in range(2)])

    def forward(self, x):
        for block in self.blocks:
            x = x + recompute(block, x)
        return x


@scenario()
def hand_written_descent_updates_in_place(compile):
    net, losses = compile(seeded(nn.Linear(3, 1))), []
    for _ in range(3):
        loss = F.mse_loss(net(fw.to_tensor(rand(4, 3))), fw.ones([4, 1]))
        loss.backward()
        with fw.no_grad():
            net.weight.subtract_(0.2 * net.weight.grad)
            net.weight.scale_(0.9)
            net.bias.add_(-0.2 * net.bias.grad)
        net.clear_gradients()
        losses.append(loss.item())
    return losses, net.weight, net.bias
