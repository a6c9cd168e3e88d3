PYTHON ?= python3
BIN := .venv/bin
# Where there is taskset, each of the demo's two jobs keeps to a core of its own.
pin = $(shell taskset -c $(1) true 2>/dev/null && echo taskset -c $(1))
demo_seeds = for seed in 1 2 3 4; do $(call pin,$(1)) $(BIN)/python ippo_ff.py --preset mini --ent-coef $(2) \
	--seed $$seed --run-dir runs/demo/ent$(2)/seed$$seed || exit 1; done

.PHONY: install demo demo-low demo-high test test-slow bench bench-eval

install: .venv/installed

.venv/installed: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile -q -r requirements.txt
	touch $@

.venv/installed-dev: .venv/installed requirements-dev.txt
	$(BIN)/pip install --no-compile -q -r requirements-dev.txt
	touch $@

demo: install
	@XLA_PYTHON_CLIENT_PREALLOCATE=false $(MAKE) --no-print-directory -j2 demo-low demo-high
	$(BIN)/python xp_eval.py runs/demo --out results/demo
	@echo "The heatmap is results/demo/matrix.png"

demo-low:
	@$(call demo_seeds,0,0.01)

demo-high:
	@$(call demo_seeds,1,0.10)

test: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	XLA_PYTHON_CLIENT_PREALLOCATE=false $(BIN)/pytest -n 2 --dist loadfile

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

bench: install
	$(BIN)/python -m benchmarks.training $(FLAGS)

bench-eval: install
	$(BIN)/python -m benchmarks.evaluation $(FLAGS)
