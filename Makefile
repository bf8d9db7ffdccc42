PYTHON ?= python3
BIN := .venv/bin
# The folder that holds tpch/ and tpcds/ queries. Without it, what needs them is skipped.
QUERIES ?=
QUERIES_FLAG := $(if $(QUERIES),--queries="$(QUERIES)")
# Likewise a folder of public delta/ and iceberg/ test tables, and an ETL script to run beside DuckDB.
LAKE_TABLES ?=
ETL ?=
DATA_FLAGS := $(QUERIES_FLAG) $(if $(LAKE_TABLES),--lake-tables="$(LAKE_TABLES)") $(if $(ETL),--etl="$(ETL)")
PYTEST_FLAGS := --quiet -n 2 --dist loadfile --maxfail 10 --durations 15
PYTEST := $(BIN)/pytest $(PYTEST_FLAGS)
CLUSTER_TESTS := tests/faults tests/lake tests/scheduler/commit tests/test_docs.py tests/test_examples.py
# What test-dbt also runs, since its venv has the oldest dependencies.
FLOOR_TESTS := tests/values/test_data_frames.py tests/client/test_portability.py \
	tests/scheduler/frontends/web/test_port.py::test_metrics_follow_the_jobs \
	tests/common/storage/test_requests.py::test_what_may_pass_is_tried_again
STUBS := cutline_common/proto
protoc = $(BIN)/python -m grpc_tools.protoc -I$(STUBS)=proto --python_out=$(1) --grpc_python_out=$(1) \
	--plugin=$(BIN)/protoc-gen-mypy --mypy_out=quiet:$(1) proto/*.proto

.PHONY: bench demo test test-dbt test-deploy test-faults test-long lint settings stubs simulate up down logs

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@

demo: .venv/installed
	$(BIN)/cutline demo

test: .venv/installed
	$(PYTEST) $(addprefix --ignore=,tests/deploy $(CLUSTER_TESTS)) $(DATA_FLAGS)

# These start clusters of their own, and many kill their processes.
test-faults: .venv/installed
	$(PYTEST) $(CLUSTER_TESTS) $(DATA_FLAGS)

# These build a wheel and an image.
test-deploy: .venv/installed
	$(PYTEST) tests/deploy

# dbt cannot share a venv with mypy. Its own has the wheel, with each dependency at the lowest version allowed.
test-dbt: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv-dbt
	$(BIN)/uv pip install --quiet --python .venv-dbt --resolution lowest-direct --only-binary :all: \
		--requirements pyproject.toml --extra dbt --extra pandas --extra polars --group dbt-tests
	$(BIN)/uv pip install --quiet --python .venv-dbt --no-deps --refresh-package cutline .
	.venv-dbt/bin/pytest $(PYTEST_FLAGS) tests/dbt $(FLOOR_TESTS)

test-long: .venv/installed
	$(BIN)/pytest --quiet -n 2 --fuzz-cases $(or $(CASES),5000) -k generat

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@fresh=$$(mktemp -d) && $(call protoc,$$fresh) && diff -r -x __init__.py -x __pycache__ $$fresh/$(STUBS) common/$(STUBS); \
		status=$$?; rm -r $$fresh; [ $$status = 0 ] || { echo "The stubs are stale: run make stubs"; exit 1; }

settings: .venv/installed
	$(BIN)/python docs/make_settings.py > docs/settings.md

stubs: .venv/installed
	$(call protoc,common)

simulate: .venv/installed
	$(BIN)/python -m tests.scheduler.jobs.simulation 0 10000

bench: .venv/installed
	$(BIN)/python -m pip install --quiet --editable '.[bench]'
	$(BIN)/python -m benchmarks $(QUERIES_FLAG) $(SUITES)

# A cluster in containers: make up DATA=folder. docs/deployment.md lists the other variables.
up:
	@deploy/up.sh

down:
	@deploy/compose.sh down

logs:
	@deploy/compose.sh logs $(if $(FOLLOW),--follow)
