"""The workloads of fixed shapes on jax.jit, with control flow rewritten by hand as JAX requires."""

import os
from functools import partial
from types import SimpleNamespace
from typing import Any

import everyday
import jax
import jax.numpy as jnp
import models
import numpy as np
import optax
from jax import Array, lax
from workload import Ops, Step, Weights, Workload


def conv2d(x: Array, filters: Array, stride: int, padding: int, groups: int) -> Array:
    sides = [(padding, padding)] * 2
    return lax.conv_general_dilated(x, filters, [stride] * 2, sides, feature_group_count=groups)


def batch_norm(x: Array, mean: Array, variance: Array, w: Array, b: Array, training: bool) -> Array:
    """It leaves the running statistics as they are, which saves a few small vector updates."""
    if training:
        mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3))
    scale = w * lax.rsqrt(variance + 1e-5)
    return (x - mean[:, None, None]) * scale[:, None, None] + b[:, None, None]


def max_pool2d(x: Array, size: int, stride: int, padding: int) -> Array:
    sides = [(0, 0)] * 2 + [(padding, padding)] * 2
    return lax.reduce_window(x, -np.inf, lax.max, (1, 1, size, size), (1, 1, stride, stride), sides)


OWN = {
    "linear": lambda x, w, b: x @ w + b,
    "layer_norm": lambda x, shape, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
    "cross_entropy": lambda z, y: optax.softmax_cross_entropy_with_integer_labels(z, y).mean(),
    "concat": jnp.concatenate,
    "attention": jax.nn.dot_product_attention,
    "causal_attention": partial(jax.nn.dot_product_attention, is_causal=True),
    "gelu": partial(jax.nn.gelu, approximate=False),
    "embedding": lambda ids, table: table[ids],
    "put": lambda cache, position, row: cache.at[position].set(row),
    "take": lambda table, index: table[index],
    "scalar": jnp.float32,
    "to_float": lambda x: x.astype("float32"),
    "detach": lax.stop_gradient,
    "conv2d": conv2d,
    "batch_norm": batch_norm,
    "max_pool2d": max_pool2d,
}


def pinn(ops: Ops, p: Weights, x: Array, t: Array) -> Array:
    """JAX differentiates functions, so this one is rewritten."""

    def slopes(x: Array) -> tuple[Array, tuple[Array, Array]]:
        u, pull_back = jax.vjp(partial(everyday.velocity, ops, p), x, t)
        u_x, u_t = pull_back(jnp.ones_like(u))
        return u_x, (u, u_t)

    u_x, pull_back, (u, u_t) = jax.vjp(slopes, x, has_aux=True)
    (u_xx,) = pull_back(jnp.ones_like(u_x))
    return everyday.burgers_loss(ops, p, x, u_t + u * u_x - everyday.VISCOSITY * u_xx)


def gated(ops, p, x, labels):
    for block in range(models.GATED_BLOCKS):
        score = (x @ p[f"{block}.gate"]).mean()

        def run(x, score, name=str(block)):
            return x + jnp.tanh(score) * models.feed_forward(ops, p, name, x)

        x = lax.cond(score > 0, run, lambda x, score: x, x, score)
    return ops.cross_entropy(models.dense(ops, p, "head", x), labels)


def solver(ops, p, y, target):
    """while_loop has no reverse-mode gradient, so this is a bounded scan that skips its tail."""

    def advance(state):
        y, t, dt = state
        dt = jnp.minimum(dt, 1 - t)
        trial, error, next_dt = models.heun_step(ops, p, y, dt)
        return jnp.where(error <= 1, trial, y), jnp.where(error <= 1, t + dt, t), next_dt

    def body(state, _):
        return lax.cond(state[1] < 1 - 1e-6, advance, lambda state: state, state), None

    start = (y, jnp.float32(0), jnp.float32(0.1))
    (y, _, _), _ = lax.scan(body, start, length=models.SOLVER_MAX_STEPS)
    return ((y - target) ** 2).mean()


def decode(ops, p, token):
    def body(state):
        token, position, total, keys, values = state
        token, keys, values = models.next_token(ops, p, token, position, keys, values)
        position = jnp.where(token == models.END_TOKEN, models.DECODE_TOKENS, position + 1)
        return token, position, total + token, keys, values

    start = (token, token * 0, token * 0, models.empty_caches(ops), models.empty_caches(ops))
    return lax.while_loop(lambda state: state[1] < models.DECODE_TOKENS, body, start)[2]


REWRITTEN = {models.gated: gated, models.solver: solver, models.decode: decode, everyday.pinn: pinn}


def build(contender: str, work: Workload, device: str) -> Step:
    if split := work.split:  # one process, two host devices
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else device)
    jax.config.update("jax_default_matmul_precision", "float32")
    ops = SimpleNamespace(**vars(jnp) | vars(jax.nn) | OWN)
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))

    def place(array: np.ndarray, axis: int | None) -> Array:
        spec = jax.P() if axis is None else jax.P(*[None] * axis, "x")
        return jax.device_put(array, jax.NamedSharding(mesh, spec) if split else None)

    axis_of = models.sharded_axis if split == "tp" else lambda name: None
    weights = {name: place(w, axis_of(name)) for name, w in work.weights.items()}
    batches = [[place(a, 0 if split == "dp" else None) for a in batch] for batch in work.batches]
    buffers = jax.device_put(work.buffers)

    def model(weights: Weights, *batch: Array) -> Array:
        return REWRITTEN.get(work.model, work.model)(ops, weights | buffers, *batch)

    if work.optimizer is None:
        infer = jax.jit(model)
        return lambda i: np.asarray(infer(weights, *batches[i]))
    optimizer = {
        "adamw": optax.adamw(work.rate, weight_decay=0.01),
        "momentum": optax.sgd(work.rate, 0.9),
        "sgd": optax.sgd(work.rate),
    }[work.optimizer]
    state = (weights, optimizer.init(weights))

    @partial(jax.jit, donate_argnums=0)
    def train(state: Any, *batch: Array) -> tuple[Any, Array]:
        loss, grads = jax.value_and_grad(model)(state[0], *batch)
        updates, moments = optimizer.update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), loss

    def step(i: int) -> float:
        nonlocal state
        state, loss = train(state, *batches[i])
        return float(loss)

    return step
