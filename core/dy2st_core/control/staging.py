"""What staging a branch and staging a loop have in common."""

from __future__ import annotations

from dy2st_core.ir import Builder, Variable, context


def current_builder() -> Builder:
    builder = context.builder
    if builder is None:
        raise RuntimeError("control flow ops can only be staged")
    return builder


def record(output: Variable, requires_grad: bool) -> None:
    """Put an output on the tape. The blocks decide that, whatever the grad mode is now."""
    if requires_grad:
        output.requires_grad, output.op = True, output.producer
