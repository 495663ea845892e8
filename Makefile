PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := $(VENV)-lowest

.PHONY: demo test test-long test-lowest test-lowest-quick lint lock

demo: $(VENV)/.ready
	$(BIN)/mthol demo

# With LONG=1 the long tests run too, and share the others' fits and compiled programs.
test: $(VENV)/.ready
	$(BIN)/pytest -n 2 --dist loadgroup $(if $(LONG),,-m "not long")

test-long: $(VENV)/.ready
	$(BIN)/pytest -n 2 --dist loadgroup -m long

test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/pytest -n 2 --dist loadgroup

test-lowest-quick: $(LOWEST)/.ready
	$(LOWEST)/bin/pytest -n 2 --dist loadgroup tests/files tests/tables tests/test_libraries.py

lint: $(VENV)/.ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev \
		--no-annotate --custom-compile-command "make lock" pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet uv

$(VENV)/.ready: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@

# Each dependency is at its floor. What they need, and the test tools, are the newest that fit.
$(LOWEST)/.ready: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST)/bin/python --resolution lowest-direct \
		--only-binary :all: pyproject.toml -o $(LOWEST)/floors.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST)/bin/python -c $(LOWEST)/floors.txt -e '.[dev]'
	touch $@
