PYTHON ?= $(shell for p in python3 python3.11 python3.12 python3.13 python3.14; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo unit test test-node score lint benchmarks

demo: .venv/.sandbox
	$(BIN)/gpuproof run --sandbox -n 3 $(ARGS)

unit: .venv/.dev
	$(BIN)/pytest -c selftests/pytest.ini -n 2 --dist worksteal selftests/unit selftests/payloads $(ARGS)

# On two cores, a fifth worker or the usual scheduling policy costs more in switching than it gains.
test: .venv/.dev
	chrt --batch 0 $(BIN)/pytest -c selftests/pytest.ini -n 4 --dist worksteal selftests $(ARGS)

test-node: .venv/.node
	$(BIN)/python -m selftests.node $(ARGS)

score: .venv/.dev
	$(BIN)/python -m selftests.score $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

benchmarks: .venv/.dev
	$(BIN)/python -m benchmarks $(ARGS)

# Debian ships Python without ensurepip; the system's pip can then supply one.
$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "gpuproof needs Python 3.11 or later; name one with PYTHON=..." >&2; exit 1; }
	@$(PYTHON) -m venv .venv >/dev/null 2>&1 \
		|| { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python $(BIN)/python install --quiet pip; } \
		|| { echo "$(PYTHON) cannot make a virtual environment; install python3-venv" >&2; exit 1; }

.venv/.sandbox: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[sandbox]'
	@touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[sandbox,dev]'
	@touch $@ .venv/.sandbox

.venv/.node: selftests/node/requirements.txt .venv/.dev
	$(BIN)/pip install --quiet --requirement $<
	@touch $@
