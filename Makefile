PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test install lint bench

demo: install
	@$(BIN)/adloom demo

test: install
	$(BIN)/pytest

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,postgres]'
	@touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

bench: install .venv-peers/installed
	for name in training serving features waiting gate validation accuracy; do $(BIN)/python -m benchmarks.$$name || exit 1; done

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	@touch $@
