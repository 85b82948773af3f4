# `make demo` and `make test` each set up what they need in .venv.
PYTHON ?= python3
VENV ?= .venv
CLASSIC ?= .venv-classic
NEWEST ?= .venv-newest
BIN = $(VENV)/bin
PYTEST_FLAGS ?= -n 2 --dist worksteal
# Where the version of torch or mmcv matters most. CLASSIC_TESTS=tests runs everything.
CLASSIC_TESTS ?= tests/backbones tests/compat tests/ops/test_attention.py \
	tests/checkpoint/test_whole_models.py tests/cli/test_workflow.py \
	tests/equivariant/test_swin_weights.py tests/det/test_reppoints.py
SHORT_RUN = tests/compat/test_short_run.py
BUILD_INPUTS = pyproject.toml setup.py $(shell find mmswin -name '*.c' -o -name '*.cpp' -o -name '*.h')

.PHONY: demo test lint test-classic test-newest test-gpu test-gpu-operator

demo: $(VENV)/.installed-all
	$(BIN)/mmswin demo

# Many tests ask for equal bits, which a GPU does not give. test-gpu runs the GPU's tests.
test: lint
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests on torch 2.1 with compiled mmcv. Needs micromamba.
test-classic: $(CLASSIC)/.installed
	$(CLASSIC)/bin/python -m pytest $(PYTEST_FLAGS) -m "not packaging" $(CLASSIC_TESTS)

# The short run on the newest Python: with OneDL's fork and its mmrotate, then with upstream in
# front of it. Needs micromamba.
test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/mmswin doctor
	$(NEWEST)/bin/python -m pytest $(PYTEST_FLAGS) $(SHORT_RUN) tests/backbones/test_parity.py \
		tests/checkpoint/test_downloads.py tests/compat/test_mmrotate.py
	PYTHONPATH=$(abspath $(NEWEST))/upstream $(NEWEST)/bin/python -m pytest $(PYTEST_FLAGS) $(SHORT_RUN)

# Without a GPU the tests would skip, and so pass.
require_gpu = @$(1) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch sees no GPU.")'

# Needs only torch and pytest in PYTHON, and installs nothing.
test-gpu-operator:
	$(call require_gpu,$(PYTHON))
	$(PYTHON) -m pytest --noconftest tests/gpu/test_operator.py

# Each of the benchmark's figures starts a process, so it has few contenders and one repeat.
test-gpu: $(VENV)/.installed-dev
	$(MAKE) test-gpu-operator PYTHON=$(BIN)/python
	$(BIN)/pytest tests/gpu/test_models.py tests/ops/test_sdpa.py tests/ops/test_triton_kernels.py \
		$(SHORT_RUN)
	$(BIN)/mmswin bench --device cuda --dtype float16 --parts inference,multiscale --repeats 1 \
		--contenders mmswin,mmswin-triton,mmdet

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 10) and sys.exit("mmswin needs Python 3.10 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

# A server without display libraries needs OpenCV's headless build.
headless = @$(1)/python -c 'import cv2' 2>/dev/null || { \
	$(1)/python -m pip uninstall --yes opencv-python && \
	$(1)/python -m pip install --force-reinstall --no-deps opencv-python-headless; }

# The stem is the extra.
$(VENV)/.installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	$(call headless,$(BIN))
	$(BIN)/mmswin compat enable
	@touch $@

$(CLASSIC)/bin/python:
	micromamba create --yes --quiet --prefix $(abspath $(CLASSIC)) --channel conda-forge \
		python=3.10 'mmcv=2.1.0=cpu*' pytorch=2.1 torchvision 'numpy<2' pip

$(CLASSIC)/.installed: $(BUILD_INPUTS) | $(CLASSIC)/bin/python
	$(CLASSIC)/bin/python -m pip install --quiet --editable ".[test]" mmdet==3.3.0 \
		mmsegmentation==1.2.2 ftfy regex 'numpy<2' 'opencv-python-headless<4.12'
	$(CLASSIC)/bin/mmswin compat enable
	@touch $@

# conda-forge's torch for CPUs is a tenth of the size of pip's.
$(NEWEST)/bin/python:
	micromamba create --yes --quiet --prefix $(abspath $(NEWEST)) --channel conda-forge \
		python=3.14 'pytorch=*=cpu*' torchvision pip

$(NEWEST)/.installed: $(BUILD_INPUTS) | $(NEWEST)/bin/python
	$(NEWEST)/bin/python -m pip install --quiet --editable ".[onedl,test]" onedl-mmrotate
	$(call headless,$(NEWEST)/bin)
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --no-deps --target $(NEWEST)/upstream \
		mmengine 'mmcv-lite<2.2' mmdet==3.3.0 mmsegmentation==1.2.2 mmpretrain==1.2.0
	@touch $@
