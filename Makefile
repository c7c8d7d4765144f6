PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
TORCH := $(shell grep '^torch==' constraints.txt)
MARKS := not slow
export HF_HUB_DISABLE_TELEMETRY := 1
# pip compiles nothing below, so Python must keep what it compiles, or each process would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-all lint pytest test-gpu test-vision test-newest bench docs install

run: $(READY)
	$(BIN)/python -m pragmaprobe.experiments.layer_depth $(ARGS)

# Side by side, as mypy uses one core.
test: $(READY)
	$(MAKE) --no-print-directory -j2 lint pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile -m '$(MARKS)' $(ARGS)

test-all:
	$(MAKE) --no-print-directory test MARKS=

# On an idle card, as the peaks include whatever else it holds.
test-gpu: $(READY)
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "make test-gpu needs a CUDA GPU.")'
	HF_HUB_OFFLINE=1 $(BIN)/pytest --capture=no tests/gpu/checks.py tests/models/test_compact.py $(ARGS)

# OpenCLIP imports torchvision, which does not load beside the CPU build of torch that .venv holds.
test-vision: .venv-vision/.ready
	.venv-vision/bin/python -c 'import open_clip'
	.venv-vision/bin/pytest tests/refgame/test_clip_listener.py $(ARGS)

# transformer-lens would hold transformers back, so the interp extra stays out, and its tests skip.
test-newest:
	$(PYTHON) -m venv --clear .venv-newest
	.venv-newest/bin/pip install -q '.[quantize,retention,vision]' 'transformers[serving]' hypothesis playwright pytest pytest-xdist
	OMP_NUM_THREADS=1 .venv-newest/bin/pytest --numprocesses=2 --dist=loadfile $(ARGS)

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

docs: $(READY)
	$(BIN)/pip install -q -c constraints.txt -e '.[docs]'
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/manual
	@echo "The manual: build/manual/docs/index.html"

install: $(READY)

# On Linux the default torch wheel brings several GB of CUDA. Without a GPU, take the CPU build:
# from pip's configured sources if they have it, or else from PyTorch's own index.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		$(BIN)/pip install -q --no-compile '$(TORCH)+cpu' 2>/dev/null || \
		$(BIN)/pip install -q --no-compile '$(TORCH)+cpu' --index-url https://download.pytorch.org/whl/cpu; \
	fi
	$(BIN)/pip install -q --no-compile -c constraints.txt -e '.[dev]'
	touch $@

.venv-vision/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-vision
	grep -v '^torch==' constraints.txt > .venv-vision/constraints.txt
	.venv-vision/bin/pip install -q -c .venv-vision/constraints.txt torch==2.14.1 torchvision==0.29.1 hypothesis pytest \
		-e '.[vision]'
	touch $@
