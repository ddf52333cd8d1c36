"""From an optimized Program to kernels: lower to loop nests, fuse, plan memory, and render."""
