"""The peak memory of loading a file of weights, installing them in a model and reading each.

    python benchmarks/load_memory.py model.safetensors [--dtype float32]

The model is made under `LazyGuard`, with a parameter for each entry. Linux only.
"""

import argparse
import re
import time
from pathlib import Path

import safetensors

import dy2st


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("file", type=Path)
    parser.add_argument("--dtype", default="bfloat16", help="of the model (default: %(default)s)")
    options, model = parser.parse_args(), dy2st.nn.Layer()
    with safetensors.safe_open(options.file, "numpy") as file, dy2st.LazyGuard():
        for name in file.keys():
            shape = file.get_slice(name).get_shape()
            model.add_parameter(name, dy2st.create_parameter(shape, options.dtype))
    before, start = megabytes("VmRSS"), time.perf_counter()
    model.set_state_dict(dy2st.load(options.file))
    weights = sum(p.size * p.itemsize for p in model.parameters() if p.data_ptr()) / 1e6
    seconds, growth = time.perf_counter() - start, megabytes("VmHWM") - before
    print(f"{weights:.0f} MB of weights: the peak is {growth:.0f} MB higher; {seconds:.2f} s")


if __name__ == "__main__":
    main()
