PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Two test processes of one thread each finish sooner than one of two threads.
TEST_JOBS ?= 2

.PHONY: install demo test lint test-vllm bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/vlmbias measure --stimuli shapes --limit 60 --prompt neutral --prompt shape --prompt texture

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n $(TEST_JOBS) --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
