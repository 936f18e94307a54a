PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test test-loop test-stack install lint bench

demo: install
	@$(BIN)/adloom demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=2 --dist=loadfile --ignore=tests/loop

test-loop: install
	$(BIN)/pytest tests/loop

test-stack: install
	$(BIN)/pytest -p stack_servers tests/infra tests/stack

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,postgres]'
	@touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

bench: install .venv-peers/installed
	for name in training segments scale warm_start gpu serving deriving features waiting commands starts gate freshness scrambling history validation accuracy; do $(BIN)/python -m benchmarks.$$name || exit 1; done

.venv-peers/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	.venv-peers/bin/pip install --quiet --no-deps torchrec==1.8.0
	@touch $@

# The secrets of docker-compose.yml. Never rewritten, because the volumes hold the old ones.
.env:
	umask 077 && for name in POSTGRES_PASSWORD REDIS_PASSWORD S3_PASSWORD PREFECT_PASSWORD GRAFANA_PASSWORD \
		RAY_AUTH_TOKEN ADLOOM_API_KEY ADLOOM_ADMIN_KEY; \
		do echo "$$name=$$($(PYTHON) -c 'import secrets; print(secrets.token_hex(32))')"; done > $@
