"""What `onnx.export` and `dy2st export --to onnx` write, and what they refuse."""

import warnings

import numpy as np
import pytest
from onnx_helpers import RUN_ERRORS, Exported, exported

import dy2st
from dy2st import nn
from dy2st.cli import main
from dy2st.onnx import _writing
from dy2st.static import InputSpec

WHOLE = InputSpec([], "int64")


def floats(*values):
    return np.array(values, "float32")


def line_of(function, offset):
    return f"test_onnx_export.py:{function.__code__.co_firstlineno + offset}"


def halvings(x):
    steps = []
    while x.sum() > 1:
        x = x / 2 if x.max() > 4 else x[1:]
        steps.append(x)
    return steps, x


def test_branches_loops_and_lists_stay_what_they_are():
    model = exported(halvings, [None])

    assert {"If", "Loop", "SequenceInsert"} <= {*model.kinds}
    for x in (floats(), floats(0.5), floats(9, 3, 20), floats(1, 1, 1, 1, 1)):
        model.check(halvings, x)


@pytest.mark.slow
def test_branches_may_nest_deeper_than_a_file_can():
    def descend(x, n, level=0):
        if level == 36 or n <= level:
            return x
        assert x.shape[0] > 1
        return descend(nn.functional.leaky_relu(x[1:], 0.9), n, level + 1) + x[0]

    model, x = exported(descend, [None], WHOLE), np.linspace(-1, 1, 38, dtype="float32")

    for length, n in ((38, 0), (38, 99), (21, 20), (31, 30)):
        model.check(descend, x[:length], n)
    with pytest.raises(RUN_ERRORS, match="AssertionError"):
        model(x[:25], 30)


def test_open_sizes_are_named():
    model = exported(lambda x: (x.T * 2, x[x > 0]), InputSpec([None, 3], name="rows")).session

    assert [(x.name, x.shape) for x in model.get_inputs()] == [("rows", ["rows_dim0", 3])]
    turned, chosen = model.get_outputs()
    assert (turned.shape, chosen.shape) == ([3, "rows_dim0"], [f"{chosen.name}_dim0"])


def test_a_failed_assert_fails_the_run_though_no_result_depends_on_it():
    def countdown(x, n):
        assert n >= 0, "n is negative"
        while n != 0:  # which would never end
            n = n - 1
            if n == 5:
                raise ValueError("too many")
        return x

    model = exported(countdown, [2], WHOLE)

    model.check(countdown, floats(1, 2), 3)
    with pytest.raises(RUN_ERRORS, match=f"{line_of(countdown, 1)}: AssertionError: n is negative"):
        model(floats(1, 2), -1)
    with pytest.raises(RUN_ERRORS, match=f"{line_of(countdown, 5)}: ValueError: too many"):
        model(floats(1, 2), 9)


def test_a_bad_index_fails_the_run():
    def pick(x, i, j):
        return x[i] + nn.functional.embedding(j, x[:, None])

    model, x = exported(pick, [None], WHOLE, WHOLE), floats(1, 2, 3)

    model.check(pick, x, -3, 2)
    for i, j in ((3, 0), (-4, 0), (0, -1), (0, 3)):
        with pytest.raises(RUN_ERRORS, match=f"{line_of(pick, 1)}: IndexError"):
            model(x, i, j)


def test_sizes_that_do_not_match_fail_the_run():
    joined = exported(lambda x, y: dy2st.concat([x, y]), [None, None], [None, None])
    stretched = exported(lambda x, y: x.expand(y.shape), [None], [None])

    with pytest.raises(RUN_ERRORS, match="ValueError"):
        joined(np.ones((0, 3), "float32"), np.ones((2, 4), "float32"))
    with pytest.raises(RUN_ERRORS, match="ValueError"):
        stretched(floats(1, 2, 3), floats(1))


@pytest.mark.slow
def test_a_training_step_gives_the_next_weights():
    convolve, recur = nn.Conv1D(2, 3, 3), nn.LSTM(3, 2)
    optimizer = dy2st.optimizer.AdamW(0.1, parameters=convolve.parameters() + recur.parameters())

    def step(x):
        loss = recur(convolve(x).transpose([0, 2, 1]))[0].square().sum()
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss

    with pytest.warns(UserWarning, match="keeps no state"):
        model = exported(step, [2, 2, None])
    names, state = [x.name.removesuffix(".next") for x in model.session.get_outputs()[1:]], {}

    for length in (5, 9, 4):
        x = np.sin(np.arange(4 * length, dtype="float32")).reshape(2, 2, length)
        loss, *updates = model(x, **state)
        state = dict(zip(names, updates, strict=True))
        np.testing.assert_allclose(loss, float(step(dy2st.to_tensor(x))), 1e-4)


def test_updated_state_is_passed_from_run_to_run():
    total = dy2st.to_tensor([10.0])

    def accumulate(x):
        total.add_(x)
        return total + dy2st.rand([1])

    dy2st.seed(5)
    with pytest.warns(UserWarning, match="keeps no state"):
        model = exported(accumulate, [1])
    names, state = [x.name.removesuffix(".next") for x in model.session.get_outputs()[1:]], {}

    for _ in range(3):
        found, *updates = model(floats(2), **state)
        state = dict(zip(names, updates, strict=True))
        np.testing.assert_allclose(found, accumulate(dy2st.to_tensor([2.0])).numpy(), 1e-6)


def test_a_refusal_names_the_op_and_the_line_and_keeps_the_old_file(tmp_path):
    def whitened(x):
        return x @ dy2st.linalg.cholesky(x)

    (tmp_path / "m.onnx").write_text("old")
    with pytest.raises(dy2st.StagingError, match=f"`cholesky` at {line_of(whitened, 1)} cannot"):
        dy2st.onnx.export(whitened, tmp_path / "m", [InputSpec([2, 2])])
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("m.onnx", "old")]


def test_weights_that_do_not_fit_go_beside_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(_writing, "_MOST_BYTES", 10_000)
    net = nn.Sequential(nn.Linear(40, 50), nn.Linear(50, 30))
    dy2st.onnx.export(net, tmp_path / "new" / "net", [InputSpec([None, 40])])
    folder = (tmp_path / "new").rename(tmp_path / "moved")

    assert sorted(file.name for file in folder.iterdir()) == ["net.onnx", "net.onnx.data"]
    assert (folder / "net.onnx").stat().st_size < 2000
    Exported(folder / "net.onnx").check(net, np.ones((2, 40), "float32"))


def test_the_opset_is_the_lowest_that_serves_unless_one_is_asked_for():
    def version(function, **options):
        model = exported(function, [3], **options)
        model.check(function, floats(-1, 0, 2))
        return model.model.opset_import[0].version

    gelu = nn.GELU()
    assert [version(nn.ReLU()), version(gelu), version(gelu, opset_version=19)] == [18, 20, 19]
    with pytest.warns(UserWarning, match="gets opset 18"):
        assert version(gelu, opset_version=9) == 18


@pytest.mark.parametrize(
    ("path", "options", "error", "text"),
    [
        ("folder/", {}, ValueError, "must end in a file's name"),
        ("m", {"opset_version": 999}, ValueError, "opset_version must be from 18"),
        ("m", {"colour": 1}, TypeError, "not colour"),
    ],
)
def test_bad_arguments(tmp_path, path, options, error, text):
    with pytest.raises(error, match=text):
        dy2st.onnx.export(nn.ReLU(), f"{tmp_path}/{path}", [InputSpec([1])], **options)
    assert not list(tmp_path.iterdir())


def test_the_command_exports_a_saved_program(tmp_path):
    net = nn.Sequential(nn.Conv1D(2, 3, 3), nn.Softmax(1))
    dy2st.jit.save(net, tmp_path / "net", [InputSpec([None, 2, None])])

    assert not main(["export", f"{tmp_path}/net", "--to", "onnx", "-o", f"{tmp_path}/out.onnx"])

    model = Exported(tmp_path / "out.onnx")
    assert {"Conv", "Softmax"} <= {*model.kinds}
    model.check(net, np.arange(20, dtype="float32").reshape(2, 2, 5))


def test_the_command_says_which_methods_it_leaves_out(tmp_path, capsys):
    class Codec(nn.Layer):
        @dy2st.to_static(input_spec=[InputSpec([1])])
        def decode(self, x):
            return x - 1

        @dy2st.to_static(input_spec=[InputSpec([1])])
        def encode(self, x):
            return x + 1

    dy2st.jit.save(Codec(), tmp_path / "net")

    with warnings.catch_warnings(action="always"):
        assert not main(["export", f"{tmp_path}/net", "--to", "onnx", "-o", f"{tmp_path}/out"])

    assert "only decode. Export each of encode with --method" in capsys.readouterr().err
    assert Exported(tmp_path / "out.onnx")(floats(3)) == [2]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.squeeze(0) * 2,
        lambda x: (x.squeeze(), (x[:, 0] > 2).nonzero().squeeze()),
    ],
)
def test_squeeze_gives_eagers_rank(function):
    model = exported(function, [None, 2])

    for rows in (1, 2, 3):
        model.check(function, np.arange(1, 1 + 2 * rows, dtype="float32").reshape(rows, 2))


@pytest.mark.filterwarnings("ignore:This model updates")
def test_each_rank_has_its_own_weights_and_updates():
    class Net(nn.Layer):
        def __init__(self):
            super().__init__()
            self.single = nn.Linear(2, 2)
            self.register_buffer("singles", dy2st.zeros([]))

        def forward(self, x):
            if x.squeeze().ndim == 2:
                return x
            self.singles += 1
            return self.single(x)

    model = exported(net := Net(), [None, 2])

    for rows in (1, 2):
        x = np.ones([rows, 2], "float32")
        model.check(net, x)
        assert model(x, singles=floats(5).reshape(()))[1] == 5 + (rows == 1)
