# Every target but gpu-check and lock installs and builds what it needs first.
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH):$(HOME)/.cargo/bin
export VIRTUAL_ENV := $(CURDIR)/.venv
export PYO3_PYTHON := $(BIN)/python
export LEMON_TEST_DATA ?= $(abspath ../shared/data)
PYTHON ?= python3
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# For planting names in many scripts. Pillow shapes them with FriBiDi.
FONTS := fonts-dejavu-core fonts-freefont-ttf fonts-liberation fonts-wqy-microhei libfribidi0

.PHONY: setup demo docs lint test test-fast bench wheel installs gpu-bundle gpu-check lock

setup:
	@scripts/install-system-packages $(PYTHON)
	@test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --requirements requirements.lock
	$(BIN)/maturin develop --release --locked --uv --quiet
	$(BIN)/uv pip install --quiet --no-deps $(addprefix --editable ,$(filter-out %-example,$(wildcard plugins/*)))

demo: setup
	$(BIN)/lemon demo

# Any warning is an error, so a broken link fails this.
docs: setup
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs --doctree-dir target/doctrees . dist/manual
	cp dist/manual/README.html dist/manual/index.html
	@echo "The manual is in dist/manual/index.html."

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest lemon_core._native
	PYTHONPATH=plugins/lemonkit-example $(BIN)/lint-imports --no-logo
	env cargo fmt --check
	env cargo clippy --locked --all-targets -- --deny warnings
	env cargo clippy --locked --package lemon_core --no-default-features -- --deny warnings

test: lint docs
	@scripts/install-system-packages $(PYTHON) chromium tesseract-ocr $(FONTS)
	env cargo test --locked --workspace --exclude lemon_core
	$(PYTEST)

test-fast: setup
	$(PYTEST) -m "not slow"

bench: setup
	$(BIN)/uv pip install --quiet --requirements benchmarks/requirements.lock
	$(BIN)/python benchmarks/decoding.py
	$(BIN)/python benchmarks/clustering.py
	$(BIN)/python benchmarks/curation.py
	$(BIN)/python benchmarks/views.py
	$(BIN)/python benchmarks/training_step.py

wheel: setup
	@scripts/install-system-packages $(PYTHON) libdav1d-dev nasm zlib1g-dev
	$(BIN)/python scripts/build_wheel.py

installs: wheel
	$(BIN)/python scripts/check_installs.py

gpu-bundle: setup
	$(BIN)/python scripts/build_gpu_bundle.py $(OPTIONS)

# This needs no network, Rust or FFmpeg. In an unpacked bundle, it installs wheels/ into site/ and changes nothing else.
gpu-check: $(if $(wildcard wheels/*.whl),site)
	env PYTHONPATH="$(CURDIR)/site$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) benchmarks/gpu_check.py $(OPTIONS)

site: $(wildcard wheels/*.whl)
	rm -rf site
	env $(PYTHON) -m pip install --quiet --no-index --no-deps --no-warn-conflicts --target site wheels/*.whl

lock:
	$(BIN)/uv pip compile $(LOCK) pyproject.toml --all-extras --group dev --output-file requirements.lock
	$(BIN)/uv pip compile $(LOCK) --group bench --constraints requirements.lock --output-file benchmarks/requirements.lock

LOCK := --quiet --universal --python-version 3.11 --no-header --no-annotate
