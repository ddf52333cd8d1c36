"""Puts dy2st's stand-in in its own place."""

import importlib
import sys

from dy2st.compat import install

if __name__ == "paddle":
    del sys.modules[__name__]
    install()
    importlib.import_module(__name__)
