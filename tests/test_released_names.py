"""Every name that the manual of a release shows is still where that manual says."""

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
