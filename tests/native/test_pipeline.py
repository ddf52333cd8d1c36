"""Each pass and each stage gives a well-formed Program, and leaves its argument as it was."""

import numpy as np
import pytest
from native_helpers import branch, op, stage, total
from random_graphs import random_program

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st_core.ir import Layout, Program, verify
from dy2st_core.passes import PASSES, outlining, remove_dead_code
from dy2st_core.pipeline import STAGES, Compilation


def fingerprint(program: Program):
    """The text, and the identity of all that it is made of."""
    ops = list(program.all_ops())
    values = [
        (id(v), id(v.block), id(v.producer)) for each in ops for v in (*each.inputs, *each.outputs)
    ]
    return str(program), [*map(id, ops)], values


def staged_step() -> Program:
    """A training step with a branch, a loop, shared updates and a weight that is used again."""
    layers = nn.LayerList(nn.Linear(16, 16) for _ in range(5))
    optimizer = dy2st.optimizer.Adam(parameters=layers.parameters())
    count = dy2st.zeros([])

    def step(x):
        count.add_(1)
        for _ in range(3):
            x = layers[0](x).tanh()
        if x.sum() > 0:
            x = layers[1](layers[2](x))
        while x.abs().max() > 2:
            x = layers[3](layers[4](x)) / 2
        assert x.max() < 9
        x.square().mean().backward()
        optimizer.step()
        optimizer.clear_grad(set_to_zero=False)

    compiled = dy2st.to_static(step)
    return compiled.explain(dy2st.ones([2, 16]))._compiled["staged"]


def unseen_result(x):
    holds = total(x) > 0
    [made] = branch(holds, lambda: [op("exp", x)], lambda: [-x])
    [other] = branch(total(x) > 1, lambda: [x * x], lambda: [x])
    return [other, *branch(holds, lambda: [made + other], lambda: [other])]


def shrinking(x):
    total = dy2st.zeros([])
    while x.shape[0] > 0:
        total, x = total + x[0], x[1:]
    return total


def test_no_pass_changes_its_argument(monkeypatch):
    monkeypatch.setattr(outlining, "_FEWEST_OPS", 1)
    monkeypatch.setattr(outlining, "FEWEST_SHARED_CALLS", 1)
    changing, graphs = set(), [random_program(seed)[0] for seed in range(12)]
    opened = dy2st.to_static(shrinking, input_spec=[dy2st.static.InputSpec([None])])
    opened(dy2st.ones([3]))
    graphs.append(opened.main_program)
    for program in [staged_step(), stage(unseen_result, np.ones(2)), *graphs]:
        for run in PASSES:
            before, result = fingerprint(program), verify(run(program))
            assert fingerprint(program) == before, run.__name__
            changing.update([run] if result is not program else [])
            program = result
    assert changing == set(PASSES)


@pytest.mark.parametrize("rank", range(3))
def test_no_stage_changes_the_one_before(rank):
    program, mesh = remove_dead_code(staged_step()), dist.ProcessMesh([0, 1, 2])
    for param in program.block.params:
        if param.ndim:
            cut = dist.Shard(0) if param.shape == (2, 16) else dist.Replicate()
            param.layout = Layout(mesh, (cut,))
    compilation = Compilation(program, 1, rank=rank)
    for make in STAGES.values():
        before, result = fingerprint(program), verify(make(compilation, program))
        assert fingerprint(program) == before
        program = result
    assert "all_reduce" in {each.type for each in program.all_ops()}
