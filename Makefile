PYTHON ?= python3
BIN := .venv/bin
ESLINT := eslint@10.17.0 @eslint/js@10.0.1 globals@17.15.1
# The tests start hundreds of processes, and each would compile the SDKs anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test coverage lint lint-scripts bench bench-model

demo: .venv/installed
	@$(BIN)/python examples/demo.py

test: .venv/installed
	$(BIN)/python -m pytest -q -n auto

coverage: .venv/linters
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n auto -m ''
	$(BIN)/coverage combine --quiet
	$(BIN)/coverage report

lint: .venv/linters lint-scripts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

lint-scripts: .venv/eslint/installed
	.venv/eslint/node_modules/.bin/eslint --config .ci/eslint.config.mjs --max-warnings 0 replay

bench: .venv/installed
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/bisect_simulation.py
	$(BIN)/python benchmarks/flaky_check_simulation.py
	$(BIN)/python benchmarks/verdict_simulation.py
	$(BIN)/python benchmarks/tune_simulation.py

bench-model: .venv/installed
	$(BIN)/python benchmarks/model.py $(if $(SERVER),--server $(SERVER))

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[test]'
	@touch $@

.venv/linters: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

.venv/eslint/installed: Makefile
	npm install --prefix .venv/eslint --no-save --no-package-lock --no-audit --no-fund --ignore-scripts $(ESLINT)
	@touch $@
