"""What the compiler makes of one call, found without running it."""

STAGES = ("source", "staged", "completed", "partitioned", "optimized", "sized", "c", "cuda")
