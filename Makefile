# Each target works alone on a fresh checkout: it creates .venv and installs what it needs.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/runtime.stamp
	$(BIN)/relaylite train treelstm

test: .venv/development.stamp
	$(BIN)/python -m pytest -q -n auto

lint: .venv/development.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/runtime.stamp: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --editable .
	touch $@

.venv/development.stamp: setup.cfg pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --disable-pip-version-check --quiet --editable ".[test,lint,plot]"
	touch $@ .venv/runtime.stamp
