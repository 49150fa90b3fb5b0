# Each target sets up its own environment under .venvs/, from requirements/<name>.txt.
PYTHON ?= python3
PYTHON_OLDEST ?= python3.10
# `make test PARALLEL=` runs the tests in one process.
PARALLEL ?= --numprocesses=auto --maxprocesses=8 --dist=worksteal

# Compiling every module anew for each command would slow the tests and falsify the import time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-extras test-tensorflow test-oldest test-oldest-extras test-windows \
	test-windows-files lint docs protos benchmark fuzz

demo: .venvs/test/ready
	.venvs/test/bin/python examples/demo.py demo-output

test: .venvs/test/ready
	.venvs/test/bin/pytest -q $(PARALLEL) -m "not extras and not tensorflow"

test-extras: .venvs/extras/ready .venvs/powershell/bin/pwsh
	PWSH=$(abspath .venvs/powershell/bin/pwsh) .venvs/extras/bin/pytest -q -m extras

test-tensorflow: .venvs/tensorflow/ready
	.venvs/tensorflow/bin/pytest -q -m tensorflow

test-oldest: .venvs/oldest/ready
	.venvs/oldest/bin/pytest -q $(PARALLEL) -m "not extras and not tensorflow"

test-oldest-extras: .venvs/oldest-extras/ready
	.venvs/oldest-extras/bin/pytest -q -m "extras and not newest"

# The tests that touch files, paths, processes and the console.
WINDOWS_FILE_TESTS = $(addprefix tests/,cli storage released test_docs.py detection/annotations \
	$(patsubst %,datasets/test_%.py,concurrency copying indexes mapping sources writer writer_faults) \
	$(patsubst %,detection/test_%.py,fix label_maps pipeline) \
	$(patsubst %,rules/test_%.py,finding_images folders label_map_outputs overwriting replacing \
		shell_quoting sources_and_outputs writing_splits) \
	viz/test_serve.py viz/test_view.py)
# Those whose `extras` tests need only what requirements/windows.txt has.
WINDOWS_EXTRAS_TESTS = $(addprefix tests/,cli storage/test_atomic.py detection/annotations \
	datasets/test_sources.py interop/test_parquet.py interop/test_table.py \
	$(patsubst %,rules/test_%.py,csv_rows folders overwriting replacing))
WINDOWS_PYTEST = tests/wine.sh python -m pytest -q --color=no

test-windows-files: .venvs/windows/ready
	$(WINDOWS_PYTEST) -m "not extras and not tensorflow" $(WINDOWS_FILE_TESTS)
	$(WINDOWS_PYTEST) -m extras $(WINDOWS_EXTRAS_TESTS)
	PYTHONPATH=.venvs/windows/numpy-1 $(WINDOWS_PYTEST) tests/rules/test_integer_width.py

test-windows: test-windows-files
	$(WINDOWS_PYTEST) -m "not extras and not tensorflow" $(addprefix --ignore=,$(WINDOWS_FILE_TESTS))

docs: .venvs/extras/ready
	.venvs/extras/bin/python docs/make_api.py

lint: .venvs/extras/ready
	.venvs/extras/bin/ruff check .
	.venvs/extras/bin/ruff format --check .
	.venvs/extras/bin/mypy
	.venvs/extras/bin/lint-imports

protos: .venvs/protoc/ready
	.venvs/protoc/bin/python -m grpc_tools.protoc --proto_path=tfrecord_lite/protos=protos \
		--python_out=. --pyi_out=. $(wildcard protos/*.proto)

benchmark: .venvs/benchmark/ready .venvs/tensorflow/ready .venvs/tfrecord/ready \
		.venvs/torchvision/ready .venvs/free-threaded/ready
	.venvs/benchmark/bin/python benchmarks/run.py $(ARGS)

MINUTES ?= 20
fuzz: .venvs/fuzz/ready
	.venvs/fuzz/bin/python tests/fuzz/run.py $(MINUTES)

.venvs/oldest/ready: PYTHON = $(PYTHON_OLDEST)
CREATE = $(PYTHON) -m venv $(@D)
CONDA = micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge pip
# PyPI has the oldest PyTorch only with several gigabytes of CUDA libraries.
.venvs/oldest-extras/ready: CREATE = $(CONDA) python=3.10 pytorch-cpu=2.1 'torchvision=0.16=cpu*' \
	numpy=1.26.0
.venvs/torchvision/ready: CREATE = $(CONDA) python=3.11 pytorch-cpu=2.13 'torchvision=0.28=cpu*'
.venvs/free-threaded/ready: CREATE = $(CONDA) python=3.14 python-freethreading
.venvs/%/ready: requirements/%.txt requirements/test.txt pyproject.toml
	$(CREATE)
	$(@D)/bin/pip install --quiet --requirement $< $(if $(filter protoc tfrecord torchvision,$*),,--editable .)
	touch $@

# The commands that we print are tried in PowerShell too.
.venvs/powershell/bin/pwsh:
	micromamba create --yes --quiet --prefix $(abspath .venvs/powershell) --channel conda-forge powershell

# Wine 8 lacks a function that Python 3.12 calls in `platform`.
WINDOWS_PYTHON_VERSION = 3.11
WINDOWS_PIP = $(PYTHON) -m pip install --quiet --platform win_amd64 --only-binary=:all: \
	--python-version $(WINDOWS_PYTHON_VERSION) --no-compile
# micromamba puts pure Python packages where Linux has them, and Wine would confuse lib with Lib.
.venvs/windows/ready: requirements/windows.txt requirements/test.txt pyproject.toml
	@command -v wine >/dev/null || { echo "Install Wine. On Debian: apt-get install wine wine64 wine64-preloader"; exit 1; }
	@command -v micromamba >/dev/null || { echo "Install micromamba, to fetch Python for Windows."; exit 1; }
	rm -rf $(@D)
	CONDA_OVERRIDE_WIN=10 micromamba create --yes --quiet --prefix $(abspath $(@D))/python \
		--platform win-64 --override-channels --channel conda-forge python=$(WINDOWS_PYTHON_VERSION)
	rm -rf $(@D)/python/lib
	$(WINDOWS_PIP) --target $(@D)/python/Lib/site-packages --requirement $<
	$(WINDOWS_PIP) --target $(@D)/numpy-1 "numpy<2"
	tests/wine.sh winecfg -v win10
	tests/wine.sh python -m pip --isolated install --quiet --no-index --no-deps --no-build-isolation \
		--no-warn-script-location --editable .
	touch $@
