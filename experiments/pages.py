"""Render the lessons, with their stored outputs, and the docs as static pages. They need no script or network."""

import os
import re
import shutil
from html import escape
from pathlib import Path

import nbformat
from latex2mathml.converter import convert
from nbconvert.filters.markdown_mistune import IPythonRenderer, MarkdownWithMath
from pygments.formatters import HtmlFormatter

from experiments.store import ROOT

LESSONS = sorted(ROOT.glob("notebooks/*.ipynb"))
SOURCES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "data" / "README.md", *LESSONS]
STYLE = Path(__file__).with_suffix(".css")
PAGE = """<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title><link rel="stylesheet" href="{style}"><nav>{links}</nav><main>{body}</main><nav>{links}</nav>
"""


def mathml(latex: str, display: str) -> str:
    """The converter leaves no space after a function's name, so that is added."""
    return convert(re.sub(r"\\(?:ln|exp|sin|cos) ", r"\g<0>\\,", latex), display=display)


class Renderer(IPythonRenderer):
    """Jupyter's Markdown, with formulas as MathML, GitHub's anchors, and links that lead to the rendered pages."""

    def inline_math(self, body: str) -> str:
        return mathml(body, "inline")

    def block_math(self, body: str) -> str:
        return mathml(body, "block")

    def heading(self, text: str, level: int, **_: object) -> str:
        anchor = re.sub(r"<.*?>|&\w+;|[^\w -]", "", text).lower().replace(" ", "-")
        return f'<h{level} id="{anchor}">{text}</h{level}>'

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return super().link(text, re.sub(r"^([^:]+)\.(?:ipynb|md)(?=#|$)", r"\1.html", url), title)


markdown = MarkdownWithMath(renderer=Renderer(escape=False)).render


def output_html(output: nbformat.NotebookNode) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    if "image/png" in data:
        return f'<img alt="The figure that this cell draws" src="data:image/png;base64,{data["image/png"]}">'
    shown = data.get("text/html") or f"<pre>{escape(data['text/plain'])}</pre>"
    return f'<div class="output">{shown}</div>'


def cell_html(cell: nbformat.NotebookNode) -> str:
    """The exercises' checks mean nothing without a kernel, and are left out."""
    if cell.cell_type == "markdown":
        return markdown(cell.source)
    if "@check(" in cell.source:
        return ""
    return markdown(f"````python\n{cell.source}\n````") + "".join(map(output_html, cell.outputs))


def page(source: Path) -> str:
    def href(target: Path) -> str:
        return Path(os.path.relpath(target, source.parent)).as_posix()

    neighbours = {"Contents": ROOT / "README.md"}
    if source in LESSONS:
        body, at = "".join(map(cell_html, nbformat.read(source, 4).cells)), LESSONS.index(source)
        around = {"Previous": at - 1, "Next": at + 1}
        neighbours |= {name: LESSONS[i] for name, i in around.items() if 0 <= i < len(LESSONS)}
    else:
        body = markdown(source.read_text())
    links = "".join(
        f'<a href="{href(to.with_suffix(".html"))}">{name}</a>' for name, to in neighbours.items()
    )
    title = re.sub("<.*?>", "", re.findall("<h1.*?</h1>", body)[0])
    return PAGE.format(title=title, style=href(ROOT / STYLE.name), links=links, body=body)


def render(folder: Path) -> None:
    for source in SOURCES:
        target = (folder / source.relative_to(ROOT)).with_suffix(".html")
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(page(source))
    (folder / STYLE.name).write_text(STYLE.read_text() + HtmlFormatter().get_style_defs(".highlight"))
    for picture in ROOT.glob("docs/*.png"):
        shutil.copy(picture, folder / "docs")


if __name__ == "__main__":
    render(ROOT / "build" / "html")
    print("Open build/html/README.html")
