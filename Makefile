PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
MMCV := $(shell sed -n 's/^onedl-mmcv==//p' constraints.txt)

LANES := lane-onedl lane-upstream lane-bare

.PHONY: install demo test lint bench $(LANES)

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

bench: install
	$(PIP) --no-deps dotadevkit
	$(BIN)/python -m scripts.bench $(if $(DATA),--data "$(DATA)")

$(LANES): lane-%: dist/.checked
	scripts/lane.sh $*

dist/.checked: .venv/.project $(shell find rs_plugins configs .mim -name '*.py' -o -name '*.yml')
	scripts/check_install.sh
	touch $@

.venv/.mmcv: constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch torchvision numpy setuptools wheel packaging ninja
	wheel=$$(scripts/build_mmcv.sh $(BIN)/python $(MMCV)) && $(PIP) --no-deps "$$wheel"
	touch $@

# The stack pulls in both builds of OpenCV. The headless one goes last: the other needs libGL.
.venv/.project: .venv/.mmcv pyproject.toml setup.py $(wildcard ops/*.h ops/*/*)
	$(PIP) --no-build-isolation --editable ".[stack,dev]"
	$(PIP) --force-reinstall --no-deps opencv-python-headless
	touch $@
