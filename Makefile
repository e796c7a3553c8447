VENV := .venv
BIN := $(VENV)/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: lint

$(VENV)/requirements.done $(VENV)/requirements-dev.done: $(VENV)/%.done: %.txt requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

$(BIN)/pip:
	python3 -m venv $(VENV)

lint: $(VENV)/requirements-dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
