"""The public functions on tensors, one family a file."""
