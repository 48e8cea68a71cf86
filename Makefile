PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The measured curves and timelines. docs/benchmarks.md says where they come from.
DYNAPOWER_DATA ?= $(abspath ../shared/data)
export DYNAPOWER_DATA

.PHONY: demo test test-gpu lint bench bench-cost clean

demo: $(VENV)/.product
	@$(BIN)/dynapower demo

test: $(VENV)/.tools
	$(BIN)/python -m pytest $(PYTEST_FLAGS)

test-gpu: $(VENV)/.tools
	$(BIN)/python -m pytest tests/gpu

lint: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	shellcheck slurm/* .ci/run

bench: $(VENV)/.tools
	$(BIN)/python -m tests.benchmarks.savings $(BENCH_FLAGS)

bench-cost: $(VENV)/.tools
	$(BIN)/python -m tests.benchmarks.cost

clean:
	rm -rf $(VENV) daemon/dynapower/*.so

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "DynaPower needs Python 3.11 or later. Try: make PYTHON=python3.11" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# Installing compiles the probe.
$(VENV)/.product: pyproject.toml constraints.txt hatch_build.py $(wildcard daemon/probe/*) | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.tools: $(VENV)/.product
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[test,lint,plots]'
	@touch $@
