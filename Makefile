PYTHON ?= python3
# `make paper` takes days. `make paper SIZE=small` takes minutes, offline.
SIZE ?= full

BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
PEERS := .venv-peers/installed
TORCH := $(shell grep '^torch==' constraints.txt)
PAPER = RETINA='"$(BIN)/retina"' SIZE=$(SIZE)

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.PHONY: install demo test lint bench paper paper-encoders paper-cells

install: $(INSTALLED)

# On Linux the usual torch brings gigabytes of CUDA. Without a GPU, take a CPU build first:
# from pip's own sources if they have one, or else from PyTorch's, which uv knows.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		.venv/bin/pip install -q -c constraints.txt $(TORCH)+cpu 2>/dev/null \
		|| { .venv/bin/pip install -q uv && .venv/bin/uv pip install -p .venv --torch-backend cpu $(TORCH); } \
		|| echo "No CPU build of torch is within reach, so the usual one follows."; \
	fi
	.venv/bin/pip install -q -c constraints.txt -e '.[dev]'
	touch $@

demo: $(INSTALLED)
	.venv/bin/retina gen-pairs
	.venv/bin/retina train --model cinn
	.venv/bin/retina eval --table

test: $(INSTALLED)
	.venv/bin/pytest -q -n auto --maxprocesses 4 --dist loadfile

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

# Peers that the product does not depend on. They are kept apart, and run with the product's Python.
$(PEERS): $(INSTALLED)
	.venv/bin/pip install -q --upgrade --target $(@D) -c constraints.txt pynapple==0.11.4
	touch $@

bench: $(INSTALLED) $(PEERS)
	for part in prosthesis ganglion commands; do \
		.venv/bin/python benchmarks/$$part.py | .venv/bin/retina table || exit; \
	done
	PYTHONPATH=$(dir $(PEERS)) .venv/bin/python benchmarks/importing.py | .venv/bin/retina table

paper: paper-encoders paper-cells

paper-encoders: $(INSTALLED)
	@mkdir -p results/$(SIZE)/encoders
	@$(MAKE) -C results/$(SIZE)/encoders -f ../../../examples/table2/Makefile $(PAPER)

paper-cells: $(INSTALLED)
	@mkdir -p results/$(SIZE)/cells
	@$(MAKE) -C results/$(SIZE)/cells -f ../../../examples/ganglion/Makefile $(PAPER)
