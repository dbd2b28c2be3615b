"""Render the lessons, with their stored outputs, and the docs as static pages in build/html."""

import re
import shutil

import nbformat
from nbconvert import HTMLExporter

from experiments.store import ROOT

OUT = ROOT / "build" / "html"

if __name__ == "__main__":
    exporter = HTMLExporter(exclude_input_prompt=True, exclude_output_prompt=True)
    for source in [*ROOT.glob("*.md"), *ROOT.glob("d*/*.md"), *ROOT.glob("notebooks/*.ipynb")]:
        if source.suffix == ".md":
            page = nbformat.v4.new_notebook(
                cells=[nbformat.v4.new_markdown_cell(source.read_text(encoding="utf-8"))]
            )
        else:
            page = nbformat.read(source, 4)
            page.cells = [cell for cell in page.cells if "google.colab" not in cell.source]
        html, _ = exporter.from_notebook_node(page, {"metadata": {"name": source.stem}})
        target = (OUT / source.relative_to(ROOT)).with_suffix(".html")
        target.parent.mkdir(parents=True, exist_ok=True)
        html = re.sub(r'(href="[^":]+)\.(?:ipynb|md)(?=["#])', r"\1.html", html)
        html = re.sub(
            r'(?<=<h\d id=")[^"]+|(?<=href="#)[^"]+', lambda anchor: anchor[0].lower(), html
        )  # as on GitHub
        target.write_text(html, encoding="utf-8")
    for picture in ROOT.glob("docs/*.png"):
        shutil.copy(picture, OUT / "docs")
    print("Open build/html/README.html")
