PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: test lint simulate tutorial install

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: install
	$(BIN)/python -m pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

simulate: install
	$(BIN)/python simulations/iid.py

tutorial: install
	$(BIN)/python simulations/tutorial.py
