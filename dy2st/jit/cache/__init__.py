"""A compiled function's cache: how a call is staged, when that applies again, and how it runs."""
