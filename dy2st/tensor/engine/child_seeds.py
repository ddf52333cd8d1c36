"""Seeds for other processes, which follow the random generator without drawing from it.

A draw would change a seeded run's weights and masks with the number of workers, and would part the
generator of a rank that loads data from those of the ranks that do not.
"""

from __future__ import annotations

import zlib
from collections import Counter

import numpy as np

from dy2st.tensor.engine.journal_hooks import outside_staging

_requests: Counter[int] = Counter()


def child_seeds(source: object, count: int) -> list[int]:
    """32-bit seeds that depend on the text of `source`, and on how often it has been given."""
    key = zlib.crc32(repr(source).encode())
    _requests[key] += 1
    return list(map(int, np.random.SeedSequence([key, _requests[key]]).generate_state(count)))


@outside_staging
def restart_child_seeds() -> None:
    """Make `child_seeds` repeat itself from the start."""
    _requests.clear()
