PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint docs test-other-jax test-lowest

run: .venv/.installed
	$(BIN)/avgbound demo

test: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile -m "not slow"

test-slow: .venv/.dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile -m slow

docs: .venv/.dev
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-other-jax: .venv/.dev
	bash .ci/other-jax

test-lowest: .venv/.dev
	bash .ci/lowest

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[all]'
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
