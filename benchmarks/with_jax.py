"""The workloads on jax.jit, with their control flow rewritten by hand as JAX requires."""

import os
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import models
import numpy as np
import optax
from jax import lax

ops = SimpleNamespace(
    linear=lambda x, w, b: x @ w + b, gelu=partial(jax.nn.gelu, approximate=False),
    relu=jax.nn.relu, softmax=jax.nn.softmax, embedding=lambda ids, table: table[ids],
    cross_entropy=lambda z, y: optax.softmax_cross_entropy_with_integer_labels(z, y).mean(),
    tanh=jnp.tanh, clip=jnp.clip, minimum=jnp.minimum, zeros=jnp.zeros, arange=jnp.arange,
    put=lambda cache, position, row: cache.at[position].set(row), scalar=jnp.float32,
    causal_attention=partial(jax.nn.dot_product_attention, is_causal=True),
    layer_norm=lambda x, w, b: jax.nn.standardize(x, epsilon=1e-5) * w + b,
    take=lambda table, index: table[index], to_float=lambda x: x.astype("float32"),
    detach=lax.stop_gradient,
)  # fmt: skip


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


def build(contender, work, split):
    rewritten = {models.gated: gated, models.solver: solver, models.decode: decode}
    model = partial(rewritten.get(work.model, work.model), ops)
    if split:  # one process, two host devices
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("x",))

    def place(array, axis):
        spec = jax.P() if axis is None else jax.P(*[None] * axis, "x")
        return jax.device_put(array, jax.NamedSharding(mesh, spec) if split else None)

    axis_of = models.sharded_axis if split == "tp" else lambda name: None
    p = {name: place(w, axis_of(name)) for name, w in work.weights.items()}
    batches = [[place(a, 0 if split == "dp" else None) for a in batch] for batch in work.batches]
    if work.optimizer is None:
        infer = jax.jit(model)
        return lambda i: float(infer(p, *batches[i % len(batches)]))
    optimizer = (
        optax.adamw(1e-4, weight_decay=0.01) if work.optimizer == "adamw" else optax.sgd(1e-4)
    )
    state = (p, optimizer.init(p))

    @partial(jax.jit, donate_argnums=0)
    def train(state, *batch):
        loss, grads = jax.value_and_grad(model)(state[0], *batch)
        updates, moments = optimizer.update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), loss

    def step(i):
        nonlocal state
        state, loss = train(state, *batches[i % len(batches)])
        return float(loss)

    return step
