PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: run test test-slow lint wheel bench install

run: install
	$(BIN)/python -m flows.build_all

test: install
	$(PYTEST) -m "not slow" --dist loadgroup $(PYTEST_FLAGS)

test-slow: install
	$(PYTEST) -m slow --dist worksteal $(PYTEST_FLAGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

wheel: install
	scripts/check_install.sh

bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(SECTIONS) --json bench.json --chart bench.png

install: .venv/installed

.venv/installed: pyproject.toml lib/batchmill/compiled/loops.c
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
