VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
VENV := .venv
BIN := $(VENV)/bin
PACKAGES := $(VENV)/lib/python$(VERSION)/site-packages
# DGL 2 does not import with current torch, and the last wheels of 1.1.3 are for Python 3.11.
# They run on later Pythons too, where they call their library through ctypes.
DGL := -c constraints.txt --no-deps --only-binary :all: --python-version 3.11 dgl

# The editable install is a tree of links, so it is made again when the list of files changes.
SOURCES := $(sort $(shell find envs models platform sweeps -name '*.py' -o -name '*.yaml' -o -name '*.html' -o -name '*.txt'))
INSTALLED := $(VENV)/installed-$(firstword $(shell echo $(SOURCES) | cksum))

.PHONY: run test test-quick lint install

run: install
	$(BIN)/python -m platform.sweep sweeps/ood.yaml

test: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

test-quick: install
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not slow"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(VENV) && bin/lint-imports ../pyproject.toml --no-cache
	cd $(VENV) && bin/mypy --config-file ../pyproject.toml -p shiftlab

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt .python-version
	test -x $(BIN)/python$(VERSION) || $(PYTHON) -I -m venv --clear $(VENV)
	$(BIN)/pip install --quiet $(PIP_OPTIONS) -c constraints.txt -e '.[dev]' --config-settings editable_mode=strict
	test -d $(PACKAGES)/dgl || $(BIN)/pip install --quiet $(DGL) --target $(PACKAGES) || echo "Going on without DGL"
	rm -f $(VENV)/installed-*
	touch $@
