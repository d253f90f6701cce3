PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint bench torture

run: .venv/installed
	$(BIN)/onceward serve

test: .venv/installed-dev
	$(BIN)/python -m compileall -q src  # The tests start many processes.
	$(BIN)/pytest -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev
	$(BIN)/python -m bench $(ARGS)

torture: .venv/installed-dev
	$(BIN)/python -m torture $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
