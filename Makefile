# Every target does its own set-up, in .venv. Only Python 3.11 or later is needed.
PYTHON ?= python3
BIN := .venv/bin
# A corpus in LJ Speech's layout, from which the benchmarks make their clips.
SPEECH ?= src/voxmill/_cli/demo_corpus
# For the benchmark beside librosa 1.0, which needs Python 3.12 or later.
NEWER_PYTHON ?= python3.12
BENCHMARKS ?= limits features prepare filter_banks start_up loader scale updating audit \
	pipelines recognition front_ends lists
LOWEST_TESTS := tests/mxnet tests/store tests/text tests/loading/test_plan.py tests/test_cli.py \
	tests/corpus/test_lists.py tests/corpus/test_layouts.py tests/io/test_audio.py \
	tests/test_recipes.py tests/recipes/test_deepspeech.py tests/recipes/test_lm.py \
	tests/dsp/test_kernel_cache.py

.PHONY: demo test test-heavy test-lowest lint bench

demo: .venv/core
	$(BIN)/voxmill demo

test: lint
	$(BIN)/pytest -n 2 -m "not heavy and not mxnet"

test-heavy: .venv/heavy .venv/seaweedfs .venv/newest
	$(BIN)/pytest -m heavy

# MXNet's tests, and those of the rest that need no peer library, with the oldest dependencies.
test-lowest: .venv-lowest/lowest
	NUMBA_CACHE_DIR=.venv-lowest/kernels .venv-lowest/bin/pytest $(LOWEST_TESTS)

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Writes the tables and the chart of docs/performance.md.
bench: .venv/bench .venv/seaweedfs .venv-librosa/librosa
	$(BIN)/python benchmarks/kernels.py --publish --speech "$(SPEECH)" \
		--librosa_1 .venv-librosa/bin/python
	for name in $(BENCHMARKS); do \
		$(BIN)/python benchmarks/$$name.py --publish --speech "$(SPEECH)" || exit; \
	done

.venv/core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/test .venv/heavy .venv/bench: .venv/core
	$(BIN)/python -m pip install --quiet --group $(@F)
	touch $@

# The tests' S3 server and newest Python, unless they are on PATH. Without micromamba, those skip.
CONDA = ! command -v micromamba || micromamba create -y -q -c conda-forge -p "$(CURDIR)/$@"
.venv/seaweedfs: | .venv/core
	command -v weed || $(CONDA) seaweedfs

.venv/newest: | .venv/core
	command -v python3.14 || $(CONDA) python=3.14

.venv-lowest/lowest: pyproject.toml
	$(PYTHON) -m venv .venv-lowest
	.venv-lowest/bin/python -m pip install --quiet "pip>=25.1"
	.venv-lowest/bin/python -m pip install --quiet --group lowest --editable .
	touch $@

.venv-librosa/librosa:
	$(NEWER_PYTHON) -m venv .venv-librosa
	.venv-librosa/bin/python -m pip install --quiet "librosa==1.0.*"
	touch $@
