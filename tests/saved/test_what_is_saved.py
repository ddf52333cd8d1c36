"""`jit.save` takes models as people write them, and the loaded one does what eager mode does."""

import copy
import enum
import inspect
import logging
import warnings

import numpy as np
import pytest

import dy2st
import dy2st.nn.functional as F
from dy2st import nn
from dy2st.static import InputSpec

ROWS = [InputSpec([None, 2])]


@pytest.fixture
def reloaded(tmp_path, monkeypatch):
    monkeypatch.setenv("DY2ST_BACKEND", "interpreter")

    def save_and_load(model, spec=ROWS, **options):
        dy2st.jit.save(model, tmp_path / "model", spec, **options)
        return dy2st.jit.load(tmp_path / "model")

    return save_and_load


def rows(count, start=1):
    return dy2st.arange(start, start + 2 * count, dtype="float32").reshape([count, 2])


def layer_of(forward, **attributes):
    layer = type("Model", (nn.Layer,), {"forward": forward, "calls": 0})()
    vars(layer).update(attributes)
    return layer


def scratch(self, x):
    self.inputs, self.rows = {"x": x}, x.shape[0]
    if x.sum() > 5:
        self.last = x
    self.log.append(x.mean())
    return self.inputs["x"].sum() / self.rows


def lazy_table(self, x):
    if self.table is None:
        self.table = dy2st.arange(2, dtype="float32").exp()
    self.last = x
    return x + self.table


def counting(self, x):
    self.calls += 1
    if self.calls == 3:
        self.calls = 0
    return x * self.calls


def first_call(self, x):
    result = x * 2 if self.is_new else x
    self.is_new = False
    return result


def delayed(self, x):
    self.older, self.old = self.old, x.sum()
    return x + self.older


def queued(self, x):
    self.pair = (self.pair[0] + x.sum(), self.pair[1] * 2)
    self.queue.append(x.sum())
    return self.queue.pop(0) + self.pair[0] * self.pair[1]


@pytest.mark.parametrize("was_called", [False, True])
@pytest.mark.parametrize("forward", [scratch, lazy_table, counting, first_call, delayed, queued])
def test_attributes_are_dropped_or_kept_as_later_calls_need(reloaded, forward, was_called):
    state = {"log": [], "last": None, "table": None, "is_new": True}
    state |= {"pair": (dy2st.ones([]), dy2st.ones([])), "queue": [dy2st.ones([]) for _ in "abc"]}
    model = layer_of(forward, **state, old=dy2st.zeros([]), older=dy2st.ones([])).eval()
    if was_called:
        model(rows(5))
    loaded = reloaded(model)

    for count in (1, 3, 2, 1, 4):
        assert loaded(rows(count)).tolist() == model(rows(count)).tolist()
    assert not loaded.state_dict()


def recurrent(self, x):
    self.inputs = x
    self.hidden = x.sum() if self.hidden is None else self.hidden + x.sum()  # here
    return self.hidden


def growing(self, x):
    self.cache = dy2st.concat([self.cache, x])  # here
    return self.cache.sum()


def drawn_once(self, x):
    if self.hidden is None:
        self.hidden = dy2st.rand([2])  # here
    return x * self.hidden


def summing(self, x):
    self.total += x.sum()  # here
    return self.total


def shared(self, x):
    self.start = self.start + 1  # here
    return self.start


def one_tensor_thrice(self, x):
    self.queue = [*(each.detach() for each in self.queue[1:]), x.sum()]  # here
    return self.queue[0]


@pytest.mark.parametrize(
    "forward", [recurrent, growing, drawn_once, summing, shared, one_tensor_thrice]
)
def test_state_that_cannot_be_kept_is_refused_by_name_and_line(reloaded, forward):
    start = rows(1)
    model = layer_of(forward, hidden=None, cache=start, start=start, total=0)
    model.queue = [dy2st.zeros([])] * 3
    lines, first = inspect.getsourcelines(forward)
    (at,) = [index for index, line in enumerate(lines) if "# here" in line]

    with pytest.raises(dy2st.StagingError, match=f"`{lines[at].split()[0]}`") as caught:
        reloaded(model)
    assert caught.value.location[:2] == (__file__, first + at)
    assert (model.hidden, model.total, model.training) == (None, 0, True)


def test_an_edited_input_is_edited_for_the_caller_and_passes_its_gradient(reloaded):
    def edits(inputs):
        x = inputs.pop("x")
        if x.sum() > 0:
            x[:, 0] = 0
        inputs["y"] = x.scale_(3)
        return inputs["y"].square().sum()

    def observe(function):
        leaf = dy2st.to_tensor(rows(3), stop_gradient=False)
        function({"x": (x := leaf * 1)}).backward()
        return x.tolist(), leaf.grad.tolist()

    assert observe(reloaded(edits, [{"x": ROWS[0]}])) == observe(edits)


def test_it_prints_warns_logs_and_raises_with_the_values_of_each_run(reloaded, capsys, caplog):
    def talks(x):
        print("shape", x.shape, f"{x.sum():6.2f}", x.detach(), sep="|")
        if x.sum() > 5:
            warnings.warn(f"{x.shape[0]} rows", DeprecationWarning, stacklevel=1)
        logging.getLogger("model").warning("100%% of %s: %.1f", "all", x.mean())
        assert x.shape[0] < 4, f"{x.shape[0]} are too many"
        return x

    def observe(function):
        caplog.clear()
        with pytest.warns(DeprecationWarning) as warned:
            function(rows(1)), function(rows(3))
            with pytest.raises(AssertionError, match="4 are too many"):
                function(rows(4))
        return capsys.readouterr().out, [str(w.message) for w in warned], caplog.record_tuples

    assert observe(reloaded(talks)) == observe(talks)


def test_a_training_path_that_needs_labels_is_left_out_and_says_so(reloaded):
    model = layer_of(lambda self, x, label=None: x - label if self.training else x * 2)
    loaded = reloaded(model)

    assert loaded(rows(1)).tolist() == [[2, 4]]
    with pytest.raises(RuntimeError, match=r"not saved for training mode.*TypeError"):
        loaded.train()(rows(1))


def test_saving_leaves_a_layer_alone_whose_eval_changes_weights(reloaded):
    class Merging(nn.Linear):
        def eval(self):
            self.weight.set_value(self.weight + 1)
            self.merged = True
            return super().eval()

    model = Merging(2, 2)
    before = model.weight.tolist()
    with pytest.raises(dy2st.StagingError, match=r"Call eval\(\) before"):
        reloaded(model)
    assert (model.weight.tolist(), model.training, hasattr(model, "merged")) == (
        before,
        True,
        False,
    )
    np.testing.assert_allclose(reloaded(model.eval())(rows(2)), model(rows(2)), 1e-6)


def many_blocks(x):
    for _ in range(6):
        x = x[:, :, None].squeeze().tanh().reshape([-1, 2])
    return [x.squeeze()]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: [x.sum(1, keepdim=True).squeeze()],
        lambda x: [x.squeeze(0)],
        lambda x: (x.squeeze(), (x[:, 0] > 2).nonzero().squeeze()),
        many_blocks,
    ],
)
def test_squeeze_gives_eagers_rank_for_each_size(reloaded, function):
    loaded = reloaded(function)

    for count in (2, 1, 3, 1):
        found, wanted = (run(rows(count)) for run in (loaded, function))
        for one, other in zip(found, wanted, strict=True):
            np.testing.assert_allclose(one.numpy(), other.numpy(), 1e-6, strict=True)


class Codec(nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner, self.seen = nn.Linear(2, 2), 0

    @dy2st.to_static(input_spec=ROWS)
    def encode(self, x):
        self.seen += x.shape[0]
        return self.inner(x)

    @dy2st.to_static(input_spec=ROWS)
    def decode(self, code):
        return code @ self.inner.weight.T + self.seen

    @dy2st.to_static
    def reset(self):
        self.seen = 0

    @dy2st.to_static
    def helper(self, x):
        return x


def test_every_compiled_method_is_saved_and_they_share_their_state(reloaded):
    def observe(codec):
        found = [codec.decode(codec.encode(rows(3))), codec.decode(rows(1))]
        codec.reset()
        return dy2st.concat([*found, codec.decode(rows(1))])

    model = Codec()
    with pytest.warns(UserWarning, match="helper is not saved.*input_spec"):
        loaded = copy.deepcopy(reloaded(model, None))

    np.testing.assert_allclose(observe(loaded), observe(model), 1e-6)
    with pytest.raises(NotImplementedError, match="only decode, encode"):
        loaded(rows(1))
    with pytest.raises(RuntimeError, match="helper was not saved"):
        loaded.helper(rows(1))


def test_output_spec_picks_results_and_lets_a_label_go(reloaded):
    image, label = InputSpec([None, 2], name="image"), InputSpec([None], "int64", "label")

    @dy2st.to_static(input_spec=[image, label])
    def scored(x, y):
        return {"scores": x * 2, "loss": F.cross_entropy(x, y), "best": x.argmax(1)}

    for spec, names in [([image], None), (None, ["image"])]:
        loaded = reloaded(scored, spec, output_spec=[2, 0], input_names_after_prune=names)
        assert [x.tolist() for x in loaded(rows(1))] == [[[2, 4]], [1]]
    loaded = reloaded(scored, None, output_spec=[0], combine_params=True, clip_extra=False)
    assert loaded(rows(1), dy2st.to_tensor([0])).tolist() == [1]
    with pytest.raises(ValueError, match="'label' cannot be left out"):
        reloaded(scored, [image], output_spec=[1])
    with pytest.raises(ValueError, match="among the 3 tensors"):
        reloaded(scored, None, output_spec=[3])


def test_members_may_have_the_names_of_a_layers_own_attributes(reloaded):
    names = "train", "training", "forward", "keys"

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.heads = nn.LayerDict({name: nn.Linear(2, 2) for name in names})
            self.get_lr = nn.ParameterDict({k: self.create_parameter([2]) for k in ("w.b", "w")})

        def forward(self, x):
            return sum(head(x) for head in self.heads.values()) * sum(self.get_lr.values())

        @dy2st.to_static(input_spec=ROWS)
        def set_lr(self, x):
            return -x

    loaded, other = reloaded(Model()), Model()
    loaded(rows(2))

    assert loaded.set_state_dict(other.state_dict()) == ([], [])
    np.testing.assert_allclose(reloaded(loaded, None).train()(rows(2)), other(rows(2)), 1e-5)
    np.testing.assert_allclose(loaded(rows(2)), other(rows(2)), 1e-5)
    assert loaded.set_lr(rows(1)).tolist() == [[-1, -2]]


def test_a_dict_with_other_keys_is_refused(reloaded):
    loaded = reloaded(lambda d: d["x"] - d["y"], [{"y": ROWS[0], "x": ROWS[0]}])

    assert loaded({"x": rows(1, 5), "y": rows(1)}).tolist() == [[4, 4]]
    with pytest.raises(ValueError, match=r"keys \[\['x', 'y'\]\], not \[\['mask', 'x'\]\]"):
        loaded({"x": rows(1, 5), "mask": rows(1)})


def test_dtypes_enums_and_numpy_numbers_are_fixed_arguments(reloaded):
    sign = enum.Enum("Sign", {"UP": 1, "DOWN": -1})
    fixed = dy2st.int64, sign.DOWN, np.float32(2)
    loaded = reloaded(lambda x, to, s, k: ((x * s.value * k).astype(to), k), [*ROWS, *fixed])

    y, k = loaded(rows(1), *fixed)
    assert (y.tolist(), y.dtype, k) == ([[-2, -4]], dy2st.int64, 2)
    with pytest.raises(ValueError, match="saved for the arguments"):
        loaded(rows(1), dy2st.int64, sign.UP, 2)


@pytest.mark.parametrize("write", [dy2st.jit.save, dy2st.onnx.export])
def test_a_folder_is_not_taken_for_the_start_of_a_name(tmp_path, write):
    with pytest.raises(ValueError, match="name"):
        write(dy2st.tanh, f"{tmp_path}/.", ROWS)


def test_a_name_that_the_file_cannot_hold_is_refused_before_it_is_written(reloaded, tmp_path):
    model = nn.Identity()
    model.register_buffer("__metadata__", rows(1))

    with pytest.raises(ValueError, match="a weight named __metadata__"):
        reloaded(model)
    assert not list(tmp_path.iterdir())
