PYTHON ?= python3
MODELS ?= live
BIN := .venv/bin
INSTALL = $(if $(shell command -v uv),uv pip install --python $(BIN)/python,$(BIN)/python -m pip install --no-compile)

# Without cached bytecode, each of the many processes started here takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench chaos safeguards resume demo test secured full-size lint mutation constraints

# CONFIG=file uses that file's [[models]] and downloads none.
demo: .venv/product
	@$(BIN)/tallygate demo --models $(MODELS) $(if $(CONFIG),--config "$(CONFIG)")

test: .venv/tools
	$(BIN)/pytest -q -n 4 --dist loadgroup $(ARGS)

secured: .venv/tools
	$(BIN)/pytest -q -n 2 --dist loadgroup tests/secured $(ARGS)

full-size: .venv/tools
	$(BIN)/pytest -q -rP --show-capture=stdout -n 4 tests/full_size $(ARGS)

lint: .venv/tools
	@$(INSTALL) -q -c constraints.txt -e '.[lint]'
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# ARGS="--seed 7 --requests 20000 --faults 80" repeats or shortens a run.
chaos: .venv/tools
	PYTHONPATH=tests $(BIN)/python -m chaos run $(ARGS)

safeguards resume: .venv/tools
	PYTHONPATH=tests $(BIN)/python -m chaos $@ $(ARGS)

# ARGS="race latency" runs some workloads only, and ARGS=--help lists them.
bench: .venv/tools .venv/peers/ready
	PYTHONPATH=ops/bench $(BIN)/python -m speed $(ARGS)

mutation: .venv/tools
	$(INSTALL) -q mutmut
	$(BIN)/python tests/mutation.py $(ARGS)

constraints:
	uv pip compile -q --universal --python-version 3.11 --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tallygate needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	@$(PYTHON) -m venv .venv

.venv/product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Tallygate and its Python libraries (about 25 MB) into .venv"
	@$(INSTALL) -q -c constraints.txt -e .
	@touch $@

.venv/tools: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Tallygate and its test tools into .venv"
	@$(INSTALL) -q -c constraints.txt -e '.[test]'
	@touch $@ .venv/product

# The peers need other versions of Tallygate's libraries, so they get an environment of their own.
.venv/peers/ready: BIN := .venv/peers/bin
.venv/peers/ready: ops/bench/speed/peers/requirements.txt
	@echo "Installing FastStream, Quix Streams and DBOS into .venv/peers"
	@$(PYTHON) -m venv --clear .venv/peers
	@$(INSTALL) -q -r $<
	@touch $@
