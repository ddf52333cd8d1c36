"""Tools that look at a compiled call: `explain` and `verify`."""
