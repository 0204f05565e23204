PYTHON ?= python3
BIN := .venv/bin
# griffe2md links every type to an anchor that only a documentation site has, so sed keeps the links' text.
RENDER_API := $(BIN)/griffe2md dtex --format-md | sed -E 's/\[([^][]+)\]\(\#[^)]*\)/\1/g'

.PHONY: coverage demo docs lint test

demo: .venv/installed
	$(BIN)/dtex demo

test: .venv/installed-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

coverage:
	PYTEST_ADDOPTS="--cov --cov-report=term --cov-report=html" $(MAKE) test

lint: .venv/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(RENDER_API) | diff --unified docs/api.md - || (echo "Run make docs."; exit 1)

docs: .venv/installed-lint
	$(RENDER_API) > docs/api.md

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: .venv/installed
	$(BIN)/pip install --quiet --group $*
	touch $@
