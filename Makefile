PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint docs weights

demo: .venv/.installed
	$(BIN)/memroute demo

test: .venv/.installed-dev
	$(BIN)/pytest -q -n 2 -r fEs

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
