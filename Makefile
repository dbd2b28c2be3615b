PYTHON ?= python3
NEEDED := $(shell cat .python-version)
# Which Python this is: its version, and a digest of where it is installed. Empty if it is too old.
MAKER := $(shell $(PYTHON) -c 'import sys, zlib; \
	sys.version_info >= tuple(map(int, "$(NEEDED)".split("."))) and print("%d.%d-%08x" % (*sys.version_info[:2], zlib.crc32(sys.base_prefix.encode())))')
ifeq ($(MAKER),)
$(error wmlib needs Python $(NEEDED) or later, and $(PYTHON) is not that. Install it, or name it: make PYTHON=python$(NEEDED))
endif

BIN := .venv/bin
PEERS := .cache/peers
# An environment holds a file named after the Python that made it, so another Python makes it afresh.
MADE := .made-by-$(MAKER)
READY := .venv/.ready

.PHONY: lab demo test notebooks models html benchmark

lab: $(READY)  ## open the course in JupyterLab
	$(BIN)/jupyter lab notebooks/00-tour.ipynb --notebook-dir=. $(LAB_FLAGS)

demo: $(READY)  ## mark a text, then look for the mark with the right key and a wrong one
	@set -e; marked=$$(echo "The city council voted late on Tuesday to" | $(BIN)/wmlib generate --key demo --new-tokens 128 --seed 0); \
	printf 'Marked text:\n%s\n\nWith the right key:\n' "$$marked"; \
	printf '%s\n' "$$marked" | $(BIN)/wmlib detect --key demo; \
	printf '\nWith a wrong key:\n'; \
	printf '%s\n' "$$marked" | $(BIN)/wmlib detect --key wrong

# nbval reads a cell's messages only once it has ended, and a download's bar can send more than the queue holds.
test: $(READY)  ## lint, check types, and run the tests and every cell of every lesson
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal
	OMP_NUM_THREADS=1 HF_HUB_DISABLE_PROGRESS_BARS=1 $(BIN)/pytest -q --numprocesses 2 --dist loadfile --nbval-lax --nbval-current-env --nbval-cell-timeout 1200 notebooks

notebooks: $(READY)  ## run the lessons and store their outputs; LESSONS="03 07" picks some
	$(BIN)/python -m experiments.run_lessons $(LESSONS)

models: $(READY)  ## download every model that the lessons use
	$(BIN)/python -m experiments.download

html: $(READY)  ## render the course as static pages, in build/html
	$(BIN)/python -m experiments.pages

benchmark: $(PEERS)/.ready  ## time wmlib beside other watermarking libraries
	$(PEERS)/bin/python -m experiments.benchmark.peers

# MarkLLM pins a Pillow that Python 3.15 cannot build and that its schemes do not use, so it comes without its
# dependencies. Its alignment comes compiled for Python 3.9 alone.
$(PEERS)/.ready: $(PEERS)/$(MADE) pyproject.toml constraints.txt experiments/benchmark/requirements.txt
	$(PEERS)/bin/python -m pip install --quiet --constraint constraints.txt --editable . --requirement experiments/benchmark/requirements.txt
	$(PEERS)/bin/python -m pip install --quiet --no-deps markllm==0.1.5
	CFLAGS=$$($(PEERS)/bin/numpy-config --cflags) $(PEERS)/bin/cythonize -qi $(PEERS)/lib/*/site-packages/markllm/watermark/exp_edit/cython_files/levenshtein.pyx
	touch $@

$(READY): .venv/$(MADE) pyproject.toml constraints.txt
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

.venv/$(MADE) $(PEERS)/$(MADE):
	$(PYTHON) -m venv --clear $(@D)
	touch $@
