"""Source-to-source conversion: Python's control flow becomes calls of operators.

They are in `dy2st_core.converted`, and make converted code correct as plain Python. `pipeline`
lists the passes. This package serves `dy2st.jit` and the command line; it is not public.
"""

from dy2st.convert.functions import (
    convert_function,
    convert_source,
    converted_source,
    is_converted,
    listing_of,
    remember_source,
)
from dy2st.convert.listings import Listing
from dy2st.convert.sources import NoSource

__all__ = [
    "Listing",
    "NoSource",
    "convert_function",
    "convert_source",
    "converted_source",
    "is_converted",
    "listing_of",
    "remember_source",
]
