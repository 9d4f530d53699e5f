PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test bench validate real docs pictures

demo: $(VENV)/.has-all
	$(BIN)/proxicausal demo

test: $(VENV)/.has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n auto

bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ARGS)

validate: $(VENV)/.has-bench
	$(BIN)/python -m validation $(ARGS)

real: $(VENV)/.has-bench
	$(BIN)/python -m validation.real

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

pictures: $(VENV)/.has-test
	$(BIN)/python -m validation.examples

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that a target installs only what it needs.
$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
