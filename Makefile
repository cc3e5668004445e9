PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: bench install demo services test lint check-agent docs

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Rackwatch needs Python 3.11 or later: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@

demo: install
	$(BIN)/rackwatch demo

services:
	.ci/install-services

# The tests start hundreds of processes, and each would compile the package where Python may not cache.
# They also wait for those about half of the time, so two cores keep four workers going.
test: install
	$(BIN)/python -m compileall -q rackwatch
	$(BIN)/pytest -n 4 --dist loadfile --no-loadscope-reorder

docs: install
	$(BIN)/python docs/generate.py

bench: install
	$(BIN)/python -m benchmarks.throughput $(BENCH)

check-agent: install
	deploy/agent/check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
