"""The Tensor that users hold, and `apply`, through which every op on one goes."""

from __future__ import annotations

import copy
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from dy2st.tensor.engine import device_dispatch, dlpack, gradients, sharded
from dy2st.tensor.engine.conversion import fresh_value
from dy2st.tensor.engine.dist_tensor import Distributed
from dy2st.tensor.engine.dtypes import default_float
from dy2st.tensor.engine.flow import listed
from dy2st.tensor.engine.handle import Handle, copy_of, untracked
from dy2st.tensor.engine.journal_hooks import staging
from dy2st.tensor.engine.number import NeedsPythonValueError, Number
from dy2st.tensor.engine.placeholders import Field
from dy2st.tensor.engine.places import CUDAPlace, Device, Place, place_of
from dy2st.tensor.engine.size import Size
from dy2st.tensor.engine.views import viewing
from dy2st_core.ir import Array, Primitive, TensorType, Value, bind, context, grad_mode
from dy2st_core.ir.dtypes import DType, computed_in, is_differentiable
from dy2st_core.ops.shapes import reshape_to, sizes_of
from dy2st_core.runtime.borrowing import note_shared

if TYPE_CHECKING:
    from dy2st.tensor.methods import Methods  # a stub
else:
    # The functions on tensors need this class first, so namespace.py copies them onto it.
    Methods = object

_serials = itertools.count()


class Tensor(Distributed, Methods):
    """An array that can collect a gradient: computed, staged or sharded alike.

    It is a mutable handle on an immutable value. Make one with `to_tensor`.
    """

    __array_priority__ = 1000  # NumPy's operators defer to this class's.
    _name: str | None = None
    _detached = False  # A view through which writes are not recorded.
    # Shared with the views: it gets the last value that they fit, if the type changes in place.
    _retired: list[Value] | None = None
    persistable = False
    block = None  # Paddle's code passes it to an initializer.

    def __init__(
        self,
        value: Any = (),
        place: Device = None,
        *,
        dtype: Any = None,
        stop_gradient: bool = True,
        name: str | None = None,
        zero_copy: bool = False,  # Paddle's leave to share the array, which is not taken up
    ) -> None:
        if not isinstance(value, Value):
            if isinstance(value, int):
                raise TypeError("Tensor takes data, not sizes. Use dy2st.empty or dy2st.to_tensor.")
            if dtype is None and isinstance(value, (list, tuple)):
                dtype = default_float()
            lazy = isinstance(value, Tensor) and not isinstance(value._peek(), Array)
            if lazy and dtype is None and staging.session is None:
                value = value._peek()
            else:
                value = fresh_value(value, dtype, place)
        super().__init__(untracked(value))
        self.stop_gradient = stop_gradient
        if name is not None:
            self._name = name

    @property
    def shape(self) -> Size:
        """The size of each dim. While staging, one that only the run knows is a staged int."""
        value = self._peek()
        shape = value.type.shape
        if None not in shape:
            return Size(shape)
        if context.builder is None:  # a static Program's variable, outside its guard
            return Size(-1 if size is None else size for size in shape)
        return Size(Number(size) if isinstance(size, Value) else size for size in sizes_of(value))

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._peek().type.dtype

    @property
    def ndim(self) -> int:
        """The number of dims."""
        return len(self._peek().type.shape)

    @property
    def size(self) -> Any:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def itemsize(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    @property
    def place(self) -> Place:
        """Where the data lives."""
        return place_of(self)

    device = place

    @property
    def is_cuda(self) -> bool:
        """Whether the data lives on a GPU."""
        return self.place.is_gpu_place()

    @property
    def name(self) -> str:
        """A label, which is made up on first use if none was given."""
        if self._name is None:
            self._name = f"generated_tensor_{next(_serials)}"
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self._name = name

    @property
    def stop_gradient(self) -> bool:
        """Whether backward ends here without giving this tensor a gradient."""
        return not self._peek().requires_grad

    @stop_gradient.setter
    def stop_gradient(self, stop: bool) -> None:
        self._set_requires_grad(not stop)

    @property
    def requires_grad(self) -> bool:
        """The opposite of `stop_gradient`."""
        return not self.stop_gradient

    @requires_grad.setter
    def requires_grad(self, required: bool) -> None:
        self.stop_gradient = not required

    @property
    def is_leaf(self) -> bool:
        """Whether no recorded op made this tensor."""
        value = self._peek()
        return not value.requires_grad or value.sink is not None

    @property
    def grad(self) -> Any:
        """The gradient that backward has gathered for this leaf, or None."""
        return gradients.read_grad(self, Tensor._wrap)

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        fitting = [self._type]
        if self._slot is not None and self._slot.is_wide:
            fitting.append(TensorType(computed_in(self.dtype), self._type.shape))
        fits = isinstance(gradient, Tensor) and gradient._type in fitting
        if gradient is not None and not fits:
            found = getattr(gradient, "_type", type(gradient).__name__)
            raise ValueError(f"The gradient of a {self._type} tensor cannot be a {found}.")
        gradients.write_grad(self, None if gradient is None else gradient._read())

    @property
    def data(self) -> Tensor:
        """This tensor without its history. Assigning to it replaces the values."""
        return self.detach()

    @data.setter
    def data(self, source: Tensor) -> None:
        source = source if isinstance(source, Tensor) else Tensor(source)
        if source._type == self._type:
            self.set_value(source)
            return
        required = self.requires_grad
        self._replace(untracked(source._read()))
        self.requires_grad = required

    def detach(self) -> Tensor:
        """Return the same values with no history. For a leaf, writes to either show in both."""
        root = self._root._peek()
        if root.op is None or root.sink is not None:
            return self._detached_view()
        # A view would keep the whole graph alive, which is what detach is called to avoid.
        detached = Tensor._wrap(untracked(self._read()))
        if staging.session is not None:
            staging.session.detached(detached, self, self._detached_view)
        return detached

    def _detached_view(self) -> Tensor:
        view = viewing(Tensor, self, untracked, lambda old, new: new)
        view._detached = True
        return view

    def _assign(self, value: Value) -> None:
        if not (self._detached and self._view):
            super()._assign(value)
            return
        with grad_mode(False):
            super()._assign(value)
        if value.requires_grad:  # From here on it has a history, which its base does not share.
            self._write(value)

    def _replace(self, value: Value) -> None:
        """Take on a value of another shape or dtype, which no view or gradient can follow."""
        if self._retired is not None:
            self._retired.append(self._read())
        self._slot = self._retired = None
        self._write(value)

    def _array(self, purpose: str) -> Any:
        """The global value, for Python to look at. Not to be written to."""
        value = self._read()
        if not isinstance(value, Array):
            raise NeedsPythonValueError(
                f"{purpose} needs this tensor's values, which are not known while staging.",
                "Use tensor ops, or do this outside the compiled function.",
            )
        return sharded.global_array(value)

    def numpy(self) -> NDArray[Any]:
        """Return a copy of the values."""
        if (session := staging.session) is not None and not session.by_hand:
            if not isinstance(value := self._read(), Array):
                return session.as_array(value)  # type: ignore[no-any-return]
        return np.array(self._array("numpy()"), order="C")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if staging.session is not None and not isinstance(self._read(), Array):
            staging.session.before_numpy()
        shared = self._array("NumPy").view()
        shared.flags.writeable = False  # Other tensors, and the tape, may hold the same memory.
        return np.array(shared, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        value = self._read()
        if isinstance(value, Array) and value.layout is None and self.is_cuda:
            note_shared(on_gpu := self._block())
            self._changed()
            return on_gpu.__dlpack__(**options)
        self._array("DLPack")
        if value.layout is not None:
            raise BufferError("Export a distributed tensor's numpy() or its _local_value().")
        block = self._block()
        if not block.flags.writeable:  # The older protocol cannot say "read only".
            assert isinstance(value, Array)
            value.data = block = block.copy()
        note_shared(block)
        self._changed()
        return dlpack.exported(block, **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        place = self.place
        return (dlpack.CUDA, place.index) if isinstance(place, CUDAPlace) else (dlpack.CPU, 0)

    def _block(self) -> NDArray[Any]:
        """This rank's elements, in memory that has a place for each."""
        value = self._read()
        if not isinstance(value, Array):
            self._array("Its memory")
        assert isinstance(value, Array)
        if value.data is None:
            raise RuntimeError("This rank is outside the tensor's mesh, and holds none of it.")
        if any(s <= 0 and n > 1 for s, n in zip(value.data.strides, value.data.shape, strict=True)):
            value.data = value.data.copy()
        return value.data  # type: ignore[no-any-return]

    def _element(self, purpose: str) -> Value:
        value = self._read()
        if set(value.shape) - {1, None}:
            raise ValueError(f"{purpose} needs a tensor of one element, not a {value.type}.")
        return value

    def _scalar(self, purpose: str) -> Any:
        self._element(purpose)
        return self._array(purpose).item()

    def item(self, *index: int) -> Any:
        """Return the only element, or the one at a flat or a full index, as a Python number."""
        if index:
            return (self[index] if len(index) > 1 else self.flatten()[index]).item()
        value = self._element("item()")
        if isinstance(value, Array):
            return sharded.global_array(value).item()
        return Number(reshape_to(untracked(value), []))

    def tolist(self) -> Any:
        """Return the values as nested lists of Python numbers."""
        if isinstance(self._read(), Array):
            return self._array("tolist()").tolist()
        if not self.ndim:
            return self.item()
        # A run-time list cannot hold others.
        count = len(self) if None in self._type.shape[1:] else self.shape[0]
        return listed(count, lambda index: self[index].tolist())

    def __bool__(self) -> bool:
        return bool(self._scalar("A truth test"))

    def __int__(self) -> int:
        return int(self._scalar("int()"))

    def __float__(self) -> float:
        return float(self._scalar("float()"))

    def __complex__(self) -> complex:
        return complex(self._scalar("complex()"))

    def __index__(self) -> int:
        if is_differentiable(self.dtype) or set(self._type.shape) - {1, None}:
            raise TypeError(f"Only a tensor of one integer can be an index, not a {self._type}.")
        return int(self._scalar("An index into a Python object"))

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("A 0-d tensor has no len().")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise TypeError("A 0-d tensor cannot be iterated over.")
        return map(self.__getitem__, range(len(self)))

    def __hash__(self) -> int:
        return id(self)

    def _text(self, show: Callable[[NDArray[Any]], str]) -> str:
        value = self._peek() if staging.session else self._read()
        if isinstance(value, Array):
            return show(sharded.global_array(value))
        if staging.session is None:
            return f"<staged tensor {value.type}>"
        return staging.session.placeholder(untracked(value), show)

    def __repr__(self) -> str:
        if staging.session and (text := staging.session.mixed_text(self, repr)):
            return text
        details = f"place={self.place}, stop_gradient={self.stop_gradient}"
        if self.is_dist():
            details += f", process_mesh={{{self.process_mesh}}}, placements={self.placements}"
        return self._text(Field("tensor", details))

    def __format__(self, spec: str) -> str:
        session = staging.session
        if session and (text := session.mixed_text(self, lambda x: format(x, spec))):
            return text
        if set(self._type.shape) - {1} or (self.ndim and not spec):
            return super().__format__(spec)
        return self._text(Field("number", spec))

    def _attributes(self) -> dict[str, Any]:
        """What a copy keeps: the name and the user's attributes, but no link to other state."""
        return {key: item for key, item in vars(self).items() if key[0] != "_" or key == "_name"}

    def __copy__(self) -> Self:
        value = self._peek()
        with grad_mode(False):
            clone = self._wrap(copy_of(self._read()) if type(value) is Array else untracked(value))
        vars(clone).update(self._attributes())
        clone._set_requires_grad(value.requires_grad)
        return clone

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        memo[id(self)] = clone = copy.copy(self)
        vars(clone).update(copy.deepcopy(self._attributes(), memo))
        if self._name is not None:  # Names are keys, as in a table of moving averages.
            clone._name = f"{self._name}_deepcopy_{next(_serials)}"
        return clone

    def __getstate__(self) -> dict[str, Any]:
        return {
            "array": np.array(self._array("pickle")),
            "layout": self._layout,
            "stop_gradient": self.stop_gradient,
            "attributes": self._attributes(),
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        value = sharded.from_global(state["array"], state["layout"])
        Handle.__init__(self, device_dispatch.loaded(value))
        vars(self).update(state["attributes"])
        self._set_requires_grad(not state["stop_gradient"])


class Parameter(Tensor):
    """A tensor that a layer owns and an optimizer updates."""

    persistable = True
    need_clip = True
    is_distributed = False  # Fleet's mark; see `is_dist` for sharding.
    regularizer: Any = None

    def __init__(
        self,
        data: Any = (),
        requires_grad: bool = True,
        *,
        name: str | None = None,
        trainable: bool = True,
    ) -> None:
        super().__init__(data, stop_gradient=not (requires_grad and trainable), name=name)

    @functools.cached_property
    def optimize_attr(self) -> dict[str, float]:
        """Holds "learning_rate", by which an optimizer multiplies its own for this parameter."""
        return {"learning_rate": 1.0}

    trainable = Tensor.requires_grad

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


def apply(primitive: Primitive, /, *operands: Handle, **attrs: Any) -> Tensor:
    """Run or stage a primitive that has one output."""
    return Tensor._wrap(bind(primitive, *[operand._read() for operand in operands], **attrs))
