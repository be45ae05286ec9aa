PYTHON ?= python3
BENCHMARKS ?= day convert startup month readers s3 training memory quality entities transform events history gate second_look ranking server tables
BIN := .venv/bin
TEST_JOBS ?= 2
PYTEST := $(BIN)/pytest --numprocesses $(TEST_JOBS) --dist loadfile
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo up lint test test-quick test-full cluster-test gpu-check drill drill-month bench docs requirements

setup: .venv/installed
	@$(BIN)/daybreak setup

demo: setup
	$(BIN)/daybreak demo

up: setup
	$(BIN)/daybreak up $(CONFIG)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: setup lint
	$(PYTEST) -m "not full"

test-quick: .venv/installed
	$(PYTEST) -m "not slow and not full"

test-full: setup lint
	$(PYTEST)

cluster-test: setup
	$(BIN)/pytest -rsP tests/cluster

gpu-check: .venv/installed
	@nvidia-smi -L || { echo "make gpu-check needs an NVIDIA GPU and its driver." >&2; exit 1; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.txt "tensorflow[and-cuda]"
	$(BIN)/python -m benchmarks.gpu $(OPTIONS)

bench: setup
	for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name || exit; done

drill: setup
	$(BIN)/python -m tests.drill.year $(SEED)

drill-month: setup
	$(BIN)/python -m tests.drill.month $(SEED)

docs: .venv/installed
	$(BIN)/python -m tests.docs.reference

requirements: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --group dev -o requirements.txt -q \
		--custom-compile-command "make requirements"

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/installed: requirements.txt pyproject.toml | $(BIN)/uv
	PYTHONPATH=pipeline $(BIN)/python -m daybreak.prerequisites
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --editable .
	touch $@
