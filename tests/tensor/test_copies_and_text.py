"""Copying, pickling and showing a tensor."""

import copy
import pickle
import re
from pathlib import Path

import pytest

import dy2st
from dy2st import to_tensor


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_a_leaf_of_its_own(duplicate):
    original = dy2st.Parameter(to_tensor([1.0, 2.0]), name="w")
    original.note = ["kept"]
    clone, again = duplicate([original, original])
    (clone * clone).backward()
    clone.set_value([0.0, 0.0])
    assert (type(clone), clone.note, clone is again) == (dy2st.Parameter, ["kept"], True)
    assert re.fullmatch(r"w_deepcopy_\d+" if duplicate is copy.deepcopy else "w", clone.name)
    assert (clone.grad.tolist(), original.grad, original.tolist()) == ([2, 4], None, [1, 2])


def test_objects_that_release_0_1_0_pickled_still_load():
    # The model is a Linear of weight [[1, 2], [3, 4]] under weight_norm, then LeakyReLU(0.5).
    found = pickle.loads((Path(__file__).parent / "data/objects_0_1_0.pickle").read_bytes())
    x, w, model, holder = found.values()

    assert (type(x), x.tolist(), x.stop_gradient) == (dy2st.Tensor, [1, 2], False)
    assert (type(w), w.tolist(), w.name) == (dy2st.Parameter, [3], "w")
    assert model(-x).tolist() == pytest.approx([-3.5, -5])
    assert (holder.act, holder.place) == (dy2st.tanh, dy2st.CPUPlace())


def test_repr_shows_the_type_and_the_values():
    assert repr(dy2st.arange(4.0).reshape([2, 2])) == (
        "Tensor(shape=[2, 2], dtype=float32, place=Place(cpu), stop_gradient=True,\n"
        "       [[0., 1.],\n"
        "        [2., 3.]])"
    )
