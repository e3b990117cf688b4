PYTHON ?= python$(shell cat .python-version)
# `make paper` takes days. `make paper SIZE=small` takes minutes, offline.
SIZE ?= full
# The stores on which `make bench` races the cell models. With none, it makes a synthetic one.
RECORDINGS ?=

BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed
PEERS := .venv-peers/installed
CELL_PEERS := .venv-cell-peers/installed
TORCH := $(shell grep '^torch==' constraints.txt)
PAPER = RETINA='"$(BIN)/retina"' SIZE=$(SIZE)

SHELL := bash
.SHELLFLAGS := -o pipefail -c
.PHONY: install demo test lint reference bench paper paper-encoders paper-cells

install: $(INSTALLED)

# Makes the target's folder an environment. On Linux the usual torch brings gigabytes of CUDA. Without
# a GPU, take a CPU build first: from pip's own sources if they have one, or else from PyTorch's,
# which uv knows.
define new_environment
	$(PYTHON) -m venv $(@D)
	if [ "$$(uname)" = Linux ] && ! nvidia-smi >/dev/null 2>&1; then \
		$(@D)/bin/pip install -q -c constraints.txt $(TORCH)+cpu 2>/dev/null \
		|| { $(@D)/bin/pip install -q uv && $(@D)/bin/uv pip install -p $(@D) --torch-backend cpu $(TORCH); } \
		|| echo "No CPU build of torch is within reach, so the usual one follows."; \
	fi
endef

$(INSTALLED): pyproject.toml constraints.txt
	$(new_environment)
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

reference: $(INSTALLED)
	.venv/bin/python docs/reference.py

# Peers that the product does not depend on. They are kept apart, and run with the product's Python.
$(PEERS): $(INSTALLED)
	.venv/bin/pip install -q --upgrade --target $(@D) -c constraints.txt pynapple==0.11.4
	touch $@

# open-retina's layers need none of the loggers, notebooks and video tools that it asks for.
$(CELL_PEERS): benchmarks/peers/requirements.txt constraints.txt
	$(new_environment)
	$(@D)/bin/pip install -q -c constraints.txt -r $<
	$(@D)/bin/pip install -q --no-deps openretina==1.1.1
	touch $@

bench: $(INSTALLED) $(PEERS) $(CELL_PEERS)
	for part in prosthesis biphasic scoreboard solver ganglion commands busy; do \
		.venv/bin/python benchmarks/$$part.py | .venv/bin/retina table || exit; \
	done
	PYTHONPATH=$(dir $(PEERS)) .venv/bin/python benchmarks/importing.py | .venv/bin/retina table
	.venv/bin/python benchmarks/drawings.py 0 0 peer | .venv/bin/retina table
	PYTHONPATH=tests .venv/bin/python benchmarks/known_fields.py | .venv/bin/retina table
	.venv/bin/python benchmarks/cells.py $(RECORDINGS) | .venv/bin/retina table

paper: paper-encoders paper-cells

paper-encoders: $(INSTALLED)
	@mkdir -p results/$(SIZE)/encoders
	@$(MAKE) -C results/$(SIZE)/encoders -f ../../../examples/table2/Makefile $(PAPER)

paper-cells: $(INSTALLED)
	@mkdir -p results/$(SIZE)/cells
	@$(MAKE) -C results/$(SIZE)/cells -f ../../../examples/ganglion/Makefile $(PAPER)
