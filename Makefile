PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo install test test-fresh test-oldest lint format bench detection screenshots snapshots

demo: .venv/installed
	$(BIN)/trainwatch-tui --demo

install: .venv/installed

test: .venv/installed-dev
	$(BIN)/pytest -q -n auto --maxprocesses 4

# As a user gets it: the newest dependencies, and nothing that only the test tools bring.
test-fresh:
	fresh=$$(mktemp -d) && trap 'rm -rf $$fresh' EXIT && $(PYTHON) -m venv $$fresh \
		&& $$fresh/bin/pip install -q . && $$fresh/bin/python -I tests/fresh_install.py

test-oldest: .oldest/installed
	.oldest/bin/pytest -q -n auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: .venv/installed-dev .peers/installed
	PYTHONPATH=tests $(BIN)/python benchmarks/run.py $(PARTS)

detection: .venv/installed-dev
	PYTHONPATH=tests $(BIN)/python benchmarks/detection.py $(PARTS)

screenshots: .venv/installed-dev
	$(BIN)/python screenshots/take.py $(PARTS)

snapshots: .venv/installed-dev
	$(BIN)/pytest -q -k snapshot --snapshot-update

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/pip
	@echo "Installing into .venv, once: about a minute and 500 MB, most of it polars and pyarrow. torch is not needed."
	$(BIN)/pip install -q -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing the test tools into .venv, once: a few minutes, as torch and the trackers are among them."
	$(BIN)/pip install -q -e '.[dev]'
	touch $@ .venv/installed

.oldest/installed: pyproject.toml
	$(PYTHON) -m venv .oldest
	$(PYTHON) tests/lower_bounds.py > .oldest/constraints.txt
	.oldest/bin/pip install -q -c .oldest/constraints.txt -e '.[dev]'
	touch $@

.peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install -q -r benchmarks/peers.txt
	touch $@
