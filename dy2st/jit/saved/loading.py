"""`jit.load`: stored Programs as a layer, with no need of their source or of gast."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np

from dy2st.formats.tensor_file import FormatError
from dy2st.jit.function import StaticFunction
from dy2st.jit.input_spec import InputSpec, map_arguments
from dy2st.jit.saved.attributes import expect
from dy2st.jit.saved.files import ProgramFiles
from dy2st.jit.saved.methods import keys_in, plain_argument
from dy2st.jit.saved.results import build
from dy2st.jit.saved.stored import Reference, Stored, StoredMethod, blaming
from dy2st.jit.saved.weights import GRAD, gradient_entry, homes_of
from dy2st.jit.semantics.tensor_hooks import TensorHooks
from dy2st.jit.state.session import Session
from dy2st.jit.state.text import printed, skipping_output
from dy2st.nn import Layer
from dy2st.optimizer._scheduler import checked_rate
from dy2st.tensor import Parameter, Tensor, to_tensor
from dy2st.tensor.engine import gradients
from dy2st.tensor.engine.handle import FALSE, TRUE, Cell, untracked
from dy2st.tensor.engine.journal_hooks import depend_on, not_staging, staging
from dy2st.tensor.functions import random
from dy2st.tensor.functions.shapes import WRONG_RANK
from dy2st_core.backward import Cotangent, walk
from dy2st_core.ir import Builder, Program, Type, Value, fits, grad_mode, join, verify
from dy2st_core.ir.dtypes import is_differentiable
from dy2st_core.ops.lists import zeros_like

_MOST_REMEMBERED_SIZES = 1024


class _Home(Layer):
    """Holds weights and other homes. One named as an attribute is, such as `train`, lies apart."""

    def __init__(self) -> None:
        super().__init__()
        self._nn_apart: dict[str, Any] = {}

    def _nn_members(self) -> Mapping[str, Any]:
        members = {n: x for n, x in vars(self).items() if isinstance(x, (Layer, Tensor))}
        return members | self._nn_apart

    def _nn_room(self, name: str) -> dict[str, Any]:
        return self._nn_apart if hasattr(self, name) else vars(self)


class TranslatedLayer(_Home):
    """What `jit.load` gives. It has the saved `state_dict` and methods, and starts in eval mode."""

    def __init__(self, contents: dict[str, Any], arrays: dict[str, Any]) -> None:
        super().__init__()
        self._saved = _Loaded(self, Stored(contents, arrays, has_source=False))
        self._saved.fill(arrays)

    def forward(self, *inputs: Any) -> Any:
        """Takes the saved arguments. Those that were not tensors are fixed, and may be left out."""
        if "forward" not in (methods := self._saved.methods):
            raise NotImplementedError(f"No forward was saved, but only {', '.join(methods)}.")
        return methods["forward"](*inputs)

    def get_lr(self) -> float:
        """Return the learning rate of a saved training step."""
        return float(self._saved.rate())

    def set_lr(self, value: float) -> None:
        """Change the learning rate of a saved training step, as a schedule outside it did."""
        self._saved.rate().fill_(checked_rate(value))


class _Loaded:
    """All that a TranslatedLayer knows, kept apart since its attributes are named by the user."""

    def __init__(self, layer: TranslatedLayer, stored: Stored) -> None:
        self.layer, self.stored = layer, stored
        self.methods = {name: _Method(self, method) for name, method in stored.methods.items()}
        self._homes: dict[str, tuple[dict[str, Any], str]] = {}
        self._frozen: set[str] = set()
        # A step goes on drawing where the original was, until this process seeds its generator.
        self._generator: Tensor | None = None
        self._restarts = random.restarts.count
        if stored.generator is not None:
            self._generator = to_tensor(stored.generator, "int64", "cpu")
            self._generator._follows_device = True

    def fill(self, arrays: dict[str, Any]) -> None:
        for name, entry in self.stored.state.items():
            self._add_weight(name, entry, arrays)
        self.layer.eval()
        for name, method in self.methods.items():
            if name != "forward":
                self._add_method(name, method)
            for cases in method.cases.values():
                for case in cases:
                    case.verify()

    def _add_method(self, name: str, method: _Method) -> None:
        """It may override a public one of `Layer`, as the original's did."""
        overrides = inspect.isfunction(getattr(TranslatedLayer, name, None)) and name[0] != "_"
        if hasattr(self.layer, name) and not overrides:
            raise FormatError(f"the name {name[:40]!r} cannot be given to a method")
        vars(self.layer)[name] = method

    def _add_weight(self, name: str, entry: Any, arrays: dict[str, Any]) -> None:
        home: _Home = self.layer
        leaf = name
        for path in homes_of(name):
            if path in self.stored.state:  # A key of a ParameterDict may have a dot in it.
                break
            step, _, leaf = leaf.partition(".")
            home = home._nn_members().get(step) or home._nn_room(step).setdefault(step, _Home())
        if "same_as" in entry:
            tensor = self.tensor(expect(entry["same_as"], str, "`same_as`"))
        else:
            make = Parameter if entry["kind"] == "parameter" else to_tensor
            tensor = make(arrays[name])
            tensor.stop_gradient = not expect(entry["trainable"], bool, "`trainable`")
            self._frozen |= {name} if tensor.stop_gradient else set()
            if GRAD in entry:
                _restore_gradient(tensor, entry[GRAD], arrays.get(f"{name}#{GRAD}"))
        if not isinstance(tensor, Parameter) and entry.get("kind") != "hidden":
            home._nn_persistable |= {leaf}
        self._homes[name] = room, _ = home._nn_room(leaf), leaf
        room[leaf] = tensor

    def follow_seeding(self) -> None:
        if self._generator is not None and self._restarts != random.restarts.count:
            self._generator = None

    def tensor(self, name: str | None) -> Tensor:
        if name is None:
            depend_on(vars(self), "_generator")
            return random._state if self._generator is None else self._generator
        room, leaf = self._homes[name]
        depend_on(room, leaf)
        tensor: Tensor = room[leaf]
        if name in self._frozen and not tensor.stop_gradient:
            raise ValueError(f"{name} was frozen when it was saved, so it has no stored gradient.")
        return tensor

    def cell(self, reference: Reference) -> Cell:
        if not isinstance(reference, tuple):
            return self.tensor(reference)
        slot = self.tensor(expect(reference[1], str, "a weight's name"))._grad_slot()
        return slot.value if reference[0] == GRAD else slot.present

    def rate(self) -> Tensor:
        names = [name for name, entry in self.stored.state.items() if entry.get("is_rate")]
        if len(names) != 1:
            hint = f"Set each in place: {', '.join(names)}." if names else "It has no optimizer."
            raise RuntimeError(f"The saved Program has {len(names)} learning rates. {hint}")
        return self.tensor(names[0])

    def described(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The files for these Programs with the weights as they are now."""
        self.follow_seeding()
        state, arrays = dict(self.stored.state), dict(self.stored.constants)
        for name, entry in state.items():
            if "same_as" not in entry:
                arrays[name] = tensor = self.tensor(name)
                state[name] = entry | {"trainable": not tensor.stop_gradient}
                state[name] |= {GRAD: gradient_entry(name, tensor, arrays)} if GRAD in entry else {}
        generator = None if self.stored.generator is None else int(self.tensor(None))
        return self.stored.contents | {"state": state, "generator": generator}, arrays


def _restore_gradient(tensor: Tensor, entry: Any, array: Any) -> None:
    if expect(entry["wide"], bool, "`wide`"):
        gradients.gather_in_float32(tensor)
    slot = tensor._grad_slot()
    if array is not None:
        if (value := to_tensor(array)._read()).type != slot.value._peek().type:
            raise FormatError("a gradient does not fit its tensor")
        slot.value._write(value)
    slot.present._write(TRUE if expect(entry["present"], bool, "`present`") else FALSE)


class _Method:
    def __init__(self, loaded: _Loaded, stored: StoredMethod) -> None:
        self._loaded, self._stored = loaded, stored
        self.cases = {
            mode: [_Case(loaded, stored.types, program) for program in programs]
            for mode, programs in stored.modes.items()
            if isinstance(programs, list)
        }
        self._likely: dict[Any, _Case] = {}  # by mode and sizes, the case that last applied

    def __call__(self, *inputs: Any) -> Any:
        loaded, stored = self._loaded, self._stored
        depend_on(vars(loaded.layer), "training")
        mode = stored.mode(loaded.layer.training)
        leaves: list[Any] = []
        map_arguments(leaves.append, inputs)
        leaves = [to_tensor(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        others = [plain_argument(leaf) for leaf in leaves if not isinstance(leaf, Tensor)]
        given = [tensor._type for tensor in tensors]
        if len(given) != len(stored.types) or not all(map(fits, given, stored.types)):
            raise ValueError(
                f"The saved Program takes ({', '.join(map(str, stored.types))}), "
                f"but was given ({', '.join(map(str, given))})."
            )
        if (keys := keys_in(inputs)) and stored.keys not in (None, keys):
            raise ValueError(
                f"The Program was saved for dicts with the keys {stored.keys}, not {keys}."
            )
        if others and others != stored.fixed:
            raise ValueError(
                f"The Program was saved for the arguments {stored.fixed}, not {others}."
            )
        loaded.follow_seeding()
        if len(cases := self.cases[mode]) == 1:
            return cases[0].compiled(*tensors)
        return self._try_each(cases, (mode, *given), tensors)

    def _try_each(self, cases: list[_Case], key: Any, tensors: list[Tensor]) -> Any:
        """A run that fails has changed nothing, so another case can start afresh."""
        likely, shown, wrong = self._likely.get(key), 0, list[ValueError]()
        for case in sorted(cases, key=lambda case: case is not likely):
            start = printed.characters
            try:
                with skipping_output(shown):
                    result = case.compiled(*tensors)
            except ValueError as error:
                if WRONG_RANK not in str(error):
                    raise
                shown, wrong = max(shown, printed.characters - start), [*wrong, error]
            else:
                if len(self._likely) >= _MOST_REMEMBERED_SIZES:
                    self._likely.clear()
                self._likely[key] = case
                return result
        raise wrong[0]


class _Case:
    def __init__(self, loaded: _Loaded, types: Sequence[Type], program: Any) -> None:
        self._loaded, self._types, self._program = loaded, types, program
        specs = [InputSpec(type.shape, type.dtype) for type in types]
        self.compiled = StaticFunction(self.forward, specs, eager_form=False)

    def verify(self) -> None:
        """Stage it, forward and backward, so that no fault waits for the first call."""

        def read(reference: Reference) -> Value:
            value = self._loaded.cell(reference)._value
            return builder.param(value.type, None, value.requires_grad)

        with not_staging(), grad_mode(True), Builder() as builder:
            params = [builder.param(t, None, is_differentiable(t.dtype)) for t in self._types]
            results, _ = self._loaded.stored.stage(self._program, params, read)
            build(self._program["result"], results, Session(root=builder))
            with grad_mode(False):
                found = walk([(v, Cotangent(zeros_like(v))) for v in results if v.requires_grad])
            verify(Program(builder.close([*results, *(gradient.value for _, gradient in found)])))

    def forward(self, *tensors: Tensor) -> Any:
        loaded, arguments = self._loaded, [tensor._read() for tensor in tensors]
        results, updates = loaded.stored.stage(
            self._program, arguments, lambda reference: loaded.cell(reference)._read()
        )
        for reference, value in updates.items():
            if isinstance(reference, int):
                _edit(tensors[reference], cast(Value, value))
            elif value is None:
                gradients.clear_grad(loaded.tensor(cast(Any, reference)[1]), set_to_zero=True)
            elif isinstance(cell := loaded.cell(reference), Tensor):
                with grad_mode(False):
                    cell._assign(value)
            else:
                cell._write(untracked(value))
        return build(self._program["result"], results, cast(TensorHooks, staging.session).session)


def _edit(argument: Tensor, value: Value) -> None:
    """Do to the caller's tensor what the original did in place."""
    if join(argument._type, value.type) is None:
        argument._write(value)
    else:
        with grad_mode(value.requires_grad and argument._peek().sink is None):
            argument._assign(value)


def load(path: str | os.PathLike[str]) -> TranslatedLayer:
    """Read what `jit.save` stored at `path`. The Programs are verified before anything runs."""
    files = ProgramFiles(path)
    contents, arrays = files.read()
    with blaming(files.program):
        return TranslatedLayer(contents, arrays)
