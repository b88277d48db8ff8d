PYTHON ?= python3
BIN := .venv/bin
MARKERS ?= not slow

.PHONY: demo test test-all lint gpu-check bench install-dbscan-torch

demo: .venv/core-installed
	$(BIN)/dbscan-gpu demo

test: lint
	$(BIN)/pytest --numprocesses logical --maxprocesses 8 --dist worksteal -m "$(MARKERS)"

test-all: MARKERS =
test-all: test

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Installs nothing: it takes the Python that is there, since GPU machines often have no network.
gpu-check:
	PYTHONPATH=kernels $(PYTHON) -m tests.gpu_check $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/core-installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

# The competitors get an environment of their own. One that does not install is reported as missing.
BENCH := .venv-bench
TORCH ?= torch

bench: $(BENCH)/installed
	$(BENCH)/bin/python -m bench compare $(ARGS)

$(BENCH)/installed: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install --quiet --editable ".[bench]"
	-for package in dbscan open3d scikit-learn-intelex quitefastmst pykdtree fast_hdbscan; do \
		$(BENCH)/bin/pip install --quiet $$package; done
	-$(BENCH)/bin/pip install --quiet --upgrade "$(TORCH)" setuptools wheel ninja && \
		$(MAKE) install-dbscan-torch
	-if command -v nvidia-smi; then $(BENCH)/bin/pip install --quiet --editable ".[cuda12]" && \
		$(BENCH)/bin/pip install --quiet cuml-cu12; fi
	touch $@

# Its setup.py asks for C++17, which current PyTorch headers reject, and builds for CUDA wherever
# nvcc exists, which fails without a GPU.
install-dbscan-torch:
	directory=$$(mktemp -d) && trap 'rm -rf "$$directory"' EXIT && \
	$(BENCH)/bin/pip download --quiet --no-build-isolation --no-deps --no-binary dbscan-torch \
		--dest "$$directory" dbscan-torch==0.2.0 && \
	tar -xzf "$$directory"/*.tar.gz -C "$$directory" --strip-components 1 && \
	sed -i.orig -e 's/c++17/c++20/' -e 's/CUDA_HOME is not None/& and torch.cuda.is_available()/' \
		"$$directory/setup.py" && \
	$(BENCH)/bin/pip install --quiet --no-build-isolation --no-deps "$$directory"
