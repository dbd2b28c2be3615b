PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: lab demo test notebooks models html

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
	$(BIN)/pytest -q
	$(BIN)/pytest -q --nbval-lax --nbval-current-env --nbval-cell-timeout 600 notebooks

notebooks: $(READY)  ## run the lessons and store their outputs; LESSONS="03 07" picks some
	$(BIN)/python -m experiments.run_lessons $(LESSONS)

models: $(READY)  ## download every model that the lessons use
	$(BIN)/python -m experiments.download

html: $(READY)  ## render the course as static pages, in build/html
	$(BIN)/python -m experiments.pages

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
