PYTHON ?= python3
DATA ?= ../shared/data
VENV := .venv
BIN := $(VENV)/bin
OLDEST := flwr==1.30.0 numpy==2.0.0 pandas==2.2.2 scikit-learn==1.6.0 scipy==1.13.0
# These take about a CPU minute in all, which two cores share.
QUICK := flwr_svm tests/data tests/flower tests/report tests/cli/test_cli.py \
	tests/methods/test_pooling.py tests/model/test_model.py tests/privacy/test_ledger.py \
	tests/protocol/test_codec.py tests/site/test_defaults.py tests/site/test_gate.py \
	tests/site/test_policy.py --ignore=tests/data/test_long_files.py

.PHONY: test test-quick test-oldest lint docs simulate classic tutorial bench install

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

test: install
	$(BIN)/python -m pytest -n 2

test-quick: install
	$(BIN)/python -m pytest -n 2 -m "not simulation and not deployment" $(QUICK)

# Flower's servers take other options before 1.42, so these tests run in memory.
test-oldest:
	$(PYTHON) -m venv $(VENV)-oldest
	$(VENV)-oldest/bin/python -m pip install --quiet --editable '.[test]' $(OLDEST)
	$(VENV)-oldest/bin/python -m pytest -m "not simulation and not deployment" \
		--ignore=flwr_svm/_deploy --ignore=tests/deploy

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: install
	$(BIN)/sphinx-build --fail-on-warning --fresh-env --quiet --conf-dir docs . build/docs
	@echo "The manual is build/docs/index.html"

simulate: install
	$(BIN)/python simulations/iid.py

# The experiment of Sherpa.ai's tutorial; see examples/classic-pooling.
classic tutorial: install
	$(BIN)/python simulations/tutorial.py

bench: install
	@$(BIN)/python benchmarks/peers.py "$(DATA)" $(SETS)
	@$(BIN)/python benchmarks/on_flower.py
	@$(BIN)/python benchmarks/exchanges.py "$(DATA)"
	@$(BIN)/python benchmarks/imports.py
