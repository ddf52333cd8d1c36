"""The partitioner: from a completed Program, the one that a single rank runs.

Shapes become local, reshards become collectives, and ops on a mesh without this rank are dropped.
It needs no MPI, so any rank of any job can be planned on one machine.

    Before:  y[8, 4]: Partial = matmul(x[8, 6]: Shard(1), w[6, 4]: Shard(0));  reshard(y)
    After:   y[8, 4] = matmul(x[8, 3], w[3, 4]);  all_reduce(y)       (on each of 2 ranks)
"""

from __future__ import annotations

from collections.abc import Sequence

from dy2st_core.ir import (
    Block,
    Body,
    Builder,
    Layout,
    ListType,
    Op,
    Program,
    Purity,
    StagingError,
    Type,
    Value,
    Variable,
    bind,
    bind_all,
    constant_of,
)
from dy2st_core.ir.layout import Region
from dy2st_core.ir.mesh import ProcessMesh
from dy2st_core.ir.rule import Site
from dy2st_core.ir.types import carried_symbol, unnamed
from dy2st_core.ops import collectives
from dy2st_core.ops import layout as moves
from dy2st_core.ops.elementwise import add
from dy2st_core.ops.lists import list_new
from dy2st_core.ops.markers import undefined
from dy2st_core.ops.shapes import concat, full, reshape_to
from dy2st_core.sharding.agreement import Agreement
from dy2st_core.sharding.buckets import schedule, sole_step
from dy2st_core.sharding.choice import signature_of, union_mesh
from dy2st_core.sharding.lists import is_list_op
from dy2st_core.sharding.propagation import meshes_of
from dy2st_core.sharding.resharding import (
    known,
    local_type,
    lower_bucket,
    lower_step,
    may_send,
    placeholder,
    steps_of,
    with_sizes,
)

_SHOWN_STEPS = 3

_Values = dict[Variable, Value]


def partition(program: Program, rank: int) -> Program:
    """What `rank` runs of a completed Program. Params and results keep their positions."""
    meshes = meshes_of(program)
    if not meshes:
        return program
    team = union_mesh(meshes)
    agreement = Agreement(program, team)
    partitioner = _Partitioner(Layout.replicated(team), rank, agreement)
    block = partitioner.block(program.block, root=True)
    if partitioner.transfers and team.contains(rank):
        for op in (op for inner in block.nested() for op in inner.ops):
            if op.primitive is collectives.offer:
                op.attrs["checked"] = True
        pairs = zip(program.block.params, block.params, strict=True)
        bits = [own for param, own in pairs if param in agreement.assumed]
        _check_first(block, partitioner.transfers, partitioner.ranks, bits)
    return Program(block, dict(program.updates))


def _check_first(
    block: Block, sent: Sequence[tuple[str, str]], ranks: tuple[int, ...], bits: Sequence[Variable]
) -> None:
    """A guard can miss on one rank alone, so the ranks first make sure of running one schedule."""
    digest = collectives.digest_of(repr([exact for _, exact in sent]))
    shown = [text for text, _ in sent if text]
    what = ", then ".join(shown[:_SHOWN_STEPS])
    if len(shown) > _SHOWN_STEPS:
        what += f", and {len(shown) - _SHOWN_STEPS} more (schedule {digest % 10**6})"
    rest, block.ops = block.ops, []
    with Builder(block=block):
        state = [bind(concat, *(reshape_to(bit, [1]) for bit in bits), axis=0)] if bits else []
        bind_all(collectives.check_schedule, *state, ranks=ranks, digest=digest, what=what)
    block.ops += rest


def _given(builder: Builder, type: Type, label: str | None) -> Value:
    """A param of the Program. Only carriers define symbols, and blocks are checked against them."""
    if isinstance(type, ListType) or carried_symbol(type):
        return builder.param(type, label=label)
    return with_sizes(builder.param(unnamed(type), label=label), type.shape)


class _Partitioner:
    """`team` is every rank that the Program names. All of them follow its control flow."""

    def __init__(self, team: Layout, rank: int, agreement: Agreement) -> None:
        self.team, self.rank = team, rank
        self.ranks = tuple(sorted(team.mesh.process_ids))
        # The collectives of all ranks, in order: for people, and for comparing.
        self.transfers: list[tuple[str, str]] = []
        self._agreement = agreement
        self._bodies: dict[Body, Body] = {}

    def block(self, block: Block, loop: bool = False, root: bool = False) -> Block:
        """Partition a block. The first result of a loop's body is its predicate."""
        values: _Values = {}
        agreed: _Values = {}
        offers: dict[tuple[Variable, ProcessMesh], Value] = {}
        with Builder() as builder:
            for param in block.params:
                type = local_type(param.type, param.layout, self.rank)
                values[param] = (_given if root else Builder.param)(
                    builder, type, label=param.label
                )
            for ops in schedule(block):
                builder.location = ops[0].location
                inputs = [values[variable] for op in ops for variable in op.inputs]
                if len(ops) > 1:
                    outputs = self._bucket(ops, inputs)
                elif ops[0].blocks:
                    outputs = self._control(builder, ops[0], values, agreed)
                elif ops[0].primitive is moves.first_copy:
                    outputs = [self._first_copy(ops[0], values, offers)]
                else:
                    outputs = self._op(ops[0], inputs)
                values.update(zip((out for op in ops for out in op.outputs), outputs, strict=True))
            results = [values[result] for result in block.results]
            if loop:
                results[0] = self._agreed(block.results[0], values, agreed)
            for variable, value in values.items():
                if isinstance(value, Variable) and value.layout is None and self._holds(variable):
                    value.layout = variable.layout
            return builder.close(results)

    def _holds(self, variable: Variable) -> bool:
        return variable.layout is None or variable.layout.mesh.contains(self.rank)

    def _absent(self, op: Op) -> list[Value]:
        return [placeholder(local_type(out.type, out.layout, self.rank)) for out in op.outputs]

    def _op(self, op: Op, inputs: list[Value]) -> Sequence[Value]:
        self._agreement.visit(op)
        if body := op.body:
            local = self._bodies.get(body) or body.with_block(self.block(body.block))
            return bind_all(op.primitive, *inputs, body=self._bodies.setdefault(body, local))
        if op.primitive is moves.reshard:
            return [self._reshard(op, inputs[0])]
        if op.primitive is moves.to_local and not self._holds(op.inputs[0]):
            return [full(known(op.outputs[0].shape), 0, op.outputs[0].dtype)]
        if op.primitive is moves.from_local and (layout := op.attrs["layout"]).mesh.size > 1:
            # Nothing is sent, but unlike blocks would give each rank another global shape.
            joining = f"dtensor_from_local of {unnamed(op.inputs[0].type)}"
            if any(placement.is_shard() for placement in layout.placements):
                self.transfers.append((f"{joining}, whose blocks must be of one size", joining))
        variables = (*op.inputs, *op.outputs)
        if not all(map(self._holds, variables)):
            return self._absent(op)
        if op.primitive in (moves.from_local, moves.to_local):
            return inputs
        if not any(variable.layout for variable in variables):
            return bind_all(op.primitive, *inputs, **op.attrs)
        types = [local_type(output.type, output.layout, self.rank) for output in op.outputs]
        if op.primitive is undefined:
            return [bind(undefined, type=types[0])]
        if op.primitive is list_new:
            return [placeholder(types[0])]
        rule = None if is_list_op(op) else signature_of(op).rule
        if rule and rule.local:
            return [with_sizes(rule.local(self._site(op), *inputs, **op.attrs), types[0].shape)]
        attrs = {**op.attrs, "shape": types[0].shape} if rule and "shape" in op.attrs else op.attrs
        return bind_all(op.primitive, *inputs, **attrs)

    def _first_copy(
        self, op: Op, values: _Values, offers: dict[tuple[Variable, ProcessMesh], Value]
    ) -> Value:
        """The generator only counts, so one offer serves all the draws of a block."""
        mesh, start, count = op.attrs["layout"].mesh, op.inputs[0], 0
        if not mesh.contains(self.rank):
            return values[start]
        while (adding := start.producer) and adding.primitive is add:
            if (step := constant_of(adding.inputs[1])) is None:
                break
            start, count = adding.inputs[0], count + int(step)
        if (start, mesh) not in offers:
            route = {"ranks": tuple(mesh.process_ids), "root": mesh.process_ids[0]}
            offers[start, mesh] = bind(collectives.offer, values[start], **route, checked=False)
        return offers[start, mesh] + count if count else offers[start, mesh]

    def _site(self, op: Op) -> Site:
        def region(variable: Variable) -> Region:
            shape = known(variable.shape)
            if variable.layout is None:
                return tuple((0, size) for size in shape)
            return variable.layout.region(shape, self.rank)

        return Site(
            tuple(map(region, op.inputs)),
            tuple(map(region, op.outputs)),
            tuple(known(variable.shape) for variable in op.inputs),
            tuple(known(variable.shape) for variable in op.outputs),
        )

    def _reshard(self, op: Op, block: Value) -> Value:
        value, target = op.inputs[0], op.outputs[0].layout
        if target is None and not self.team.mesh.contains(self.rank):
            raise self._outside(op, "a plain tensor that is computed on a mesh")
        target = target or self.team
        source = value.layout or Layout.replicated(target.mesh)
        if value.layout is None and not target.mesh.contains(self.rank):
            block = self._absent(op)[0]
        for step in steps_of(source, target, value.shape):
            if step.communicates:
                self._note(step.kind, [value], step.source, step.target)
            block = lower_step(block, step, value.shape, self.rank)
            block = with_sizes(block, local_type(value.type, step.target, self.rank).shape)
        return block

    def _bucket(self, ops: Sequence[Op], blocks: Sequence[Value]) -> Sequence[Value]:
        step = sole_step(ops[0])
        assert step is not None
        self._note(step.kind, [op.inputs[0] for op in ops], step.source, step.target)
        return lower_bucket(blocks, step, self.rank)

    def _note(self, kind: str, values: Sequence[Variable], source: Layout, target: Layout) -> None:
        more = f" and {len(values) - 1} more" if len(values) > 1 else ""
        text = f"{kind} of {unnamed(values[0].type)}{more} from {source} to {target}"
        route = [(to.mesh.shape, to.mesh.process_ids, to.placements) for to in (source, target)]
        types = [str(unnamed(value.type)) for value in values]  # fingerprints cover open dims
        self.transfers.append((text, f"{kind} {types} {route}"))

    def _control(
        self, builder: Builder, op: Op, values: _Values, agreed: _Values
    ) -> Sequence[Value]:
        is_loop = op.is_loop
        predicates = [op.inputs[0], *(op.blocks[0].results[:1] if is_loop else ())]
        if not self.team.mesh.contains(self.rank) and any(p.layout for p in predicates):
            if any(map(self._holds, op.outputs)) or _has_plain_effects(op):
                raise self._outside(op, "the condition of this branch or loop")
            return self._absent(op)
        # Each rank may follow a plain predicate by itself, as long as nothing is sent within.
        together = any(p.layout for p in predicates) or _may_send_within(op)
        predicate = self._agreed(op.inputs[0], values, agreed) if together else values[op.inputs[0]]
        inputs = [predicate, *(values[operand] for operand in op.inputs[1:])]
        blocks = []
        for block in op.blocks:
            for operand, param in () if is_loop else zip(op.inputs[1:], block.params, strict=True):
                self._agreement.derive(param, [operand])
            before = len(self.transfers)
            blocks.append(self.block(block, loop=is_loop and together))
            if len(self.transfers) > before:
                self.transfers.append(
                    ("", f"end of block {len(blocks)} of {len(self.transfers) - before}")
                )
        if not is_loop:
            self._agreement.visit_branch(op, () if together else op.inputs[:1])
        return builder.emit(op.primitive, inputs, op.attrs, blocks)

    def _agreed(self, predicate: Variable, values: _Values, agreed: _Values) -> Value:
        """One rank's value of a predicate, since unlike hardware may round it differently."""
        own = values[predicate]
        if len(self.ranks) == 1 or self._agreement.rely_on(predicate):
            return own
        if predicate not in agreed:
            root = (predicate.layout or self.team).mesh.process_ids[0]
            self.transfers.append((f"broadcast of a condition from rank {root}", f"vote {root}"))
            if self.team.mesh.contains(self.rank):
                own = bind(collectives.broadcast, own, ranks=self.ranks, root=root, shape=())
            agreed[predicate] = own
            if self._agreement.derive(predicate):
                values[predicate] = own
        return agreed[predicate]

    def _outside(self, op: Op, what: str) -> StagingError:
        return StagingError(
            f"Rank {self.rank} needs {what}, but is in none of the meshes used here.",
            "Bring the value to a mesh of all ranks first, with dist.reshard.",
            op.location,
        )


def _inner_ops(op: Op) -> list[Op]:
    return [inner for block in op.blocks for nested in block.nested() for inner in nested.ops]


def _may_send_within(op: Op) -> bool:
    """Whether the blocks of `op` may hold a collective."""
    for inner in _inner_ops(op):
        if inner.blocks and inner.inputs[0].layout:
            return True
        if inner.is_loop and inner.blocks[0].results[0].layout:
            return True
        if may_send(inner):
            return True
    return False


def _has_plain_effects(op: Op) -> bool:
    effects = (inner for inner in _inner_ops(op) if inner.primitive.purity == Purity.EFFECT)
    return any(not any(value.layout for value in inner.inputs) for inner in effects)
