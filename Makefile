PYTHON ?= python3
BIN := .venv/bin
FOLDERS := $(shell sed -n 's/^"habitus\.[a-z]*" = "\(.*\)"$$/\1/p' pyproject.toml)

.PHONY: install demo test lint constraints

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

# mypy and editors cannot follow the folder-to-package mapping, so they get it as links.
build/view: pyproject.toml
	mkdir -p $@/habitus
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder $@/habitus/$$folder; done
	touch $@

demo: install
	@$(BIN)/habitus demo

test: install
	$(BIN)/pytest

lint: install build/view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/view && ../../$(BIN)/mypy --config-file ../../pyproject.toml
	$(BIN)/lint-imports

constraints: install
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable > constraints.txt
