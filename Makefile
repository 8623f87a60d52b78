PYTHON ?= python3
BIN = .venv/bin
HOSTS ?= .hosts
HOSTS_PYTHON ?= python3.12

.PHONY: demo test test-slow test-hosts lint docs weights

demo: .venv/.installed
	$(BIN)/memroute demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 -r fEs -m "not slow"

# The crash sweeps, and the core tests again on PostgreSQL and S3.
test-slow: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 -r fEs -m slow

# The TypeScript client, the agent examples and the AstrBot plugin. Needs Node 20 and Python 3.12.
test-hosts: .venv/.installed-dev $(HOSTS)/agents/.installed $(HOSTS)/astrbot/.installed
	cd clients/typescript && npm install --no-audit --no-fund
	HOSTS=$(HOSTS) $(BIN)/pytest -q -r fEs tests/hosts

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed
	$(BIN)/python docs/generate.py

weights: .venv/.installed-dev
	$(BIN)/pip install --quiet --constraint constraints.txt torch scikit-learn
	$(BIN)/python training/topics.py $(DATA)/irc
	$(BIN)/python training/router.py $(DATA)
	$(BIN)/python training/keypoints.py $(DATA)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed

$(HOSTS)/%/.installed: tests/hosts/%.txt
	test -d $(@D) || $(HOSTS_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
