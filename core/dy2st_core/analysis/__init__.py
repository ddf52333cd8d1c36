"""What a compiled Program would send, compute and allocate, found without running it."""
