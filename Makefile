VENV := .venv
BIN := $(VENV)/bin
# The distribution's, which the account of a scratch server can read, unlike one in root's home.
PYTHON ?= $(firstword $(wildcard /usr/bin/python3) python3)
APT_GET = $(if $(filter 0,$(shell id -u)),,sudo) env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get -qq
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test lint pytest matrix sanitize fuzz mutations scenario scenarios versions bench

$(VENV)/requirements.done $(VENV)/requirements-dev.done: $(VENV)/%.done: %.txt requirements.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --requirement $<
	@touch $@

# Debian and Ubuntu ship Python without the part that puts pip into an environment.
$(BIN)/pip:
	@$(PYTHON) -c 'import ensurepip' 2>/dev/null || { echo 'Installing python3-venv' && \
		$(APT_GET) update && $(APT_GET) install --no-install-recommends python3-venv >/dev/null; }
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo 'Ansible needs Python 3.11 or later. Name one: make PYTHON=python3.11 $(MAKECMDGOALS)'; exit 1; }
	$(PYTHON) -m venv $(VENV)

demo: $(VENV)/requirements.done
	@$(BIN)/python -m devtools.demo

# VM=1 boots virtual machines instead of containers.
scenario scenarios: $(VENV)/requirements-dev.done
	$(BIN)/python -m devtools.scenarios $(if $(filter scenario,$@),$(or $(NAME),default)) $(if $(filter 1,$(VM)),--vm)

fuzz: $(VENV)/requirements-dev.done
	$(BIN)/python -m devtools.fuzz $(OPTIONS)

mutations: $(VENV)/requirements-dev.done
	$(BIN)/python -m devtools.mutations

lint: $(VENV)/requirements-dev.done
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror extension/src/*.[ch] extension/test/fuzz/*.c
	$(BIN)/ansible-lint --offline

# The oldest and the newest PostgreSQL come from conda-forge. CI must not go without them.
test: lint pytest
ifneq ($(CI)$(shell command -v micromamba),)
	$(MAKE) matrix MAJORS='14 18'
else
	@echo 'Skipping PostgreSQL 14 and 18: they need micromamba.'
endif
	$(MAKE) scenarios

pytest: $(VENV)/requirements-dev.done
	$(call run_pytest,system,tests)

MAJORS = 14 15 16 17 18
matrix: $(addprefix extension-on-,$(MAJORS))
sanitize: extension-on-checked

extension-on-%: $(VENV)/requirements-dev.done
	$(call run_pytest,$*,tests/extension)

# The server is fetched first, so that pytest's workers do not race for it. Tests often wait for a server,
# so there is one worker more than processors.
define run_pytest
$(BIN)/python -c 'from devtools import postgres; postgres.find("$1")'
$(BIN)/pytest --quiet --numprocesses=$(shell expr $$(nproc) + 1) --dist=worksteal --postgres=$1 $2
endef

# ansible-core, the controller's Python and the host's, as in docs/own-playbooks.md. `make test` runs the first.
VERSIONS = 2.14,,3.9 2.16,,3.9 2.19,,3.11 2.22,3.15,3.15
versions: $(VENV)/requirements-dev.done
	for each in $(VERSIONS); do echo $$each | { IFS=, read core controller host; \
		$(BIN)/pytest --quiet tests/packaging -k every_module \
			--ansible-core=$$core --controller-python=$$controller --host-python=$$host; } || exit; done

bench: $(VENV)/requirements-dev.done
	$(BIN)/python -m benchmarks $(OPTIONS)
ifndef OPTIONS
	$(BIN)/python -m benchmarks.lifecycle
	$(BIN)/python -m benchmarks.patroni
endif
