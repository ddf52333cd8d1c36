"""Results that share memory in eager mode: with an argument, with state, or with each other.

Compiled code gives each result memory of its own. After a run, such a result is replaced by the
tensor that it is, or linked to the tensor that it is a view of.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from dy2st.jit.blocks.facts import TAG
from dy2st.jit.blocks.forms import Form, Kind
from dy2st.jit.state.identities import NUMBERS
from dy2st.jit.state.session import Session
from dy2st.jit.state.view_paths import ViewPath, root_of
from dy2st.tensor.handle import Handle, View
from dy2st.tensor.tensor import Tensor
from dy2st_core.ir import INT64, Location, StagingError, Value, literal


class ViewOf(NamedTuple):
    base: Handle
    path: ViewPath
    is_computed: bool  # by the Program; else it is taken again after each run


class Sharing:
    """Looks at the `forms` of all that leaves a call."""

    def __init__(self, session: Session, forms: Sequence[Form]) -> None:
        self._session = session
        tensors = [form for form in forms if form.kind is Kind.TENSOR]
        self.visible = {id(form.thing): form for form in tensors}
        self.views: dict[Form, ViewOf] = {}
        self._find_views(tensors)
        # For each result whose tag matters: the tensors in sight that it may be, by their tags.
        self.chosen: dict[Form, dict[int, Handle]] = {}
        self.paths: dict[int, ViewPath] = {}
        self._find_chosen([form for form in forms if TAG in form.facts and form not in self.views])

    def _in_sight(self, tensor: Handle) -> bool:
        return id(tensor) in self.visible or self._session.is_outside(tensor)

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
            if form.kind is Kind.LIST or identities.chosen(root_of(form.thing))
        }
        uses = Counter(source for own in sources.values() for source in own)
        for form, own in sources.items():
            numbered = identities.tensors.items()
            options = {n: t for n, t in numbered if id(t._root) in own and t is not form.thing}
            in_sight = {
                number: tensor
                for number, tensor in options.items()
                if self._in_sight(tensor) and not identities.chosen(root_of(tensor))
            }
            if in_sight or form.kind is Kind.LIST or any(uses[source] > 1 for source in own):
                self.chosen[form] = in_sight
                self.paths = identities.paths


def taken_again(base: Tensor, path: ViewPath, indices: Sequence[Value]) -> Tensor:
    chain = path.chain(indices)
    view = Tensor._viewing(base, chain.take, chain.put)
    view._view.grad_enabled, view._detached = True, path.detached  # type: ignore[union-attr]
    return view


def linked(copy: Tensor, base: Tensor, path: ViewPath, indices: Sequence[Value]) -> Tensor:
    chain = path.chain(indices)
    copy._view, copy._detached = (
        View(base, chain.take, chain.put, base._read(), True),
        path.detached,
    )
    return copy


class Resolver:
    """Gives a result that the run has chosen the identity that its tags tell."""

    def __init__(self, paths: dict[int, ViewPath], location: Location | None) -> None:
        self._paths, self._location = paths, location

    def __call__(
        self, known: dict[int, Tensor], copy: Any, tag: int, root: int = 0, *indices: int
    ) -> Any:
        """`known` has the tensors in sight, and the earlier results of this run."""
        if not tag:
            return copy
        if tag not in known and root in known:
            if (path := self._paths.get(tag % NUMBERS)) is not None:
                linked(copy, known[root], path, [literal(index, INT64) for index in indices])
            else:
                copy._view = View(
                    known[root], self._refuse, self._refuse, known[root]._read(), True
                )
                return copy
        return known.setdefault(tag, copy)

    def _refuse(self, *_: object) -> NoReturn:
        raise StagingError(
            "This tensor and another share memory in a way that a compiled call decided at run "
            "time, so a write to either cannot reach the other.",
            "Return a `clone()` of the view from the compiled function.",
            self._location,
        )
