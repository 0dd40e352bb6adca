# Each target works alone on a fresh checkout: it creates .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check --quiet --editable
PROGRAMS ?= 20000
FILES ?= 100000
FUNCTIONS ?= 2000

.PHONY: demo test lint fuzz bench

demo: .venv/runtime.stamp
	$(BIN)/relaylite train treelstm

test: .venv/development.stamp
	$(BIN)/python -m pytest -q -n auto

lint: .venv/development.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: .venv/development.stamp
	PYTHONPATH=tests $(BIN)/python -m fuzzer --programs $(PROGRAMS) --files $(FILES)
	PYTHONPATH=tests $(BIN)/python -m fuzzer.python_programs --programs $(FUNCTIONS)

bench: .venv/bench.stamp
	$(BIN)/python -m benchmarks

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: setup.cfg pyproject.toml | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/development.stamp: setup.cfg pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[test,lint,draw,plot]"
	touch $@ .venv/runtime.stamp

.venv/bench.stamp: setup.cfg pyproject.toml | $(BIN)/pip
	$(INSTALL) ".[bench]"
	touch $@ .venv/runtime.stamp
