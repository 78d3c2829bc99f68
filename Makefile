PYTHON ?= python3
BIN := .venv/bin
SOURCE := app analysis core deconv ingest migrations registry
# A strict editable install links each file into one package, which mypy and import-linter need.
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --config-settings editable_mode=strict --editable

# Tests start the command many times, and each start would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick coverage lint reference clean always

demo: .venv/installed
	$(BIN)/cellbasis demo

test: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# The pure layers and the readers, without the real data.
quick: .venv/installed-dev
	CELLBASIS_TEST_QUICK=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal \
	    tests/core tests/deconv tests/analysis/stats tests/analysis/studies tests/ingest/sheets tests/ingest/text \
	    tests/app/output tests/test_architecture.py

coverage: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
	    --cov cellbasis --cov-branch --cov-report term-missing:skip-covered

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

reference: .venv/installed
	$(BIN)/python scripts/make_reference.py

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml .venv/files
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml .venv/files
	$(INSTALL) '.[dev,h5ad]'
	touch $@ .venv/installed

# Rewritten only when a source file comes or goes, so that only then are the links made again.
.venv/files: always | $(BIN)/python
	@find $(SOURCE) -type f -not -path '*/__pycache__/*' | sort > $@.new
	@cmp -s $@.new $@ || mv $@.new $@

$(BIN)/python:
	$(PYTHON) -m venv .venv
