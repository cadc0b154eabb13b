PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
FOLDERS := ir runtime schedule te lower backends graph plan driver topi tune compat cli
LINKS := build/links
WITH_LINKS := PYTHONPATH="$(abspath $(LINKS))$${PYTHONPATH:+:$$PYTHONPATH}"

# Tests start many interpreters, each of which would otherwise compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-gpu links lint fuzz bench bench-networks bench-ops bench-gpu sweep conformance conformance-tf conformance-tosa docs clean

demo: $(VENV)/.installed
	@rm -f build/demo.jsonl
	$(BIN)/tilewright tune matmul 512 512 512 --seconds 5 --log build/demo.jsonl
	$(BIN)/tilewright bench matmul 512 512 512 --log build/demo.jsonl

test: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto

# For example: make fuzz FUZZ="--count 500 --seed 20000 --jobs 1"
fuzz: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python -m fuzz $(FUZZ)

# The operators over more dtypes and shapes than `make test` has time for.
sweep: $(VENV)/.installed-dev
	$(BIN)/pytest -q -n auto -m sweep

# The adapters against the real systems, each in an environment of its own.
# For example: make conformance-tf ONLY="reduction TopKV2"
conformance: conformance-tf conformance-tosa

conformance-tf: $(VENV)/.installed-dev build/tensorflow/.installed
	PYTHONPATH=tests $(BIN)/python -m conformance tf build/tensorflow/bin/python $(ONLY)

build/tensorflow/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "tensorflow-cpu>=2.20,<3"
	@touch $@

conformance-tosa: $(VENV)/.installed-dev build/tosa/.installed
	PYTHONPATH=tests $(BIN)/python -m conformance tosa build/tosa/bin/python $(ONLY)

build/tosa/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet "tosa-tools>=2026.11,<2027"
	@touch $@

# BENCH=--write puts the results in docs/performance.md.
bench: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.custom $(BENCH)
	$(BIN)/python -m benchmarks.custom --second $(BENCH)
	$(BIN)/python -m benchmarks.imaging $(BENCH)
	$(BIN)/python -m benchmarks.loops $(BENCH)
	$(BIN)/python -m benchmarks.spellings $(BENCH)
	$(BIN)/python -m benchmarks.regret $(BENCH)
	$(BIN)/python -m benchmarks.by_hand $(BENCH)
	$(BIN)/python -m benchmarks.overheads $(BENCH)
	$(BIN)/python -m benchmarks.workloads $(BENCH)
	$(BIN)/python -m benchmarks.strided $(BENCH)
	$(BIN)/python -m benchmarks.limits $(BENCH)
	$(BIN)/python -m benchmarks.adapters $(BENCH)

# It downloads two models from Hugging Face, 140 MB in all.
bench-networks: $(VENV)/.installed-bench
	$(BIN)/python -m benchmarks.networks $(BENCH)

# For example: make bench-ops OPS="--only sort --threads 2"
bench-ops: $(VENV)/.installed-bench
	$(BIN)/python -m pip install --quiet torch scipy
	$(BIN)/python -m benchmarks.operators $(OPS)

# These two install nothing. A GPU's machine is often offline, and has its own PyTorch.
# For example: make bench-gpu PYTHON=/opt/conda/bin/python GPU="--only matmul"
bench-gpu: links
	$(WITH_LINKS) $(PYTHON) -m benchmarks.gpu $(GPU)

test-gpu: links
	$(WITH_LINKS) $(PYTHON) -m pytest -q tests/gpu $(TESTS)

# The manual, as a site in build/site.
docs: $(VENV)/.installed-docs
	$(BIN)/python tools/operator_reference.py
	$(BIN)/python tools/tensorflow_coverage.py
	$(BIN)/python tools/tosa_coverage.py
	$(BIN)/mkdocs build

# The package laid out as installed, for mypy and for an interpreter that it is not installed in.
links:
	@rm -rf $(LINKS) && mkdir -p $(LINKS)/tilewright
	@ln -s $(addprefix ../../../,$(FOLDERS) $(wildcard api/*.py) api/py.typed) $(LINKS)/tilewright/

lint: $(VENV)/.installed-dev links
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(LINKS) && $(BIN)/mypy --config-file ../../pyproject.toml --strict -p tilewright

clean:
	rm -rf build $(VENV) *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ $(VENV)/.installed
