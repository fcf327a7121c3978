PYTHON ?= python3
BIN := .venv/bin
LOCK := requirements.lock
UV := $(BIN)/uv --system-certs
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --compile-bytecode --constraint $(LOCK)
PYTEST := $(BIN)/pytest --quiet --numprocesses auto --maxprocesses 4 --dist worksteal

.PHONY: install demo test-fast test test-all lint format docs stored faults bench bench-backfill bench-iceberg bench-wide lock

install: .venv/.installed

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint $(LOCK) uv

.venv/.installed: pyproject.toml $(LOCK) | $(BIN)/uv
	$(INSTALL) --group dev --editable .
	$(BIN)/python -m compileall -q lakehouse
	@touch $@

demo: install
	$(BIN)/python -m lakehouse.demo
	$(BIN)/lakehouse run
	$(BIN)/lakehouse sql "select * from marts.copper_per_shift order by shift_date desc, shift desc, plant limit 12"
	@echo "To see the assets and their runs in Dagster: $(BIN)/lakehouse ui"

test-fast: install
	$(PYTEST) -m "not (slow or server or heavy)" $(ARGS)

test: lint
	$(PYTEST) -m "not slow" $(ARGS)

test-all: lint
	$(INSTALL) --all-extras --requirements pyproject.toml
	$(PYTEST) $(ARGS)

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

format: install
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format

docs: install
	$(BIN)/python -m lakehouse_tests.docs.reference

stored: install
	$(BIN)/python -m lakehouse_tests.stored.archives

faults: install
	$(BIN)/python -m lakehouse_tests.faults $(ARGS)

bench: install
	$(BIN)/python -m compileall -q lakehouse
	$(BIN)/python -m benchmarks $(ARGS)

bench-backfill: install
	$(BIN)/python -m benchmarks.backfill $(ARGS)

bench-iceberg: install
	$(BIN)/python -m compileall -q lakehouse
	$(BIN)/python -m benchmarks.iceberg $(ARGS)

bench-wide: install
	$(INSTALL) --extra azure --extra gcs --extra spark --requirements pyproject.toml
	$(BIN)/python -m compileall -q lakehouse
	$(BIN)/python -m benchmarks.wide $(ARGS)

# Keeps the versions already locked; `make lock ARGS=--upgrade` takes the newest.
lock: | $(BIN)/uv
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev --output-file $(LOCK) $(ARGS) pyproject.toml
