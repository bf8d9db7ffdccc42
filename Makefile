PYTHON ?= python3
BIN := .venv/bin
# The folder that holds tpch/ and tpcds/ queries. Without it, what needs them is skipped.
QUERIES ?=
QUERIES_FLAG := $(if $(QUERIES),--queries "$(QUERIES)")

.PHONY: demo test lint

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: .venv/installed
	$(BIN)/cutline demo

test: .venv/installed
	$(BIN)/pytest --quiet -n 2 --dist loadfile --durations 15 $(QUERIES_FLAG)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
