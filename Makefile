PYTHON ?= python3
BIN := .venv/bin
# pip compiles nothing below, so Python has to keep the little bytecode that it needs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo browser test test-slow seal bench bench-eval h100 gpu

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
	$(BIN)/python xp_sweep.py demo

# The page's tests use a Chromium on the PATH, or else Playwright's own.
browser: .venv/installed-dev
	@command -v chromium > /dev/null || command -v google-chrome > /dev/null \
		|| { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -y -qq chromium; } \
		|| $(BIN)/playwright install --only-shell chromium \
		|| { echo "error: the tests need Chromium: install it, as with sudo apt install chromium"; exit 1; }

test: .venv/installed-dev browser
	@command -v npx > /dev/null || { echo "error: linting the page needs Node.js: install it from nodejs.org"; exit 1; }
	npx --yes @biomejs/biome@2.6.12 ci --error-on-warnings
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	OPENBLAS_NUM_THREADS=1 XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed-dev .venv/cuda
	$(BIN)/pytest -m slow

seal: .venv/installed-dev
	$(BIN)/python -m tests.seal $(FLAGS)

bench: install
	$(BIN)/python -m benchmarks.training $(FLAGS)

bench-eval: .venv/installed-dev
	$(BIN)/python -m benchmarks.evaluation $(FLAGS)

# JAX's CUDA compiler, without the libraries that only a real card needs. It is kept off the usual path.
.venv/cuda: .venv/installed
	version=$$($(BIN)/python -c 'import jax; print(jax.__version__)') && rm -rf $@ $@-partial \
		&& $(BIN)/pip install -q --no-deps --target $@-partial jax-cuda13-plugin==$$version jax-cuda13-pjrt==$$version \
			nvidia-cuda-nvcc==13.0.88 nvidia-nvvm==13.0.88 nvidia-nvjitlink==13.0.88
	mv $@-partial $@

h100: .venv/cuda
	PYTHONPATH=.venv/cuda $(BIN)/python -m benchmarks.h100 $(FLAGS)

# This installs nothing: a GPU's minutes are dear, and its machine may have no package index.
gpu:
	$(firstword $(wildcard $(BIN)/python) $(PYTHON)) -m benchmarks.gpu $(FLAGS)
