"""Running on NVIDIA GPUs through CuPy, which is imported only once one is asked for."""
