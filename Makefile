PYTHON ?= python3
BIN := .venv/bin
LOWEST := .venv-lowest

.PHONY: run test test-lowest lint api bench torture

run: .venv/installed
	$(BIN)/onceward serve

test: .venv/installed-dev
	$(BIN)/python -m compileall -q src  # The tests start many processes.
	$(BIN)/pytest -n auto --ignore tests/test_torture.py
	$(BIN)/pytest tests/test_torture.py  # Alone, since its processes must keep leases of 2 s.

# tests/lowest.txt lists the files that are run, each with the libraries that it exercises.
# Old libraries use what has since been deprecated, and old Starlette leaves anyio's streams open.
test-lowest: $(LOWEST)/installed
	$(LOWEST)/bin/pytest -n auto -W 'ignore:Unclosed <MemoryObject:ResourceWarning' \
		$(patsubst %,-W ignore::%Warning,Deprecation PendingDeprecation Import) \
		$(or $(ARGS),$$(cut -d ' ' -f 1 tests/lowest.txt))

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

api: .venv/installed-dev
	$(BIN)/python scripts/api_page.py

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

# The oldest release of each dependency, beside old releases of what users already have.
$(LOWEST)/installed: pyproject.toml tests/neighbours.txt .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --quiet --python $(LOWEST) --resolution lowest-direct \
		--requirement tests/neighbours.txt --editable \
		'.[postgres,redis,pubsub,encryption,requests,parquet,xlsx]'
	$(BIN)/uv pip freeze --quiet --python $(LOWEST) --exclude-editable > $(LOWEST)/versions.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) --constraint $(LOWEST)/versions.txt \
		aiosqlite asyncpg attrs duckdb gunicorn hypothesis metronome-sdk playwright \
		pytest pytest-timeout pytest-xdist psycopg-pool stripe flask-cors django-cors-headers
	touch $@
