# Each target builds .venv first, MPI included. It takes Python 3.11 or later and a C compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The benchmark's peers are large, so they get an environment of their own.
PEERS ?= .venv-peers
# Tests start ranks and compilers of their own, so more workers than this gain little.
PYTEST := -m pytest -n auto --maxprocesses 4
QUICK := $(PYTEST) --dist loadfile -m "not slow and not download and not wide"
# Python 3.14, clang and Open MPI, which micromamba installs from conda-forge.
PY314 ?= .venv-py314

# Tests start thousands of processes, each of which would take a second to compile dy2st anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-py314 conformance sweep fuzz test-gpu lint generated bench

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
	$(BIN)/python $(PYTEST) --dist loadgroup -m "(slow or download) and not wide" $(ARGS)

# More seeds, ranks and combinations for those tests than CI has time for.
sweep: $(VENV)/installed
	$(BIN)/python $(PYTEST) -m wide $(ARGS)

# Random programs on new seeds, against eager and one process. A failure prints how to repeat it.
fuzz: $(VENV)/installed
	$(BIN)/python tests/fuzz.py $(ARGS)

# Every public op as standalone C against eager mode, under the sanitizers; and SmolLM2.
.PHONY: c-sweep
c-sweep: $(VENV)/installed
	$(BIN)/python tests/to_c/every_op.py $(ARGS)
	$(BIN)/python -m pytest tests/to_c/large_models.py

# Every public op, and random graphs, under ONNX Runtime against eager mode.
.PHONY: onnx-sweep
onnx-sweep: $(VENV)/installed
	$(BIN)/python tests/to_onnx/sweep.py $(ARGS)

# Models of Paddle's zoos, unchanged, against Paddle, as in `make zoo ARGS="seg 'clas/Res*'"`.
ZOO ?= .zoo
.PHONY: zoo
zoo: $(ZOO)/installed
	$(ZOO)/env/bin/python tests/zoo/run.py --folder $(ZOO) $(ARGS)

# PaddleSpeech's own training script, by `dy2st run`.
.PHONY: zoo-train
zoo-train: $(ZOO)/installed
	$(ZOO)/env/bin/python tests/zoo/training.py

$(ZOO)/installed: setup.cfg tests/zoo/requirements.txt tests/zoo/zoos.txt
	test -x $(ZOO)/env/bin/python || $(PYTHON) -m venv $(ZOO)/env
	$(ZOO)/env/bin/python -m pip install --quiet -e . -r tests/zoo/requirements.txt
	$(ZOO)/env/bin/python -m pip install --quiet --no-deps -r tests/zoo/zoos.txt
	touch $@

# On a real GPU, in parts that each stop within 8 minutes. The first ones tell the most.
GPU_PARTS := $(addprefix test-gpu-,job kernels runtime graphs convert api bench ranks sharding)
.PHONY: gpu-packages gpu-wheels bench-gpu $(GPU_PARTS)
test-gpu:
	$(MAKE) --keep-going --jobs 1 $(GPU_PARTS)

# A Python that has CuPy is used as it is, on the source tree. Otherwise .venv gets CuPy: CUDA=12
# is for an older driver.
CUDA ?= 13
GPU_PACKAGES ?= .gpu-packages
ifneq ($(filter test-gpu-% bench-gpu,$(MAKECMDGOALS)),)
FINDS = $(shell $(PYTHON) -c "import importlib.util as u; print(u.find_spec('$(1)') and 'yes')")
ifeq ($(call FINDS,cupy),yes)
GPU_PYTHON := $(PYTHON)
GPU_PATH := $(CURDIR):$(CURDIR)/core:$${PYTHONPATH:+$$PYTHONPATH:}$(abspath $(GPU_PACKAGES))
ifneq ($(foreach name,gast astor threadpoolctl tqdm xdist,$(call FINDS,$(name))),yes yes yes yes yes)
$(GPU_PARTS) bench-gpu: | $(GPU_PACKAGES)/installed
endif
# Only what needs them sees the wheels, so that they cannot break the machine's own CuPy elsewhere.
ifneq ($(wildcard $(GPU_PACKAGES)/wheels/*.whl),)
test-gpu-graphs bench-gpu: GPU_PATH := $(abspath $(GPU_PACKAGES))/nvidia-python:$(GPU_PATH)
test-gpu-graphs bench-gpu: | $(GPU_PACKAGES)/nvidia-python
endif
else
GPU_PYTHON := $(BIN)/python
$(GPU_PARTS) bench-gpu: $(VENV)/cuda$(CUDA)
endif
endif
ON_GPU = PYTHONPATH="$(GPU_PATH)" PYTHONUNBUFFERED=1 DEVICE=gpu timeout -k 5 460 $(GPU_PYTHON)
GPU_CASES = $(ON_GPU) tests/conformance/run.py --seconds 240 --jobs $$(nproc)
GPU_BENCHMARKS = $(ON_GPU) benchmarks/run.py --device gpu --rounds 1 --at-least 1
WITH_LAUNCHER = PATH="$$(dirname "$$(command -v $(GPU_PYTHON))"):$$PATH" command -v mpiexec >/dev/null \
	|| { echo "Skipped $@: there is no mpiexec."; exit 0; };

test-gpu-job:
	$(ON_GPU) -c "import dy2st; dy2st.set_device('gpu')"
	$(ON_GPU) $(PYTEST) -v tests/gpu/test_gpu_jobs.py -k "not two_ranks"

test-gpu-kernels:
	$(ON_GPU) -m pytest -n auto -v tests/gpu/test_devices.py tests/gpu/test_cuda_kernels.py \
		tests/gpu/test_cuda_sizes.py tests/gpu/test_cuda_routines.py tests/gpu/test_small_workloads.py

test-gpu-runtime:
	$(ON_GPU) $(PYTEST) -v tests/gpu/test_gpu_products.py tests/gpu/test_gpu_runtime.py -k "not graphs"

# With a warning, a graph that CUDA refuses would leave its steps to the walk.
test-gpu-graphs:
	$(ON_GPU) -c "from dy2st_core.runtime.cuda import graphs; graphs.require_libraries()"
	DY2ST_CUDA_GRAPHS=1 PYTHONWARNINGS="error:dy2st launches kernels" $(ON_GPU) $(PYTEST) -v \
		tests/gpu/test_gpu_runtime.py tests/gpu/test_gpu_jobs.py tests/gpu/test_gpu_products.py \
		-k "(graphs or main_job or any_layout) and not two_ranks"
	@$(WITH_LAUNCHER) $(ON_GPU) -m pytest -v tests/gpu/test_gpu_jobs.py -k "graphs and two_ranks"

test-gpu-convert test-gpu-api: test-gpu-%:
	$(GPU_CASES) tests/conformance/$*

test-gpu-bench:
	$(GPU_BENCHMARKS) mlp gated solver decode gpt --contenders dy2st cupy-eager

test-gpu-ranks:
	@$(WITH_LAUNCHER) $(ON_GPU) $(PYTEST) -v tests/gpu/test_gpu_jobs.py -k "two_ranks and not graphs"

test-gpu-sharding:
	@$(WITH_LAUNCHER) $(GPU_CASES) tests/conformance/sharding

# `make bench`, where one Python has both CuPy and PyTorch.
bench-gpu:
	PYTHONPATH="$(GPU_PATH)" PYTHONUNBUFFERED=1 $(GPU_PYTHON) benchmarks/run.py --device gpu $(ARGS)

# For a machine with CuPy and no package index: make this folder elsewhere, and take it along.
gpu-packages: $(GPU_PACKAGES)/installed
$(GPU_PACKAGES)/installed:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --retries 1 --no-compile \
		--upgrade --target $(GPU_PACKAGES) gast astor threadpoolctl tqdm pytest pytest-xdist \
		|| { echo "Run 'make gpu-packages' where pip works, and copy $(GPU_PACKAGES) here."; false; }
	touch $@

# What graphs need beyond that, for the Python of the GPU's machine.
FOR_PYTHON ?= 3.12
gpu-wheels:
	rm -rf $(GPU_PACKAGES)/wheels $(GPU_PACKAGES)/nvidia-python
	$(PYTHON) -m pip download --quiet --disable-pip-version-check --no-deps --only-binary :all: \
		--python-version $(FOR_PYTHON) --platform manylinux_2_28_x86_64 --dest $(GPU_PACKAGES)/wheels \
		"nvmath-python>=1.1" "cuda-core>=1.3" "cuda-bindings==$(CUDA).*" cuda-pathfinder

$(GPU_PACKAGES)/nvidia-python:
	$(PYTHON) -m pip install --quiet --disable-pip-version-check --no-index --no-deps --no-compile \
		--target $@ $(GPU_PACKAGES)/wheels/*.whl

$(VENV)/cuda%: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[cuda$*]"
	touch $@

# What lets `make conformance` check the GPU path with no GPU. Without it, those tests skip.
$(VENV)/gpu-checks: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -e ".[gpu-checks]"
	touch $@

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The typing stubs and docs/api/, after a public function, signature or docstring has changed.
generated: $(VENV)/installed
	$(BIN)/python scripts/generate.py

# Time dy2st beside its peers, as in `make bench ARGS="mlp moe"` or `ARGS=everyday`. Run nothing
# else meanwhile.
bench: $(VENV)/installed $(PEERS)/installed
	PYTHON_TORCH=$(abspath $(PEERS))/bin/python PYTHON_JAX=$(abspath $(PEERS))/bin/python \
		PYTHON_ONNXRUNTIME=$(abspath $(PEERS))/bin/python $(BIN)/python benchmarks/run.py $(ARGS)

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
