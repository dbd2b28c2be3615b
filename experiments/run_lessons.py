"""Run lessons in fresh kernels, and store their outputs clean, with the time that each took.

python -m experiments.run_lessons            every lesson
python -m experiments.run_lessons 03 07      some of them
python -m experiments.run_lessons --seed 1   check that their claims hold for another seed; store nothing
"""

import argparse
import re
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"
PEAK = (
    "import resource, sys; resource.getrusage(0).ru_maxrss / (2**30 if sys.platform == 'darwin' else 2**20)"
)
# nbval moves no sliders, so each function handed to `interact` is also called at the ends of its controls.
EXTREMES = """
for drawing in [f for f in globals().values() if type(getattr(f, "widget", None)).__name__ == "interactive"]:
    for control in drawing.widget.kwargs_widgets:
        ends = getattr(control, "options", None) or [control.min, control.max]
        for end in (ends[0], ends[-1]):
            value = control.base**end if hasattr(control, "base") else end
            drawing(**drawing.widget.kwargs | {control.description: value})
"""
WIDGET = "application/vnd.jupyter.widget-view+json"


def clean(notebook: nbformat.NotebookNode) -> None:
    """Keep what a reader without a kernel can use. A widget becomes a line that says so."""
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook.metadata = {"kernelspec": kernel, "language_info": {"name": "python"}}
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        if warned := [output.text for output in cell.outputs if output.get("name") == "stderr"]:
            raise SystemExit(f"a lesson must not warn, and this cell did:\n{cell.source}\n\n{warned[0]}")
        cell.outputs = [
            o for o in cell.outputs if WIDGET not in o.get("data", {}) or "%|" not in o.data["text/plain"]
        ]
        for output in cell.outputs:
            if WIDGET in output.get("data", {}):
                output.data = {"text/plain": "(Run the notebook to use this widget.)"}


def run(path: Path, seed: int | None) -> None:
    notebook = nbformat.read(path, as_version=4)
    if seed is not None:
        (setup,) = (cell for cell in notebook.cells if re.search(r"^SEED = \d+", cell.source, re.M))
        setup.source = re.sub(r"^SEED = \d+", f"SEED = {seed}", setup.source, flags=re.M)
    notebook.cells.append(nbformat.v4.new_code_cell(EXTREMES + PEAK))
    start, resources = time.monotonic(), {"metadata": {"path": path.parent}}
    NotebookClient(
        notebook, timeout=600, record_timing=False, coalesce_streams=True, resources=resources
    ).execute()
    peak = float(notebook.cells.pop().outputs[-1].data["text/plain"])
    cost = f"runs in {time.monotonic() - start:.0f} s and {peak:.1f} GB"
    print(f"{path.name} {cost}", flush=True)
    clean(notebook)
    if seed is None:
        notebook.cells[0].source = re.sub(r"runs in \d+ s and [\d.]+ GB", cost, notebook.cells[0].source)
        nbformat.write(notebook, path)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("lessons", nargs="*", default=[""], help="their numbers")
    parser.add_argument("--seed", type=int)
    args = parser.parse_args()
    for lesson in args.lessons:
        if not (paths := sorted(NOTEBOOKS.glob(f"{lesson}*.ipynb"))):
            parser.error(f"there is no lesson {lesson}")
        for path in paths:
            run(path, args.seed)
