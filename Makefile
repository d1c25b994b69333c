PYTHON ?= python3
BIN := .venv/bin
FOLDERS := $(shell sed -n 's/^"habitus\.[a-z]*" = "\(.*\)"$$/\1/p' pyproject.toml)
PIP_INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt
PYTEST := $(BIN)/pytest -m 'not long' --durations 10
ON_TWO_CORES := --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Without cached bytecode, each process that a command or a test starts takes seconds longer.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-main test-production test-unit test-long test-runbook test-airflow test-airflow-parts lint lint-main lint-airflow bench constraints

install: .venv/.dev

.venv/.base: pyproject.toml constraints.txt
	@echo "Installing habitus into .venv" >&2
	@test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@test -x $(BIN)/uv || $(BIN)/pip install --quiet --constraint constraints.txt uv
	@$(PIP_INSTALL) --compile-bytecode --editable .
	@$(BIN)/python -m compileall -q $(FOLDERS)
	@touch $@

.venv/.dev: .venv/.base
	$(PIP_INSTALL) --editable '.[dev]'
	touch $@

# mypy and editors cannot follow the folder-to-package mapping, so they get it as links.
build/view: pyproject.toml
	rm -rf $@/habitus && mkdir -p $@/habitus
	for folder in $(FOLDERS); do ln -sfn ../../../$$folder $@/habitus/$${folder##*/}; done
	touch $@

demo: .venv/.base
	@$(BIN)/habitus demo

# Production's tests share one cluster and often wait for time-outs, so they run beside the others.
# The unit tests follow them, and take what the processors have to spare.
test: install
	$(MAKE) --jobs 2 --keep-going --output-sync --no-print-directory test-main test-production test-unit

test-main:
	$(PYTEST) --ignore tests/production --ignore tests/unit $(ON_TWO_CORES)

test-production:
	$(PYTEST) tests/production

test-unit:
	nice $(PYTEST) tests/unit $(ON_TWO_CORES)

test-long: install
	$(BIN)/pytest -m long

# By hand: it makes the troubles of docs/runbook.md, and runs the page's own commands.
test-runbook: install
	$(BIN)/pytest tests/runbook --durations 10

build/airflow/.ready: tests/airflow/requirements.txt | install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/airflow
	$(BIN)/uv pip install --quiet --python build/airflow/bin/python --requirement $<
	touch $@

test-airflow-parts: build/view build/airflow/.ready
	AIRFLOW_HOME=$(CURDIR)/build/airflow/home PYTHONPATH=build/view build/airflow/bin/pytest \
		--quiet --noconftest --config-file /dev/null --rootdir . tests/airflow/parts

# On a real Airflow, which has the client as its users install it.
test-airflow: test-airflow-parts
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/airflow/bin/python \
		--reinstall-package habitus-client './client[airflow]'
	$(BIN)/pytest tests/airflow --ignore tests/airflow/parts --numprocesses 2 --dist loadfile

lint: lint-main lint-airflow

lint-main: install build/view
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd build/view && ../../$(BIN)/mypy --config-file ../../pyproject.toml
	$(BIN)/lint-imports

lint-airflow: build/view build/airflow/.ready
	cd build/view && ../../$(BIN)/mypy --config-file ../../pyproject.toml habitus/client/airflow/*.py \
		--python-executable ../airflow/bin/python --explicit-package-bases \
		--follow-imports silent --cache-dir .mypy_cache/airflow

# Quix Streams pins older libraries than ours, so it gets an environment of its own.
build/quix/.ready: benchmarks/speed/peers/quix.txt | install
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/quix
	$(BIN)/uv pip install --quiet --compile-bytecode --python build/quix/bin/python --requirement $<
	touch $@

bench: install build/quix/.ready
	$(PIP_INSTALL) --editable '.[bench]'
	$(BIN)/python -m benchmarks.speed $(ARGS)

constraints: install
	$(BIN)/uv pip freeze --quiet --python $(BIN)/python --exclude-editable > constraints.txt
