PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
PEERS := .cache/peers

.PHONY: lab demo test notebooks models html benchmark

lab: $(READY)  ## open the course in JupyterLab
	$(BIN)/jupyter lab notebooks/00-tour.ipynb --notebook-dir=. $(LAB_FLAGS)

demo: $(READY)  ## mark a text, then look for the mark with the right key and a wrong one
	@set -e; marked=$$(echo "The city council voted late on Tuesday to" | $(BIN)/wmlib generate --key demo --new-tokens 128 --seed 0); \
	printf 'Marked text:\n%s\n\nWith the right key:\n' "$$marked"; \
	printf '%s\n' "$$marked" | $(BIN)/wmlib detect --key demo; \
	printf '\nWith a wrong key:\n'; \
	printf '%s\n' "$$marked" | $(BIN)/wmlib detect --key wrong

test: $(READY)  ## lint, check types, and run the tests and every cell of every lesson
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal
	$(BIN)/pytest -q --nbval-lax --nbval-current-env --nbval-cell-timeout 600 notebooks

notebooks: $(READY)  ## run the lessons and store their outputs; LESSONS="03 07" picks some
	$(BIN)/python -m experiments.run_lessons $(LESSONS)

models: $(READY)  ## download every model that the lessons use
	$(BIN)/python -m experiments.download

html: $(READY)  ## render the course as static pages, in build/html
	$(BIN)/python -m experiments.pages

benchmark: $(PEERS)/.ready  ## time wmlib beside other watermarking libraries
	$(PEERS)/bin/python -m experiments.benchmark.peers

# MarkLLM pins old packages, and its alignment comes compiled for Python 3.9 alone.
$(PEERS)/.ready: pyproject.toml constraints.txt experiments/benchmark/requirements.txt
	$(PYTHON) -m venv $(PEERS)
	$(PEERS)/bin/python -m pip install --quiet --constraint constraints.txt --editable . --requirement experiments/benchmark/requirements.txt
	CFLAGS=$$($(PEERS)/bin/numpy-config --cflags) $(PEERS)/bin/cythonize -qi $(PEERS)/lib/*/site-packages/markllm/watermark/exp_edit/cython_files/levenshtein.pyx
	touch $@

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
