"""`jit.save` replaces a saved program, whole or damaged, and no other file."""

import pytest

import dy2st


def save(folder):
    dy2st.jit.save(dy2st.nn.Linear(2, 2), folder / "model", [dy2st.ones([1, 2])])


@pytest.mark.parametrize("after_a_program", [False, True])
@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_another_file_of_either_name_is_kept(name, after_a_program, tmp_path):
    if after_a_program:
        save(tmp_path)
    if name == "model.json":
        (tmp_path / name).write_text('{"width": 2}')
    else:
        dy2st.save({"pretrained": dy2st.ones([2])}, tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    with pytest.raises(FileExistsError, match=name):
        save(tmp_path)

    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize("name", ["model.json", "model.safetensors"])
def test_a_damaged_program_is_replaced(name, tmp_path):
    save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:50])

    save(tmp_path)

    assert dy2st.jit.load(tmp_path / "model")(dy2st.ones([1, 2])).shape == [1, 2]
