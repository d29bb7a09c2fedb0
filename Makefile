PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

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

$(INSTALLED): pyproject.toml constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -I -m venv $(VENV)
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dev]' --config-settings editable_mode=strict
	rm -f $(VENV)/installed-*
	touch $@
