PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing below, so Python has to keep the little bytecode that it needs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow seal bench bench-eval gpu

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("error: Python 3.11 or later is needed: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -q -r requirements.txt
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --no-compile -q -r requirements-dev.txt
	touch $@

demo: install
	$(BIN)/python xp_sweep.py cards

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

seal: .venv/installed-dev
	$(BIN)/python -m tests.seal $(FLAGS)

bench: install
	$(BIN)/python -m benchmarks.training $(FLAGS)

bench-eval: install
	$(BIN)/python -m benchmarks.evaluation $(FLAGS)

gpu: .venv/installed-dev
	$(BIN)/python -m benchmarks.gpu $(FLAGS)
