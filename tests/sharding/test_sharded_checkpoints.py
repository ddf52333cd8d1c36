"""A sharded checkpoint loads on any mesh, survives a failed save, and never loads damaged."""

import json
import random
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import dy2st
import dy2st.distributed as dist
from dy2st.distributed import _manifest
from dy2st.formats.archive import checksum

JOB = Path(__file__).with_name("job_checkpoints.py")
VERSION_1 = Path(__file__).with_name("checkpoint_v1")
VERSION_2 = Path(__file__).with_name("checkpoint_v2")


def blank():
    return {"weight": dy2st.zeros([3, 2]), "nested": {"flags": [dy2st.zeros([2], "bool")], "at": 0}}


def contents(state):
    return state["weight"].tolist(), state["nested"]["flags"][0].tolist(), state["nested"]["at"]


SAVED = ([[0, 1], [2, 3], [4, 5]], [True, False], 7)


@pytest.fixture(params=[VERSION_1, VERSION_2], ids=["v1", "v2"])
def folder(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "checkpoint"))


def numbered(folder):
    state = {"rows": dy2st.zeros([64, 1024]), "step": None}
    dist.load_state_dict(state, folder)
    assert np.unique(state["rows"].numpy()).tolist() == [state["step"]]
    return state["step"]


@pytest.mark.parametrize("start", [blank, dict, lambda: {"weight": None, "nested": {}}])
def test_each_version_written_by_two_ranks_opens_in_one_process(folder, start):
    dist.load_state_dict(state := start(), folder)

    assert contents(state) == SAVED


def test_containers_that_start_empty_get_all_that_was_saved(tmp_path):
    best = {3: 0.5, "a/b%": {}, (1, "x"): [{7: b"seven"}, (float("inf"),)], None: np.float32(2)}
    kept = [dy2st.ones([2]), {"array": np.arange(2, dtype="uint16")}]
    dist.save_state_dict({"best": best, "seen": Counter("aab"), "kept": kept}, tmp_path)
    state = {"best": {}, "seen": (seen := Counter()), "kept": []}

    dist.load_state_dict(state, tmp_path)

    assert state["best"] == best and seen == {"a": 2, "b": 1}
    tensor, inner = state["kept"]
    assert isinstance(tensor, dy2st.Tensor) and tensor.tolist() == [1, 1]
    np.testing.assert_array_equal(inner["array"], kept[1]["array"], strict=True)


def test_the_generators_of_python_and_numpy_resume(tmp_path):
    generators = random.Random(0), np.random.RandomState(0)

    def states():
        return {"python": generators[0].getstate(), "numpy": generators[1].get_state()}

    dist.save_state_dict(states(), tmp_path)
    drawn = [generator.random() for generator in generators]
    dist.load_state_dict(state := states(), tmp_path)
    generators[0].setstate(state["python"])
    generators[1].set_state(state["numpy"])

    assert [generator.random() for generator in generators] == drawn


def test_each_rank_gets_its_own_plain_values_and_other_jobs_only_the_common_ones(launch, tmp_path):
    launch(2, JOB, "keep_what_differs_by_rank", tmp_path)

    assert sorted(_manifest.read_manifest(tmp_path).tensors) == ["own", "own%rank1", "rows", "same"]
    dist.load_state_dict(state := {"same": dy2st.zeros([2]), "step": 0, "rank 1": 0}, tmp_path)
    assert (state["same"].tolist(), state["step"], state["rank 1"]) == ([1, 1], 5, 1)
    for state in ({"offset": 0}, {"own": dy2st.zeros([2])}, {"seen": {}}, {}):
        with pytest.raises(ValueError, match="differs among the 2 ranks"):
            dist.load_state_dict(state, tmp_path)


@pytest.mark.parametrize("state", [{"wieght": {}}, {"model": {"weight": None}}])
def test_state_of_which_no_key_matches_is_refused(folder, state):
    with pytest.raises(ValueError, match="no entry .* but keys such as .*'weight'"):
        dist.load_state_dict(state, folder)


@pytest.mark.parametrize("text", ['{"audio": "a.wav"}', '{"a": 1}\n{"a": 2}\n', "[1]", "\xff"])
def test_another_manifest_is_not_replaced(text, tmp_path):
    (tmp_path / "manifest.json").write_text(text, "latin1")

    with pytest.raises(FileExistsError, match="manifest.json"):
        dist.save_state_dict(blank(), tmp_path)

    assert [path.read_text("latin1") for path in tmp_path.iterdir()] == [text]


@pytest.mark.parametrize(
    "edit", [lambda text: text[:60], lambda text: json.dumps(json.loads(text), sort_keys=True)]
)
def test_a_damaged_or_reformatted_checkpoint_is_replaced_and_nothing_else(folder, edit):
    (folder / "manifest.json").write_text(edit((folder / "manifest.json").read_text()))
    (old,) = folder.glob("shards-*")
    others = [old / "notes.txt", folder / f"shards-{'0' * 16}" / "train.tar"]
    for other in others:
        other.parent.mkdir(exist_ok=True)
        other.write_text("mine")

    dist.save_state_dict({"at": 8}, folder)

    dist.load_state_dict(state := {}, folder)
    assert state == {"at": 8} and list(old.iterdir()) == others[:1] and others[1].exists()


def test_saving_over_links_to_a_checkpoint_leaves_that_one_whole(folder, tmp_path):
    (links := tmp_path / "links").mkdir()
    for item in folder.iterdir():
        (links / item.name).symlink_to(item)

    dist.save_state_dict({"at": 8}, links)

    dist.load_state_dict(state := {}, folder)
    assert contents(state) == SAVED


@pytest.mark.slow
def test_run_resumes_on_other_ranks_and_another_zero_stage(launch, tmp_path):
    def losses(ranks, name, *arguments):
        return json.loads(launch(ranks, JOB, "train", tmp_path / name, *arguments).stdout)

    resumed = losses(3, "run", 3, 3, "true") + losses(2, "run", 1, 5, "true")
    resumed += losses(None, "run", 0, 7)

    assert resumed == pytest.approx(losses(None, "whole", 0, 7), rel=1e-4)
    assert len(list((tmp_path / "run").iterdir())) == 2, "old shards were left behind"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_kill_in_the_middle_of_a_save_leaves_a_whole_checkpoint(launch, tmp_path, seed):
    delay = random.Random(seed).uniform(0.01, 0.2)

    assert launch(2, JOB, "save_until_killed", tmp_path, seed % 2, delay, check=False).returncode
    assert numbered(tmp_path) >= 0


def test_full_disk_on_one_rank_raises_on_all_and_keeps_the_old_checkpoint(launch, tmp_path):
    launch(2, JOB, "save_to_a_full_disk", tmp_path / "run")

    assert "On rank 1" in (tmp_path / "error-0").read_text()
    assert "rank-1.safetensors" in (tmp_path / "error-1").read_text()
    assert numbered(tmp_path / "run") == 1


@pytest.mark.slow
def test_damage_that_one_rank_finds_changes_nothing_on_any(launch, tmp_path):
    launch(2, JOB, "load_what_one_rank_finds_damaged", tmp_path / "run")

    for rank in (0, 1):
        assert "rank-1.safetensors" in (tmp_path / f"error-{rank}").read_text()


@pytest.mark.slow
def test_plain_save_by_all_ranks_gathers_one_ordinary_file(launch, tmp_path):
    launch(2, JOB, "gather_into_one_file", tmp_path / "state")

    assert dy2st.load(tmp_path / "state")["rows"].shape == [64, 1024]


def test_large_block_is_stored_in_pieces(tmp_path):
    values = np.arange(3 << 20, dtype="int32").reshape(3, -1)
    dist.save_state_dict({"x": dy2st.to_tensor(values)}, tmp_path)
    dist.load_state_dict(state := {"x": dy2st.zeros(values.shape, "int32")}, tmp_path)

    assert len(_manifest.read_manifest(tmp_path).tensors["x"].pieces) == 3
    np.testing.assert_array_equal(state["x"].numpy(), values)


def test_missing_shard_is_named(folder):
    next(folder.glob("*/rank-1.safetensors")).unlink()

    with pytest.raises(FileNotFoundError, match="rank-1.safetensors: this shard is missing"):
        dist.load_state_dict(blank(), folder)


def test_newer_format_is_refused(folder):
    file = folder / "manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 3}))

    with pytest.raises(ValueError, match="manifest.json: it has format version 3"):
        dist.load_state_dict(blank(), folder)


@pytest.mark.parametrize(("key", "words"), [("weight", r"shape \[3, 2\]"), ("bias", "no entry")])
def test_state_that_does_not_fit_is_left_alone(key, words):
    state = {"nested": {"at": 0}, key: dy2st.zeros([2, 3])}

    with pytest.raises(ValueError, match=words):
        dist.load_state_dict(state, VERSION_1)
    assert state["nested"]["at"] == 0


def test_any_truncation_or_flipped_byte_is_a_clear_error(folder):
    chooser, files = random.Random(0), sorted(p for p in folder.rglob("*") if p.is_file())
    for _ in range(400):
        file = chooser.choice(files)
        whole = file.read_bytes()
        at = chooser.randrange(len(whole))
        flipped = whole[:at] + bytes([whole[at] ^ 1 << chooser.randrange(8)]) + whole[at + 1 :]
        file.write_bytes(chooser.choice([whole[:at], flipped]))
        with pytest.raises(ValueError, match=file.name):
            dist.load_state_dict(state := blank(), folder)
        assert contents(state) == contents(blank())
        file.write_bytes(whole)


def test_edited_manifest_with_a_right_checksum_is_refused_or_harmless(folder):
    chooser, file = random.Random(0), folder / "manifest.json"
    whole, refused = file.read_text(), 0
    for _ in range(400):
        document = json.loads(whole)
        header = {key: document.pop(key) for key in ("format", "version", "checksum")}
        holder, key = document, chooser.choice(["tensors", "files"])
        while isinstance(holder[key], (dict, list)) and chooser.random() < 0.9:
            holder = holder[key]
            key = chooser.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        holder[key] = chooser.choice([None, -1, 0, 1, 2**62, 1.5, "../x", "object", [], {}, [[0]]])
        header["checksum"] = checksum(document)
        file.write_text(json.dumps(header | document))
        try:
            dist.load_state_dict(state := blank(), folder)
            assert contents(state) == SAVED
        except ValueError as error:
            refused += 1
            assert str(folder) in str(error)
    assert refused > 300
