# `make demo` and `make test` each set up what they need in .venv.
PYTHON ?= python3
VENV ?= .venv
CLASSIC ?= .venv-classic
BIN = $(VENV)/bin
PYTEST_FLAGS ?= -n 2 --dist worksteal
# Where the version of torch or mmcv matters most. CLASSIC_TESTS=tests runs everything.
CLASSIC_TESTS ?= tests/backbones tests/compat tests/ops/test_attention.py \
	tests/checkpoint/test_whole_models.py tests/cli/test_workflow.py \
	tests/equivariant/test_swin_weights.py tests/det/test_reppoints.py
BUILD_INPUTS = pyproject.toml setup.py $(shell find mmswin -name '*.c' -o -name '*.cpp' -o -name '*.h')

.PHONY: demo test lint test-classic

demo: $(VENV)/.installed-all
	$(BIN)/mmswin demo

test: lint
	$(BIN)/pytest $(PYTEST_FLAGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Tests on torch 2.1 with compiled mmcv. Needs micromamba.
test-classic: $(CLASSIC)/.installed
	$(CLASSIC)/bin/python -m pytest $(PYTEST_FLAGS) -m "not packaging" $(CLASSIC_TESTS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 10) and sys.exit("mmswin needs Python 3.10 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade pip

# The stem is the extra. A server without display libraries needs OpenCV's headless build.
$(VENV)/.installed-%: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[$*]"
	@$(BIN)/python -c 'import cv2' 2>/dev/null || { \
		$(BIN)/python -m pip uninstall --yes opencv-python && \
		$(BIN)/python -m pip install --force-reinstall --no-deps opencv-python-headless; }
	$(BIN)/mmswin compat enable
	@touch $@

$(CLASSIC)/bin/python:
	micromamba create --yes --quiet --prefix $(abspath $(CLASSIC)) --channel conda-forge \
		python=3.10 'mmcv=2.1.0=cpu*' pytorch=2.1 torchvision 'numpy<2' pip

# --no-deps, because pip does not take conda's mmengine-lite for mmengine.
$(CLASSIC)/.installed: $(BUILD_INPUTS) | $(CLASSIC)/bin/python
	$(CLASSIC)/bin/python -m pip install --quiet mmdet==3.3.0 mmsegmentation==1.2.2 ftfy regex \
		'numpy<2' 'opencv-python-headless<4.12' huggingface_hub msgspec safetensors tifffile typer \
		hypothesis pytest pytest-xdist
	$(CLASSIC)/bin/python -m pip install --quiet --no-deps --editable .
	$(CLASSIC)/bin/mmswin compat enable
	@touch $@
