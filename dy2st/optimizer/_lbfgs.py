"""Limited-memory BFGS: algorithms 7.4 and 7.5 of Nocedal and Wright, Numerical Optimization (2006).

All parameters are one flat vector, which every rank holds whole. The history is a ring of fixed
size, and each loop's first test already depends on a tensor. So a step is one Program for good,
which holds the closure twice: at the start, and in the innermost loop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy as np

from dy2st.autograd import enable_grad, no_grad
from dy2st.nn._checks import check_positive, refuse
from dy2st.nn.clip import ClipGradBase
from dy2st.nn.functional._primitives import placed_grad
from dy2st.optimizer._base import Decay, Optimizer, Parameters
from dy2st.optimizer._line_search import Point, strong_wolfe
from dy2st.optimizer._scheduler import LRScheduler
from dy2st.regularizer import L1Decay, L2Decay
from dy2st.tensor import Tensor, concat, ones, zeros
from dy2st.tensor.engine import agreeing
from dy2st.tensor.engine.autocast import casting_now, uncast
from dy2st.tensor.engine.dist_tensor import in_compiled_function, laid_out
from dy2st.tensor.engine.journal_hooks import outside_staging
from dy2st.tensor.engine.stored_casts import stored_for
from dy2st.tensor.functions.arguments import check_choice
from dy2st.tensor.functions.complexes import paired, unpaired
from dy2st_core.ir.dtypes import FLOAT32, FLOAT64, is_complex, is_differentiable, real_of

_LEAST_CURVATURE = 1e-10


class LBFGS(Optimizer):
    """A quasi-Newton method. Each `step(closure)` makes up to `max_iter` moves.

    It keeps two copies of the parameters for each of `history_size` moves. `line_search_fn` is
    "strong_wolfe", or None for moves of `learning_rate` times the Newton step.
    """

    def __init__(
        self,
        learning_rate: float | LRScheduler = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-07,
        tolerance_change: float = 1e-09,
        history_size: int = 100,
        line_search_fn: str | None = None,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        check_positive(max_iter=max_iter, history_size=history_size)
        check_choice("line_search_fn", line_search_fn, (None, "strong_wolfe"))
        self._start(learning_rate, parameters, weight_decay, grad_clip=grad_clip)
        for group in self._param_groups:
            # Either would make the gradient that of another function than the one searched.
            refuse("LBFGS", grad_clip=group["grad_clip"] is not None)
            if group["learning_rate"] != 1:
                raise ValueError("LBFGS moves all parameters together, at one learning rate.")
        self.max_iter, self.max_eval = max_iter, max_iter * 5 // 4 if max_eval is None else max_eval
        self.tolerance_grad, self.tolerance_change = tolerance_grad, tolerance_change
        self.history_size, self.line_search_fn = history_size, line_search_fn

        self._positions = _trainable(self._parameter_list)
        members = [self._parameter_list[position] for position in self._positions]
        for parameter in members:
            if not is_differentiable(parameter.dtype):
                raise NotImplementedError(f"LBFGS does not support {parameter.dtype} parameters.")
        if not members:
            raise ValueError("LBFGS was given no parameter with stop_gradient=False.")
        for parameter in () if in_compiled_function() else members:
            # A step overwrites gradients. With no buffer yet, the first would be staged apart.
            parameter._grad_slot().value._read()
        dtype = FLOAT64 if any(real_of(p.dtype) == FLOAT64 for p in members) else FLOAT32
        size = sum(math.prod(_real_shape(p)) for p in members)
        self.state = {
            "func_evals": zeros([], "int64"),
            "n_iter": zeros([], "int64"),
            "n_pairs": zeros([], "int64"),  # ever kept; the next goes in this row of the ring
            "old_sk": zeros([history_size, size], dtype),  # moves
            "old_yk": zeros([history_size, size], dtype),  # the changes of gradient that they made
            "ro": zeros([history_size], dtype),
            "H_diag": ones([], dtype),
            "prev_move": zeros([size], dtype),
            "prev_flat_grad": zeros([size], dtype),
        }

    def step(self, closure: Callable[[], Tensor]) -> Tensor:  # type: ignore[override]
        """Move the parameters, and return the loss from before.

        `closure` clears the gradients, computes the loss, calls `backward` and returns the loss.
        """
        for position, parameter in enumerate(self._parameter_list):
            if position not in self._positions and not parameter.stop_gradient:
                raise ValueError("A parameter was frozen when LBFGS was made. Make a new one.")
        casting = casting_now()

        def as_given() -> Tensor:
            with enable_grad(), casting():
                return closure()

        with no_grad(), uncast():
            first_loss, loss, grad = self._evaluate(as_given)
            rate, state = float(self._rate_tensor), self.state
            moves, evaluations = 0, 1
            going = _largest(grad) > self.tolerance_grad
            while going:
                self._remember(state["prev_move"], grad - state["prev_flat_grad"])
                direction, length = self._direction(grad), rate
                if state["n_iter"] == 0:  # Nothing is known of the curvature yet.
                    length = rate / max(1.0, float(grad.abs().sum()))
                state["n_iter"].add_(1)
                state["prev_flat_grad"].set_value(grad)
                moves += 1
                start = Point(0.0, loss, float(grad.dot(direction)))
                end, trials = start, 0
                if start.slope <= -self.tolerance_change:
                    is_last = moves == self.max_iter
                    end, grad, trials = self._move(
                        as_given, direction, start, grad, length, is_last
                    )
                state["prev_move"].set_value(end.step * direction)
                loss, evaluations = end.loss, evaluations + trials
                going = (
                    moves < self.max_iter
                    and evaluations < self.max_eval
                    and abs(end.loss - start.loss) >= self.tolerance_change
                    and _largest(grad) > self.tolerance_grad
                    and _largest(state["prev_move"]) > self.tolerance_change
                )
            state["func_evals"].add_(evaluations)
        return first_loss

    def _remember(self, move: Tensor, change: Tensor) -> None:
        """Keep a pair, unless it would make the inverse Hessian indefinite."""
        state, curvature = self.state, change.dot(move)
        if curvature > _LEAST_CURVATURE:
            row = int(state["n_pairs"]) % state["ro"].shape[0]
            state["old_sk"][row], state["old_yk"][row] = move, change
            state["ro"][row] = 1 / curvature
            state["H_diag"].set_value(curvature / change.dot(change))
            state["n_pairs"].add_(1)

    def _direction(self, grad: Tensor) -> Tensor:
        """The inverse Hessian times `-grad`, by the two-loop recursion."""
        state = self.state
        moves, changes, ro = state["old_sk"], state["old_yk"], state["ro"]
        pairs, rows = int(state["n_pairs"]), ro.shape[0]
        oldest, direction, shares = max(pairs - rows, 0), -grad, zeros([rows], ro.dtype)
        for pair in range(pairs - 1, oldest - 1, -1):
            row = pair % rows
            shares[row] = share = moves[row].dot(direction) * ro[row]
            direction = direction - share * changes[row]
        direction = direction * state["H_diag"]
        for pair in range(oldest, pairs):
            row = pair % rows
            direction = (
                direction + (shares[row] - changes[row].dot(direction) * ro[row]) * moves[row]
            )
        return direction

    def _move(
        self,
        closure: Callable[[], Tensor],
        direction: Tensor,
        start: Point,
        grad: Tensor,
        length: float,
        is_last: bool,
    ) -> tuple[Point, Tensor, int]:
        """Go along `direction`. Return where to, the gradient there, and the evaluations made."""
        origin = self._flattened([self._parameter_list[at] for at in self._positions])

        def evaluate(step: float) -> tuple[Point, Tensor]:
            self._place(origin + step * direction)
            _, loss, grad = self._evaluate(closure)
            return Point(step, loss, float(grad.dot(direction))), grad

        if self.line_search_fn is not None:
            resolution = self.tolerance_change / max(_largest(direction), 1e-300)
            end, grad, trials = strong_wolfe(evaluate, start, grad, length, resolution)
        elif is_last:  # The next step begins by evaluating there.
            end, trials = Point(length, start.loss, start.slope), 0
        else:
            (end, grad), trials = evaluate(length), 1
        self._place(origin + end.step * direction)
        return end, grad, trials

    def _evaluate(self, closure: Callable[[], Tensor]) -> tuple[Tensor, float, Tensor]:
        """What `closure` returns, and the loss and flat gradient with weight decay added."""
        if (result := closure()) is None:
            raise TypeError("The closure of LBFGS.step must return the loss.")
        loss, grads = float(result), []
        decays = [group["weight_decay"] for group in self._param_groups for _ in group["params"]]
        for position in self._positions:
            parameter = self._parameter_list[position]
            grad = None if parameter.stop_gradient else placed_grad(parameter)[1]
            grad = zeros(parameter.shape, parameter.dtype) if grad is None else laid_out(grad, None)
            decay = getattr(parameter, "regularizer", None) or decays[position]
            if decay is not None and not parameter.stop_gradient:
                penalty, slope = _penalty(paired(laid_out(parameter, None)), decay)
                loss, grad = loss + float(penalty), grad + unpaired(slope, parameter)
            grads.append(grad)
        return result, loss, self._flattened(grads)

    def _flattened(self, parts: list[Tensor]) -> Tensor:
        dtype = self.state["ro"].dtype
        return concat([paired(laid_out(part, None)).astype(dtype).reshape([-1]) for part in parts])

    def _place(self, flat: Tensor) -> None:
        start = 0
        for position in self._positions:
            parameter = self._parameter_list[position]
            stop = start + math.prod(_real_shape(parameter))
            if not parameter.stop_gradient:
                part = flat[start:stop].reshape(_real_shape(parameter))
                parameter.set_value(unpaired(part, parameter).astype(parameter.dtype))
            start = stop

    def _names_at(self, position: int) -> tuple[str, ...]:
        return ()  # no master weights, even under `amp.decorate`

    def minimize(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not supported: LBFGS has to compute the loss again, so call `step(closure)`."""
        raise NotImplementedError("LBFGS computes the loss many times, so call step(closure).")

    def state_dict(self) -> dict[str, Any]:
        """Return the history and the counts "n_iter" and "func_evals", under "state"."""
        return {"state": dict(self.state), **super().state_dict()}

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in the result of `state_dict`. If any entry does not fit, none is copied."""
        given, loads = state_dict.get("state", {}), []
        if unlike := sorted(given.keys() ^ self.state.keys()):
            raise ValueError(f"This state does not fit LBFGS: it has or lacks {unlike}.")
        for key, tensor in self.state.items():
            value = given[key] if isinstance(given[key], Tensor) else np.asarray(given[key])
            if (shape := list(value.shape)) != list(tensor.shape):
                raise ValueError(
                    f"This state does not fit LBFGS: {key} has shape {shape}, not {tensor.shape}."
                )
            loads.append((tensor, stored_for(tensor, key, value)))
        super().set_state_dict({key: state_dict[key] for key in state_dict if key != "state"})
        for tensor, stored in loads:
            tensor.set_value(stored)

    set_dict = set_state_dict


@outside_staging
def _trainable(parameters: list[Tensor]) -> tuple[int, ...]:
    """By name, so that ranks, and a run that resumes, may list them in another order."""
    order = agreeing.in_order_of_names(parameters)
    return tuple(position for position in order if not parameters[position].stop_gradient)


def _largest(x: Tensor) -> float:
    return float(x.abs().max())


def _real_shape(parameter: Tensor) -> list[int]:
    return [*parameter.shape, 2] if is_complex(parameter.dtype) else [*parameter.shape]


def _penalty(x: Tensor, decay: L1Decay | L2Decay | Tensor | float) -> tuple[Tensor, Tensor]:
    """What weight decay adds to the loss, and to the gradient."""
    if isinstance(decay, L1Decay):
        return decay.coeff * x.abs().sum(), decay.coeff * x.sign()
    coefficient = decay.coeff if isinstance(decay, L2Decay) else decay
    return coefficient / 2 * (x * x).sum(), coefficient * x
