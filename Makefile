# Each target builds .venv first, MPI included. It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The benchmark's peers are large, so they get an environment of their own.
PEERS ?= .venv-peers
# Tests start ranks and compilers of their own, so more workers than this gain little.
PYTEST := -m pytest -n auto --maxprocesses 4
QUICK := $(PYTEST) --dist loadfile -m "not slow and not download"
# Python 3.14, clang and Open MPI, which micromamba installs from conda-forge.
PY314 ?= .venv-py314

.PHONY: demo test test-py314 conformance fuzz test-gpu lint bench

# Train a small GPT on two ranks.
demo: $(VENV)/installed
	$(BIN)/mpiexec -n 2 $(BIN)/python examples/train_gpt.py $(ARGS)

test: $(VENV)/installed
	$(BIN)/python $(QUICK) $(ARGS)

# The same tests on another Python, compiler and MPI.
test-py314: $(PY314)/installed
	PATH="$(abspath $(PY314))/bin:$$PATH" CC=clang $(PY314)/bin/python $(QUICK) $(ARGS)

# The recorded cases, and every other test that is too slow for `make test` or downloads a model.
conformance: $(VENV)/installed
	$(BIN)/python $(PYTEST) --dist loadgroup -m "slow or download" $(ARGS)

# Random programs on new seeds, against eager and one process. A failure prints how to repeat it.
fuzz: $(VENV)/installed
	$(BIN)/python tests/fuzz.py $(ARGS)

# On a real GPU: the recorded cases, then the benchmark beside eager CuPy. CUDA=12 for an older driver.
CUDA ?= 13
test-gpu: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[cuda$(CUDA)]"
	$(BIN)/python -c "import dy2st; dy2st.set_device('gpu')"
	$(BIN)/python tests/conformance/run.py --device gpu --seconds 600 \
		$(addprefix tests/conformance/,api convert sharding)
	$(BIN)/python benchmarks/run.py --contenders dy2st-gpu cupy-eager

# What lets `make conformance` check the GPU path with no GPU. Without it, those tests skip.
$(VENV)/gpu-checks: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[gpu-checks]"
	touch $@

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Time dy2st beside JAX and PyTorch, as in `make bench ARGS="mlp gated"`. Run nothing else meanwhile.
bench: $(VENV)/installed $(PEERS)/installed
	PYTHON_TORCH=$(abspath $(PEERS))/bin/python PYTHON_JAX=$(abspath $(PEERS))/bin/python \
		$(BIN)/python benchmarks/run.py $(ARGS)

$(VENV)/installed: setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[mpich,dev]"
	touch $@

$(PY314)/installed: setup.cfg
	test -x $(PY314)/bin/python || micromamba create --yes --quiet --prefix $(abspath $(PY314)) \
		--override-channels --channel conda-forge python=3.14 clang openmpi pip
	$(PY314)/bin/python -m pip install --quiet --disable-pip-version-check -e ".[dev]"
	touch $@

$(PEERS)/installed: benchmarks/requirements.txt
	test -x $(PEERS)/bin/python || $(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	touch $@
