"""Results that share memory in eager mode: with an argument, with state, or with each other.

Compiled code gives each result memory of its own. After a run, such a result is replaced by the
tensor that it is, or linked to the tensor that it is a view of.
"""

from __future__ import annotations

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn, TypeAlias

from dy2st.jit.merging.facts import TAG
from dy2st.jit.merging.forms import Form, ListForm, TensorForm
from dy2st.jit.state.identities import NUMBERS
from dy2st.jit.state.session import Session
from dy2st.jit.state.view_paths import ViewPath, root_of
from dy2st.tensor.engine.eager import materialize
from dy2st.tensor.engine.handle import Handle, ViewOrigin
from dy2st.tensor.engine.views import Chain
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import Location, StagingError, Value, Zero, literal
from dy2st_core.ir.dtypes import INT64


class ViewOf(NamedTuple):
    base: Handle
    path: ViewPath
    is_computed: bool  # by the Program; else it is taken again after each run


class Sharing:
    """Looks at the `forms` of all that leaves a call."""

    def __init__(self, session: Session, forms: Sequence[Form]) -> None:
        self._session = session
        tensors = [form for form in forms if isinstance(form, TensorForm)]
        self.visible = {id(form.thing): form for form in forms if form.sources}
        self.views: dict[Form, ViewOf] = {}
        self._find_views(tensors)
        # For each result whose tag matters: the objects in sight that it may be, by their tags.
        self.chosen: dict[Form, dict[int, Any]] = {}
        self._find_chosen([form for form in forms if TAG in form.facts and form not in self.views])

    def _in_sight(self, thing: Any) -> bool:
        return id(thing) in self.visible or self._session.journal.is_outside(thing)

    def _find_views(self, tensors: Sequence[Form]) -> None:
        siblings: defaultdict[Handle, list[Form]] = defaultdict(list)
        for form in tensors:
            base, root = form.thing, root_of(form.thing)
            while base is not root:
                base = base._view.base
                if self._in_sight(base):
                    path = ViewPath(form.thing, base)
                    self.views[form] = ViewOf(base, path, path.is_watched)
                    break
            else:
                siblings[root].append(form)
        for root, forms in siblings.items():
            for form in forms if len(forms) > 1 else ():
                self.views[form] = ViewOf(root, ViewPath(form.thing, root), is_computed=True)

    def _find_chosen(self, forms: Sequence[Form]) -> None:
        identities = self._session.identities
        sources = {
            form: self._session.aliases.sources([form.thing])
            for form in forms
            if isinstance(form, ListForm) or self._is_chosen(form.thing)
        }
        uses = Counter(source for own in sources.values() for source in own)
        for form, own in sources.items():
            in_sight = {
                number: thing
                for number, thing in identities.candidates(own).items()
                if self._in_sight(thing) and not self._is_chosen(thing)
            }
            if in_sight or isinstance(form, ListForm) or any(uses[source] > 1 for source in own):
                self.chosen[form] = in_sight
        if len(self.chosen) < 2 and all(not isinstance(form, ListForm) for form in self.chosen):
            identities.stop_counting_trips()

    def _is_chosen(self, thing: Any) -> bool:
        owner = root_of(thing) if isinstance(thing, Handle) else thing
        return self._session.identities.chosen(owner) is not None


def taken_again(base: Tensor, path: ViewPath, indices: Sequence[Value]) -> Tensor:
    chain = path.chain(indices)
    view = Tensor._viewing(base, chain.take, chain.put)
    view._view.grad_enabled, view._detached = True, path.detached  # type: ignore[union-attr]
    return view


def linked(copy: Tensor, base: Tensor, path: ViewPath, indices: Sequence[Value]) -> Tensor:
    chain = path.chain(indices)
    copy._view, copy._detached = (
        ViewOrigin(base, chain.take, chain.put, base._read(), True),
        path.detached,
    )
    return copy


_Linked: TypeAlias = tuple[Tensor, ViewPath | None, Sequence[Value]]


def _link_siblings(views: Sequence[tuple[Tensor, ViewPath, Sequence[Value]]]) -> None:
    """Give views a base that the call did not. It is pieced together at the first write."""
    if len(views) < 2 or not (type := views[0][1].base_type).is_static:
        return
    base = Tensor._wrap(unmade := literal(0, type.dtype))
    parts = [(path.chain(indices), copy._read()) for copy, path, indices in views]

    def put_first(chain: Chain, whole: Value, new: Value) -> Value:
        if whole is unmade:
            whole = materialize(Zero(type))
            for each, part in parts:
                whole = each.put(whole, part)
        return chain.put(whole, new)

    for (copy, *_), (chain, _) in zip(views, parts, strict=True):
        copy._view = ViewOrigin(base, chain.take, functools.partial(put_first, chain), unmade, True)


class Resolver:
    """Gives the results of one run the identities that their tags tell."""

    def __init__(self, paths: dict[int, ViewPath], location: Location | None) -> None:
        self._paths, self._location = paths, location
        self.known: dict[int, Any] = {}  # what is in sight, and the results so far
        self._views: dict[int, list[_Linked]] = {}  # by their root's tag

    def resolve(self, copy: Any, tag: int, root: int = 0, *indices: int) -> Any:
        if tag in self.known:
            return self.known[tag]
        if root and root != tag:
            path = self._paths.get(tag % NUMBERS)
            self._views.setdefault(root, []).append(
                (copy, path, [literal(index, INT64) for index in indices])
            )
            if path is None:
                return copy
        return self.known.setdefault(tag, copy) if tag else copy

    def link_views(self) -> None:
        for root, views in self._views.items():
            if (base := self.known.get(root)) is None or not base.is_leaf:
                views = [view for view in views if not (view[1] and view[1].needs_leaf)]
            if base is None:
                _link_siblings([(copy, path, indices) for copy, path, indices in views if path])
                continue
            for copy, path, indices in views:
                if path is not None:
                    linked(copy, base, path, indices)
                else:
                    copy._view = ViewOrigin(base, self._refuse, self._refuse, base._read(), True)

    def _refuse(self, *_: object) -> NoReturn:
        raise StagingError(
            "This tensor and another share memory in a way that a compiled call decided at run "
            "time, so a write to either cannot reach the other.",
            "Return a `clone()` of the view from the compiled function.",
            self._location,
        )
