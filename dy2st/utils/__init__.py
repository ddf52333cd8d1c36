"""Helpers, under the names of `paddle.utils`."""

from dy2st.utils import dlpack, unique_name
from dy2st.utils._helpers import deprecated, flatten, map_structure, pack_sequence_as, try_import

__all__ = [
    "deprecated", "dlpack", "flatten", "map_structure", "pack_sequence_as", "try_import",
    "unique_name",
]  # fmt: skip
