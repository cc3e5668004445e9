PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

# The benchmark's peer. The tests make do with Debian's, which is from 2022.
PEER_MODULE := github.com/VictoriaMetrics/VictoriaMetrics
PEER_VERSION := v1.151.0
PEER := .services/victoria-metrics/$(PEER_VERSION)

.PHONY: bench bench-quick install demo services test lint check-agent docs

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

bench: install $(PEER)
	$(BIN)/python -m benchmarks.throughput $(BENCH)

bench-quick: install $(PEER)
	$(BIN)/python -m benchmarks.throughput --quick $(BENCH)

# As its own releases are built: with cgo, for the C library of zstd.
$(PEER):
	@command -v go >/dev/null || { echo "The benchmark builds VictoriaMetrics, which needs Go 1.26.6 or later."; exit 1; }
	rm -rf $(@D)
	CGO_ENABLED=1 GOBIN="$(CURDIR)/$(@D)" go install -trimpath -tags 'netgo osusergo' \
		-ldflags '-X $(PEER_MODULE)/lib/buildinfo.Version=$(PEER_VERSION)' \
		$(PEER_MODULE)/app/victoria-metrics@$(PEER_VERSION)
	touch $@

check-agent: install
	deploy/agent/check

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
