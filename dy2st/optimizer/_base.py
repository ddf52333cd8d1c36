"""What all optimizers share: groups of parameters, the learning rate, clipping and state.

`step` is staged like a user's code, and each Python value that it reads is checked on every
compiled call. So it reads few, and finds the state tensors through `outside_staging` functions:
their handles never change, because every update and every load writes in place. An optimizer that
is made within a compiled function makes its state at once, so that each call makes it anew.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from dy2st.autograd import no_grad
from dy2st.nn._checks import refuse
from dy2st.nn._holders import note_optimizer
from dy2st.nn.clip import ClipGradBase
from dy2st.nn.functional._primitives import placed_grad
from dy2st.optimizer import _paddle_state, _update
from dy2st.optimizer._identities import IDENTITY, identities_of, is_identity, matched_keys
from dy2st.optimizer._scheduler import LRScheduler, checked_rate
from dy2st.optimizer._update import Changes, Rule, State, update
from dy2st.regularizer import L1Decay, L2Decay
from dy2st.tensor import Parameter, Tensor, full, zeros
from dy2st.tensor.engine import agreeing, dist_tensor
from dy2st.tensor.engine.autocast import uncast
from dy2st.tensor.engine.custom import deferred
from dy2st.tensor.engine.dist_tensor import in_compiled_function, state_layout
from dy2st.tensor.engine.journal_hooks import building_by_hand, lasting, outside_staging
from dy2st.tensor.engine.stored_casts import stored_for
from dy2st_core.ir import Deferred, Program
from dy2st_core.ir.dtypes import DType, computed_in, is_complex, is_half

# Parameters, or groups: dicts of "params" and the settings in which they differ.
Parameters = Iterable[Tensor] | Iterable[Mapping[str, Any]] | None
Decay = float | L1Decay | L2Decay | None
Group = dict[str, Any]

_STEP, _MASTER = "step", "master_weight"
_SCHEDULE = "LR_Scheduler"


class _Made:
    """The states that have been needed so far, by position.

    They are made while a step is staged. Were this dict an attribute of the optimizer, code such as
    `step(*pair)` would guard it, and then find it changed.
    """

    def __init__(self) -> None:
        self.states: dict[int, State] = {}


class Optimizer:
    """Updates parameters from their gradients. One that has no gradient, or is frozen, stays.

    In a group of parameters, "learning_rate" scales the optimizer's rate, and any other setting
    replaces the optimizer's. Each group is clipped on its own.
    """

    # The state of each parameter: "step" counts its updates, and the rest have its shape.
    _state_names: tuple[str, ...] = ()
    # Whether a parameter of half precision has one more entry: the float32 copy that is updated.
    _multi_precision = False

    def __init__(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters = None,
        weight_decay: Decay = None,
        grad_clip: ClipGradBase | None = None,
        name: str | None = None,
    ) -> None:
        self._start(learning_rate, parameters, weight_decay, grad_clip=grad_clip)

    def _start(
        self,
        learning_rate: float | LRScheduler,
        parameters: Parameters,
        weight_decay: Decay = None,
        multi_precision: bool = False,
        lazy_mode: bool = False,
        use_multi_tensor: bool = False,
        **settings: Any,
    ) -> None:
        """What every constructor does. A group of parameters may replace any of `settings`."""
        refuse(type(self).__name__, lazy_mode=lazy_mode)
        if parameters is None or isinstance(parameters, (Tensor, Mapping)):
            raise TypeError("parameters must be a list, such as model.parameters().")
        given: list[Any] = list(parameters)
        if not given:
            raise ValueError("The optimizer was given no parameters.")
        groups = given if isinstance(given[0], Mapping) else [{"params": given}]
        defaults = {"learning_rate": 1.0, "weight_decay": weight_decay, **settings}
        self._param_groups = [self._group(defaults, group) for group in groups]
        self._parameter_list = [p for group in self._param_groups for p in group["params"]]
        if _has_repeats(self._parameter_list):
            raise ValueError("A parameter is listed twice, so it would be updated twice.")
        self._multi_precision = multi_precision
        self._made = _Made()
        self._follow(learning_rate)
        self._settle_in()

    @property
    def _states(self) -> dict[int, State]:
        return self._made.states

    def _settle_in(self) -> None:
        note_optimizer(self, self._parameter_list)
        if in_compiled_function():
            for position in range(len(self._parameter_list)):
                self._state_at(position)

    def _group(self, defaults: Group, given: Mapping[str, Any]) -> Group:
        if unknown := set(given) - {"params", *defaults}:
            raise ValueError(f"{type(self).__name__} has no setting {sorted(unknown)} for a group.")
        group = {**defaults, **given}
        members = group.get("params", ())
        group["params"] = (members,) if isinstance(members, Tensor) else tuple(members)
        if "params" not in given or not all(isinstance(p, Tensor) for p in group["params"]):
            raise TypeError('parameters must be tensors, or dicts with tensors under "params".')
        if not isinstance(group["grad_clip"], ClipGradBase | None):
            raise TypeError("grad_clip must be one of the nn.ClipGradBy... classes, or None.")
        for name, value in group.items():
            if name in ("beta1", "beta2", "rho") and not 0 <= value < 1:
                raise ValueError(f"{name} must be at least 0 and below 1, not {value}.")
            if isinstance(value, (int, float)) and value < 0:
                raise ValueError(f"{name} cannot be negative, but is {value}.")
        decay = group.get("weight_decay")
        if not isinstance(decay, L1Decay | L2Decay | Tensor | None):
            group["weight_decay"] = float(decay)
        return group

    def _follow(self, learning_rate: float | LRScheduler) -> None:
        if isinstance(learning_rate, LRScheduler):
            if type(learning_rate).__call__ is not LRScheduler.__call__:
                raise TypeError("A schedule gives its rate by get_lr(); do not override __call__.")
            self._rate: float | LRScheduler = learning_rate
            self._rate_tensor = learning_rate._rate_tensor
        else:
            self._rate = checked_rate(learning_rate)
            self._rate_tensor = lasting(full)([], self._rate, "float64")

    # Paddle's training scripts read and assign these two, private though they are.

    @property
    def _learning_rate(self) -> float | LRScheduler:
        return self._rate

    @_learning_rate.setter
    def _learning_rate(self, learning_rate: float | LRScheduler) -> None:
        if isinstance(self._rate, LRScheduler) or isinstance(learning_rate, LRScheduler):
            self._follow(learning_rate)
        else:
            self.set_lr(learning_rate)

    @property
    def _grad_clip(self) -> ClipGradBase | None:
        return self._param_groups[0]["grad_clip"]  # type: ignore[no-any-return]

    @_grad_clip.setter
    def _grad_clip(self, clip: ClipGradBase | None) -> None:
        for group in self._param_groups:
            group["grad_clip"] = clip

    def get_lr(self) -> float:
        """Return the current learning rate."""
        rate = self._rate
        return rate() if isinstance(rate, LRScheduler) else rate

    def set_lr(self, value: float) -> None:
        """Change the learning rate. A compiled step follows without being staged again."""
        if isinstance(self._rate, LRScheduler):
            raise RuntimeError("set_lr cannot change a learning rate that a schedule sets.")
        self._rate = checked_rate(value)
        lasting(self._rate_tensor.fill_)(self._rate)

    def set_lr_scheduler(self, scheduler: LRScheduler) -> None:
        """Take the learning rate from `scheduler` from now on."""
        if not isinstance(scheduler, LRScheduler):
            raise TypeError(f"Give an LRScheduler, not {type(scheduler).__name__}.")
        self._follow(scheduler)

    def step(self) -> None:
        """Update each trainable parameter that has a gradient."""
        with no_grad(), uncast():
            groups = self._param_groups
            members = [[p for p in group["params"] if not p.stop_gradient] for group in groups]
            agreeing.check_update(members, self._settings, self._state_of)
            for index, parameters in agreeing.in_common_order(members):
                group = groups[index]
                rate, clip = _scaled(self._rate_tensor, group["learning_rate"]), group["grad_clip"]
                gradients = [(p, placed_grad(p)) for p in parameters]
                if clip is not None:
                    survey = clip._survey([(p, or_zeros) for p, (_, or_zeros) in gradients])
                    clipping: Changes = [(_update.clipped, (clip._clipped, survey))]
                for parameter, (grad, _) in gradients:
                    if grad is not None:
                        clips = clip is not None and getattr(parameter, "need_clip", True)
                        self._apply(parameter, grad, rate, clipping if clips else [], group)

    def _settings(self, index: int) -> list[float]:
        """The numbers that steer the update of a group."""
        group = self._param_groups[index]
        parts = (group["grad_clip"], group["weight_decay"])
        held = [item for part in parts for item in getattr(part, "__dict__", {}).values()]
        given = [self.get_lr(), *(group[name] for name in sorted(group)), *held]
        return [float(item) for item in given if isinstance(item, (int, float))]

    def _apply(
        self, parameter: Tensor, grad: Tensor, rate: Tensor, clipping: Changes, group: Group
    ) -> None:
        penalty = None
        if isinstance(parameter, Parameter):
            rate = _scaled(rate, parameter.optimize_attr["learning_rate"])
            penalty = parameter.regularizer
        changes = clipping + self._changes(penalty, group)
        rule = self._rule(parameter, self._state_of(parameter), group)
        is_mastered = is_half(parameter.dtype) and self._multi_precision
        update(
            parameter, self._master_of(parameter) if is_mastered else (), grad, rate, changes, rule
        )

    def _changes(self, penalty: Decay, group: Group) -> Changes:
        """What becomes of a gradient once it is clipped. `penalty` is its parameter's own."""
        if penalty is None:
            penalty = group["weight_decay"]
        if penalty is None or (isinstance(penalty, float) and penalty == 0):
            return []
        if isinstance(penalty, L1Decay):
            return [(_update.with_l1_penalty, penalty.coeff)]
        return [
            (_update.with_l2_penalty, penalty.coeff if isinstance(penalty, L2Decay) else penalty)
        ]

    def _rule(self, parameter: Tensor, state: State, group: Group) -> Rule:
        raise NotImplementedError(
            f"{type(self).__name__} defines no update. A subclass of Optimizer overrides step()."
        )

    def clear_grad(self, set_to_zero: bool = True) -> None:
        """Zero the gradients, which takes no memory; or drop them, so that `step` skips them."""
        for group in self._param_groups:
            for parameter in group["params"]:
                if not parameter.stop_gradient:
                    parameter.clear_grad(set_to_zero)

    clear_gradients = clear_grad

    def zero_grad(self, set_to_none: bool = True) -> None:
        """`clear_grad` under PyTorch's name, which by default drops the gradients."""
        self.clear_grad(not set_to_none)

    def minimize(
        self,
        loss: Tensor,
        startup_program: None = None,
        parameters: None = None,
        no_grad_set: None = None,
    ) -> None:
        """The same as `step`, after `loss.backward()`; a static Program gets both from it."""
        refuse(
            "minimize",
            startup_program=startup_program is not None,
            parameters=parameters is not None,
            no_grad_set=no_grad_set is not None,
        )
        if not building_by_hand():
            return self.step()
        self.clear_grad(set_to_zero=False)
        loss.backward()
        self.step()
        self.clear_grad(set_to_zero=False)

    @outside_staging
    def _state_of(self, parameter: Tensor) -> State:
        """What its rule advances, which is all but a master."""
        state = self._state_at(self._position_of(parameter))
        return state[: len(self._state_names)]

    @outside_staging
    def _master_of(self, parameter: Tensor) -> State:
        return self._state_at(self._position_of(parameter))[-1:]

    def _position_of(self, parameter: Tensor) -> int:
        # Only a hint: the parameter may have other optimizers, or be a copy.
        listed, position = self._parameter_list, parameter._listed_at or 0
        if position >= len(listed) or listed[position] is not parameter:
            note_optimizer(self, listed)
            position = parameter._listed_at or 0
            if position >= len(listed) or listed[position] is not parameter:
                raise ValueError("Parameters cannot be added to an optimizer. Make a new one.")
        return position

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_states" in state:  # as 0.1.0 pickled it
            self._made = _Made()
            self._made.states = vars(self).pop("_states")
        self._settle_in()

    def _replace_parameter(self, old: Tensor, new: Tensor) -> None:
        """Train `new`, which is `old` in another layout, and keep the state."""
        listed = set(map(id, self._parameter_list))
        if id(old) not in listed or id(new) in listed:
            return
        self._parameter_list = [new if p is old else p for p in self._parameter_list]
        for group in self._param_groups:
            group["params"] = tuple(new if p is old else p for p in group["params"])
        note_optimizer(self, self._parameter_list)
        self._lay_out_state(self._position_of(new))

    def _lay_out_state(self, position: int) -> None:
        """Move the state that exists already to where its parameter's is kept."""
        layout = state_layout(self._parameter_list[position])
        for state in self._states.get(position, ()):
            if state.ndim and layout:
                dist_tensor.lay_out_in_place(state, layout)

    def _state_at(self, position: int) -> State:
        state, names = self._states.get(position), self._names_at(position)
        if state is None or len(state) != len(names):  # A master comes and goes with a cast.
            parameter, kept = self._parameter_list[position], (state or ())[: len(names)]
            made = (self._new_state(parameter, name) for name in names[len(kept) :])
            self._states[position] = state = (*kept, *made)
        return state

    def _names_at(self, position: int) -> tuple[str, ...]:
        is_mastered = self._multi_precision and is_half(self._parameter_list[position].dtype)
        return (*self._state_names, _MASTER) if is_mastered else self._state_names

    def _new_state(self, parameter: Tensor, name: str, start: float = 0.0) -> Tensor:
        if name == _STEP:
            return zeros([], "float64")
        dtype = computed_in(parameter.dtype)
        fill = complex(start, start) if is_complex(dtype) else start
        if in_compiled_function():
            return dist_tensor.laid_out(full(parameter.shape, fill, dtype), state_layout(parameter))
        program = _filling(tuple(parameter.shape), fill, dtype)
        return Tensor._wrap(Deferred(program, state_layout(parameter)))

    def _keys(self, position: int) -> list[str]:
        return [f"param_{position}.{name}" for name in self._names_at(position)]

    def state_dict(self) -> dict[str, Any]:
        """Return the optimizer's own state tensors, and the position of its schedule.

        Keys, such as "param_0.moment1", go by position, and "param_0.identity" says whose they are.
        Every trainable parameter has its entries, even before the first step.
        """
        state: dict[str, Any] = {}
        for position, identity in enumerate(self._identities()):
            if not self._parameter_list[position].stop_gradient or position in self._states:
                state.update(zip(self._keys(position), self._state_at(position), strict=True))
                if (master := state.get(f"param_{position}.{_MASTER}")) is not None:
                    _update.refresh(master, self._parameter_list[position])
                state[f"param_{position}.{IDENTITY}"] = full([], identity, "int64")
        if isinstance(self._rate, LRScheduler):
            state[_SCHEDULE] = self._rate.state_dict()
        return state

    def _identities(self) -> tuple[int, ...]:
        has_state = any(map(self._names_at, range(len(self._parameter_list))))
        return identities_of(self._parameter_list) if has_state else ()

    def set_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Copy in the result of `state_dict`, whose parameters may have had another order.

        If any entry does not fit, none is copied. Master weights may be absent, or left over.
        The state of the same optimizer of Paddle's, from a `.pdopt` file, loads too.
        """
        if _paddle_state.is_paddles(state_dict):
            fresh = {
                f"param_{position}.{name}": self._new_state(parameter, name)
                for position, parameter in enumerate(self._parameter_list)
                for name in (() if parameter.stop_gradient else self._state_names)
            }
            state_dict = _paddle_state.translated(state_dict, self._param_groups, fresh)
        listed = {f"param_{at}.{IDENTITY}": number for at, number in enumerate(self._identities())}
        names = matched_keys([k for k in state_dict if not is_identity(k)], state_dict, listed)
        given = {own: state_dict[key] for key, own in names.items()}
        own: dict[str, Tensor] = {}
        for position in agreeing.in_order_of_names(self._parameter_list):  # since a copy may gather
            parameter, keys = self._parameter_list[position], self._keys(position)
            if not parameter.stop_gradient or any(key in given for key in keys):
                own.update(zip(keys, self._state_at(position), strict=True))
        expected = [*own, *([_SCHEDULE] if isinstance(self._rate, LRScheduler) else [])]
        problems = [f"{key} is missing" for key in expected if key not in given]
        problems += [f"{k} is not expected" for k in given if k not in own and k != _SCHEDULE]
        problems = [text for text in problems if f".{_MASTER} " not in text]
        loads = []
        for key, tensor in own.items():
            if key in given:
                value = given[key] if isinstance(given[key], Tensor) else np.asarray(given[key])
                if (shape := list(value.shape)) != list(tensor.shape):
                    problems.append(f"{key} has shape {shape}, not {list(tensor.shape)}")
                elif value is not tensor:
                    loads.append((tensor, stored_for(tensor, key, value)))
        if problems:
            raise ValueError(f"This state does not fit the optimizer: {'; '.join(problems)}.")
        agreeing.check_loads("set_state_dict", loads)
        if isinstance(self._rate, LRScheduler):
            self._rate.set_state_dict(state_dict[_SCHEDULE])
        for tensor, value in loads:
            tensor.set_value(value)

    set_dict = load_state_dict = set_state_dict


@outside_staging
def _has_repeats(parameters: list[Tensor]) -> bool:
    return len(set(map(id, parameters))) < len(parameters)


@functools.lru_cache(256)
def _filling(shape: tuple[int, ...], start: complex, dtype: DType) -> Program:
    return deferred(lambda: full(shape, start, dtype)).program


def _scaled(rate: Tensor, factor: float) -> Tensor:
    return rate if isinstance(factor, (int, float)) and factor == 1 else rate * factor
