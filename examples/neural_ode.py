"""Learn a vector field by differentiating through an adaptive ODE solver.

    python examples/neural_ode.py

The solver's `while` loop takes as many steps as its error estimate asks for, and backward retraces
exactly those. The field to recover is a damped rotation, seen only through where points end up.
"""

import argparse

import numpy as np

import dy2st
import dy2st.nn.functional as F
from dy2st import nn

TURN, DAMPING, TOLERANCE = 1.0, 0.5, 1e-3


def solve(field, y):
    """Follow `dy/dt = field(y)` from time 0 to 1 by Heun's method; also count the steps."""
    t, dt, steps = dy2st.zeros([]), dy2st.full([], 0.1), 0
    while t < 1 - 1e-6:
        dt = dy2st.minimum(dt, 1 - t)
        slope = field(y)
        next_slope = field(y + dt * slope)
        # How far Euler's step is from Heun's, as a share of what is allowed.
        error = ((next_slope - slope).abs().mean() * dt / 2 / TOLERANCE).detach()
        if error <= 1:
            y, t, steps = y + dt * (slope + next_slope) / 2, t + dt, steps + 1
        dt = dt * dy2st.clip(0.9 * (error + 1e-8) ** -0.5, 0.3, 2.0)
    return y, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    options = parser.parse_args()
    try:
        dy2st.set_device(options.device)
    except (RuntimeError, ValueError) as error:
        parser.error(str(error))

    dy2st.seed(options.seed)
    cos, sin = np.cos(TURN), np.sin(TURN)
    true_flow = dy2st.to_tensor(np.exp(-DAMPING) * np.array([[cos, sin], [-sin, cos]]), "float32")
    field = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 2))
    optimizer = dy2st.optimizer.Adam(0.02, parameters=field.parameters())

    @dy2st.to_static
    def train_step():
        start = dy2st.uniform([64, 2])
        end, solver_steps = solve(field, start)
        loss = F.mse_loss(end, start @ true_flow)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss, solver_steps

    for step in range(1, options.steps + 1):
        loss, solver_steps = train_step()
        if step in (1, options.steps) or step % 20 == 0:
            print(f"step {step}: loss {float(loss):.6f}, {solver_steps} solver steps")


if __name__ == "__main__":
    main()
