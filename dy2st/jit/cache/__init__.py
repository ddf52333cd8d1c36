"""One entry of a compiled function's cache: how it is staged, when it applies, and how it runs."""
