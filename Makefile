PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
UV := $(BIN)/uv
COMPILED := .venv-compiled

LANES := lane-upstream lane-newest lane-light lane-consumers lane-compiled

.PHONY: install install-compiled clean demo test lint docs bench wheel constraints $(LANES)

install: .venv/.project

demo: install
	$(BIN)/rs-plugins demo

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/mkdocs build

bench: install-compiled
	$(COMPILED)/bin/python -m scripts.bench $(if $(DATA),--data "$(DATA)")

wheel: dist/.wheel

lane-upstream lane-newest lane-light lane-consumers: lane-%: dist/.wheel
	scripts/lane.sh $*

lane-compiled: install-compiled
	OMP_NUM_THREADS=1 $(COMPILED)/bin/python -m pytest tests/stand_in

install-compiled: $(COMPILED)/.project

clean:
	rm -rf .venv $(COMPILED) build dist rs_plugins/_kernels*

constraints: .venv/.uv
	$(UV) pip compile --quiet --universal --python-version 3.10 --no-annotate --all-extras \
	  --custom-compile-command "make constraints" pyproject.toml --output-file constraints.txt

KERNELS := pyproject.toml setup.py rs_plugins/import_hooks.py $(wildcard ops/*.h ops/*/*)

# Cleared, since an earlier install may hold other distributions of the same modules.
.venv/.uv:
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet uv
	touch $@

.venv/.project: .venv/.uv constraints.txt $(KERNELS)
	scripts/install.sh
	touch $@

$(COMPILED)/.project: .venv/.uv scripts/install_compiled.sh $(KERNELS)
	scripts/install_compiled.sh
	touch $@

dist/.wheel: .venv/.uv $(KERNELS) $(shell find rs_plugins configs .mim -name '*.py' -o -name '*.yml')
	scripts/build_wheel.sh
	touch $@
