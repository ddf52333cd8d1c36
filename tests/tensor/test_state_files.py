"""`save` and `load`: nothing is lost, and no file can do harm."""

import gzip
import io
import json
import os
import pickle
import random
import signal
import subprocess
import sys
import time
import tracemalloc
from collections import OrderedDict
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import dy2st

DATA = Path(__file__).parent / "data"
MATRIX = [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]


def example():
    """What data/version_1.safetensors holds."""
    weight = dy2st.to_tensor(MATRIX)
    return {
        "model": OrderedDict(weight=weight, turned=weight.T, empty=dy2st.zeros([0, 2], "int8")),
        "model.weight": dy2st.to_tensor(True),
        "plain": [1, 2**70, 0.1, float("-inf"), None, "naïve", b"\x00", (False, {3: "x"})],
        "numpy": [np.arange(3, dtype="float16"), np.float32(0.5)],
    }


def described(item):
    if isinstance(item, (dy2st.Tensor, np.ndarray, np.generic)):
        return type(item), item.dtype, list(item.shape), item.tolist()
    if isinstance(item, dict):
        return type(item), [(key, described(value)) for key, value in item.items()]
    return (type(item), [*map(described, item)]) if isinstance(item, (list, tuple)) else repr(item)


@pytest.fixture
def path(tmp_path):
    dy2st.save(example(), tmp_path / "state")
    return tmp_path / "state"


def with_header(data, edit):
    size = int.from_bytes(data[:8], "little")
    header = json.loads(data[8 : 8 + size])
    edit(header)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data[8 + size :]


def test_nested_state_comes_back_as_it_was(path):
    assert described(dy2st.load(path)) == described(example())


def test_a_file_of_version_1_opens():
    assert described(dy2st.load(DATA / "version_1.safetensors")) == described(example())


@pytest.mark.parametrize("value", [None, 3, {}, "text"])
def test_a_file_may_hold_no_tensor(value, path):
    dy2st.save(value, path)
    assert dy2st.load(path) == value


def test_other_tools_read_a_state_dict_by_its_keys(path):
    dy2st.save({"layer.weight": dy2st.to_tensor(MATRIX).T}, path)
    assert safetensors.numpy.load_file(path)["layer.weight"].T.tolist() == MATRIX


def test_a_plain_safetensors_file_loads_with_its_bfloat16(path):
    data = safetensors.numpy.save({"w": np.array([0x3FC0, 0xC000], "uint16")})
    path.write_bytes(with_header(data, lambda header: header["w"].update(dtype="BF16")))
    assert described(dy2st.load(path)) == described({"w": dy2st.to_tensor([1.5, -2.0], "bfloat16")})
    assert isinstance(dy2st.load(path, return_numpy=True)["w"], np.ndarray)


def test_bfloat16_and_complex_numbers_come_back_and_other_tools_read_them(path):
    half, wave = dy2st.to_tensor(MATRIX, "bfloat16").T, np.array(MATRIX) * (1 / 3 + 2j)
    state = {"half": half, "c64": wave.astype("c8"), "c128": wave.T, "one": wave[1, 1]}
    dy2st.save(state, path)
    assert described(dy2st.load(path)) == described(state)

    theirs = safetensors.numpy.load_file(path)
    assert described([theirs["half"], theirs["c64"]]) == described([half.numpy(), state["c64"]])
    assert theirs["c128"].tolist() == np.stack([wave.T.real, wave.T.imag], -1).tolist()


def test_objects_follow_each_other_in_a_file_object():
    stream = io.BytesIO()
    dy2st.save(example(), stream)
    stream.write((DATA / "linear.pdparams").read_bytes())
    dy2st.save(3, stream)
    stream.seek(0)

    assert described(dy2st.load(stream)) == described(example())
    assert dy2st.load(stream)["weight"].tolist() == MATRIX
    assert dy2st.load(stream) == 3
    with pytest.raises(ValueError, match="read to its end"):
        dy2st.load(stream)


def test_a_stream_may_unpack_or_be_a_pipe_but_not_be_text(path):
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as pipe:
        dy2st.save(example(), pipe)
    packed = gzip.GzipFile(fileobj=io.BytesIO(gzip.compress(path.read_bytes())))
    with open(reading, "rb") as pipe:
        assert described(dy2st.load(pipe)) == described(dy2st.load(packed)) == described(example())
    with path.open() as text, pytest.raises(TypeError, match="'rb'"):
        dy2st.load(text)


def test_loaded_tensors_do_not_depend_on_the_file(path):
    state = dy2st.load(path)
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
        file.truncate(0)
    assert described(state) == described(example())


@pytest.fixture
def index(tmp_path):
    safetensors.numpy.save_file({"a": np.ones(1), "c": np.full(1, 3.0)}, tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"b": np.full(1, 2.0)}, tmp_path / "2.safetensors")
    return tmp_path / "model.safetensors.index.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_index_gathers_its_files(index, encoding):
    places = {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}
    index.write_text("\r\n" + json.dumps({"metadata": {}, "weight_map": places}), encoding)
    with index.open("rb") as stream:
        for state in (dy2st.load(index), dy2st.load(stream)):
            assert [(name, x.item()) for name, x in state.items()] == [("a", 1), ("b", 2), ("c", 3)]


@pytest.mark.parametrize(
    ("places", "cause"),
    [
        ('{"a": "3.safetensors"}', "3.safetensors: the index lists it"),
        ('{"a": "2.safetensors"}', "'a' is in 2.safetensors, which has no such entry"),
        ('{"a": "1.safetensors", "a": "2.safetensors"}', "'a' twice"),
        ('{"a": "../1.safetensors"}', "not a file of its folder"),
        ('{"a": "model.safetensors.index.json"}', "truncated or damaged"),
        ("[]", "weight_map"),
    ],
)
def test_a_wrong_index_is_named(index, places, cause):
    index.write_text(f'{{"weight_map": {places}}}')
    with pytest.raises((ValueError, FileNotFoundError), match=cause):
        dy2st.load(index)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_loading_and_installing_takes_little_more_than_the_weights(dtype, path):
    with dy2st.LazyGuard():
        net = dy2st.nn.Sequential(*(dy2st.nn.Linear(256, 256) for _ in range(16))).to(dtype=dtype)
    dy2st.save({k: dy2st.ones(x.shape, "bfloat16") for k, x in net.state_dict().items()}, path)
    tracemalloc.start()
    try:
        net.set_state_dict(dy2st.load(path))
        assert all(p.dtype == dtype and p.flatten()[-1] == 1 for p in net.parameters())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.2 * sum(p.size * p.itemsize for p in net.parameters())


@pytest.mark.parametrize("name", ["linear.pdparams", "linear_protocol2.pdparams"])
def test_paddles_state_dicts_load(name):
    state = dy2st.load(DATA / name)
    assert {key: x.tolist() for key, x in state.items()} == {"weight": MATRIX, "bias": [1, 2, 3]}


def test_paddles_nested_objects_load():
    state = dy2st.load(DATA / "nested.pdparams")
    assert state["model"]["weight"].tolist() == MATRIX
    assert (state["half"].dtype, state["half"].tolist()) == (dy2st.bfloat16, [1.5, -2.0])
    assert (state["epoch"], state["items"][1:]) == (3, ["text", None, 0.5, (1, 2)])


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_pickled_arrays_keep_their_values_in_any_memory_order(protocol, path):
    arrays = [np.array(MATRIX).T, np.array(MATRIX, ">f4"), np.array(True), np.zeros([0, 2])]
    path.write_bytes(pickle.dumps(arrays, protocol))
    assert [x.tolist() for x in dy2st.load(path)] == [array.tolist() for array in arrays]


def test_a_pickle_with_more_than_data_is_refused_and_does_not_run(path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(path.with_name("made")),)

    for content in (MakesFolder(), np.array([None]), Path("x"), {"w": print}):
        path.write_bytes(pickle.dumps(content))
        with pytest.raises(ValueError, match="more than arrays and plain containers"):
            dy2st.load(path)
    assert not path.with_name("made").exists()


def test_damage_is_named(path):
    whole = path.read_bytes()
    newer = with_header(whole, lambda header: header["__metadata__"].update({"dy2st.version": "3"}))
    reshaped = with_header(whole, lambda header: header["model.weight"].update(shape=[3, 2]))
    for data, cause in [
        (whole[:-1], "truncated"),
        (newer, "version 3"),
        (reshaped, "'model.weight'"),
    ]:
        path.write_bytes(data)
        with pytest.raises(ValueError, match=f"{path}.*{cause}"):
            dy2st.load(path)


def test_an_object_that_cannot_be_saved_is_named_and_the_file_stays(path):
    with pytest.raises(TypeError, match=r"obj\['a'\]\[1\], of type set"):
        dy2st.save({"a": [0, {1}]}, path)
    assert described(dy2st.load(path)) == described(example())


def test_saving_makes_folders_and_keeps_a_files_mode(tmp_path):
    path = tmp_path / "a" / "b" / "state"
    dy2st.save(1, path)
    (tmp_path / "usual").touch()
    assert path.stat().st_mode == (tmp_path / "usual").stat().st_mode
    path.chmod(0o640)
    dy2st.save(2, path)
    assert (path.stat().st_mode & 0o777, os.listdir(path.parent)) == (0o640, ["state"])


def mutations(whole, rng, count):
    for _ in range(count):
        data, at = bytearray(whole), rng.randrange(len(whole))
        kind = rng.randrange(3)
        if kind == 0:
            del data[at:]
        elif kind == 1:
            data[at] ^= 1 << rng.randrange(8)
        else:
            data[at : at + rng.randrange(4)] = rng.randbytes(rng.randrange(1, 9))
        yield bytes(data)


def edited_headers(whole, rng, count):
    junk = [None, -1, 2**62, "", "F64", "[]", '{"arrays":3}', [], [2**40, 2**40], [0, 2**63], {}]

    def edit(header):
        entry = header[rng.choice(sorted(header))]
        entry[rng.choice(sorted(entry))] = rng.choice(junk)

    return (with_header(whole, edit) for _ in range(count))


@pytest.mark.parametrize(
    "name", ["version_1.safetensors", "nested.pdparams", "linear_protocol2.pdparams"]
)
def test_a_damaged_file_gives_a_clear_error(name, path):
    whole, rng, ours = (DATA / name).read_bytes(), random.Random(0), name.endswith("safetensors")
    refused = 0
    tracemalloc.start()
    try:
        for data in [*mutations(whole, rng, 500), *edited_headers(whole, rng, 200 * ours)]:
            path.write_bytes(data)
            try:
                loaded = dy2st.load(path)
            except ValueError as error:
                assert str(error).startswith(f"Cannot load {path}: ")
                refused += 1
            else:  # A pickle has no checksum.
                assert not ours or described(loaded) == described(example())
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert refused > 300


def test_a_failed_write_leaves_the_old_file(path):
    script = """
import resource, signal, sys, dy2st
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))
dy2st.save(dy2st.ones([100_000]), sys.argv[1])
"""
    run = subprocess.run([sys.executable, "-c", script, path], capture_output=True, timeout=60)
    assert f"OSError: Cannot save to {path}" in run.stderr.decode()
    assert described(dy2st.load(path)) == described(example())
    assert os.listdir(path.parent) == ["state"]


@pytest.mark.slow
def test_a_save_killed_at_any_moment_leaves_a_whole_file(path):
    script = """
import itertools, sys, dy2st
for step in itertools.count():
    dy2st.save({"step": step, "w": dy2st.full([500_000], step)}, sys.argv[1])
    print(flush=True)
"""
    rng = random.Random(0)
    for _ in range(5):
        with subprocess.Popen(
            [sys.executable, "-c", script, path], stdout=subprocess.PIPE
        ) as saver:
            saver.stdout.readline()
            time.sleep(rng.uniform(0, 0.05))
            saver.send_signal(signal.SIGKILL)
        state = dy2st.load(path)
        assert (state["w"] == state["step"]).all()
    dy2st.save(0, path)
    assert [item for item in path.parent.rglob("*") if item.is_file() and item.stat().st_size] == [
        path
    ]
