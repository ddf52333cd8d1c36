"""Every name that the manual of a release shows is still where that manual says."""

import pickle
import pkgutil
import re
from pathlib import Path

import pytest

LISTING = Path(__file__).with_name("released_names.txt").read_text()
PLACES = dict(re.findall(r"^(dy2st\S*)\n((?: .*\n)+)", LISTING, re.MULTILINE))


@pytest.mark.parametrize("place", PLACES)
def test_released_names_can_be_imported(place):
    home = pkgutil.resolve_name(place)

    assert [name for name in PLACES[place].split() if not hasattr(home, name)] == []


@pytest.mark.parametrize(
    ("module", "public"),
    [
        ("hapi._monitors", "callbacks:EarlyStopping"),
        ("nn.layer.channels", "nn:Maxout"),
        ("nn.layer.noise", "nn:RReLU"),
        ("nn.layer.padding", "nn:ZeroPad1D"),
        ("nn.layer.unpooling", "nn:MaxUnPool2D"),
        ("optimizer._adam_variants", "optimizer:RAdam"),
        ("optimizer._cyclic", "optimizer.lr:CyclicLR"),
        ("optimizer._regularizers", "regularizer:L2Decay"),
    ],
)
def test_a_pickle_finds_a_class_in_the_module_that_a_release_had_it_in(module, public):
    kind = pkgutil.resolve_name(f"dy2st.{public}")

    assert pickle.loads(f"cdy2st.{module}\n{kind.__name__}\n.".encode()) is kind
