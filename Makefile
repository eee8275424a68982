PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# Installs leave bytecode to first use, so without it every process would compile every library.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

LATE := --label 'arr_delay > 15' --features carrier,origin,dest,distance,dep_delay,time_hour --model least-squares
PAYMENTS := --days 6 --rows-a-day 10000

demo: $(VENV)/.demo
	$(BIN)/python -m pipelines.flights demo/flights
	$(BIN)/python -m benchmarks.payments demo/payments $(PAYMENTS)
	$(BIN)/python -m benchmarks.first_job demo
	$(BIN)/streamclf fit demo/flights --where 'month <= 8' $(LATE) -o demo/late --overwrite
	$(BIN)/streamclf evaluate demo/late demo/flights --where 'month >= 9'
	$(BIN)/streamclf predict demo/late demo/flights --where 'month == 12' --keep carrier,flight,time_hour --scores -o demo/predictions --overwrite

test: $(VENV)/.test
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile

lint: $(VENV)/.lint $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra. Skipping the bytecode halves the time to install.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[$*]'
	@touch $@
