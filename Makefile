# Each target sets up .venv by itself. It needs the Python of .python-version and, to build CLASS, C and C++ compilers.

VERSION := $(shell cat .python-version)
IS_SUPPORTED := -c 'import sys; sys.exit("%d.%d" % sys.version_info[:2] != "$(VERSION)")'
PYTHON ?= $(shell for python in python$(VERSION) python3 "$$(uv python find --system $(VERSION) 2>/dev/null)"; do \
	"$$python" $(IS_SUPPORTED) 2>/dev/null && echo "$$python" && break; done)
BIN := .venv/bin
CREATED := .venv/.python-$(VERSION)
READY := .venv/.installed
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadscope
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: demo test test-full test-container lint lock

demo: $(READY)
	$(BIN)/knotsky demo

test: $(READY)
	$(PYTEST)

# Needs the real data under KNOTSKY_DATA, and the programs that .ci/run installs.
test-full: $(READY)
	$(BIN)/pytest -m full

# Too slow for CI. Needs root, apptainer, debootstrap and the programs that .ci/run installs.
test-container: $(READY)
	containers/build-without-registry build/knotsky.sif
	KNOTSKY_IMAGE=build/knotsky.sif $(BIN)/pytest -m container

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins the latest release of every dependency in pyproject.toml.
lock: $(READY)
	$(BIN)/uv pip compile pyproject.toml --extra mpich --extra multinest --extra dev --upgrade --universal \
		--python-version $(VERSION) --system-certs --no-annotate --quiet --custom-compile-command "make lock" \
		--output-file requirements.lock

# An environment of another Python version is replaced.
$(CREATED):
	@"$(PYTHON)" $(IS_SUPPORTED) 2>/dev/null || { \
		echo "Knotsky needs Python $(VERSION), the latest that h5py has a build for. Install it with one of:"; \
		echo "    uv python install $(VERSION)"; \
		echo "    micromamba create --prefix DIR --channel conda-forge python=$(VERSION)"; \
		echo "Then run make again. If it is not on PATH, name it: make PYTHON=DIR/bin/python$(VERSION)"; \
		exit 1; } >&2
	"$(PYTHON)" -m venv --clear .venv
	touch $@

$(READY): requirements.lock pyproject.toml $(CREATED)
	@echo "Installing into .venv. The first time, CLASS takes a few minutes to compile."
	$(BIN)/python -m pip install --quiet --requirement requirements.lock
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@
