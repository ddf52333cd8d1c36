"""What a compiled function shows of its Program."""

import numpy as np
import pytest
from against_eager import leaf

import dy2st
import dy2st.distributed as dist
from dy2st import nn
from dy2st_core.ir import verify


def op_types(program):
    return [op.type for block in program.blocks for op in block.ops]


def test_a_branch_and_a_loop_become_ops_with_grad_blocks():
    @dy2st.to_static
    def grow(x):
        while x.sum() < 10:
            x = x * x + 1 if x.min() > 0 else x.exp()
        return x

    grow(leaf([0.5, -1.0]))
    program = verify(grow.main_program)

    assert [op.type for op in program.blocks[0].ops if op.blocks] == ["while", "while_grad"]
    assert {"conditional_block", "conditional_block_grad"} <= set(op_types(program))
    assert len(program.blocks) == 7
    assert ".while_(" in grow.code
    assert "test_main_program.py:" in str(program)


def test_a_whole_step_updates_its_parameters_inside_one_program():
    net = nn.Linear(2, 1)
    optimizer = dy2st.optimizer.AdamW(parameters=net.parameters())

    @dy2st.to_static
    def step(x):
        loss = net(x).sum() if x.sum() > 0 else (net(x) ** 2).sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    for sign in (1, -1, 1):
        step(sign * dy2st.ones([3, 2]))
    program = verify(step.main_program)

    assert step.get_traced_count() == 1
    assert op_types(program).count("conditional_block_grad") == 1
    assert "net.weight" in [program.block.params[i].name for i in program.updates.values()]
    assert step(dy2st.ones([3, 2])).stop_gradient is False


def test_shard_tensor_gives_an_annotated_variable_inside_an_arm():
    mesh = dist.ProcessMesh([0], ["x"])

    class Net(nn.Layer):
        def forward(self, x):
            if x.sum() > 0:
                x = dist.reshard(
                    dist.shard_tensor(x, mesh, [dist.Shard(1)]) * 2, mesh, [dist.Replicate()]
                )
            return x + 1

    net = dy2st.to_static(Net())
    np.testing.assert_array_equal(net(dy2st.ones([2, 2])), np.full([2, 2], 3))
    arm = net.forward.main_program.blocks[1]

    mappings = [op.outputs[0].dist_attr.dims_mapping for op in arm.ops if op.type == "reshard"]
    assert mappings == [[-1, 0], [-1, -1]]
    assert "reshard" not in op_types(net.forward.partitioned_program)


def test_there_is_no_program_before_the_first_call():
    with pytest.raises(RuntimeError, match="call the compiled function first"):
        _ = dy2st.to_static(lambda x: x).main_program
