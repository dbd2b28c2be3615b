"""What nbval cannot see: the folded solutions, the stored outputs, and the edit box."""

import ast
import re
from pathlib import Path

import nbformat
import pytest

import wmlib
from wmlib.display import edit_box, show_tokens

LESSONS = {
    p.stem: nbformat.read(p, 4) for p in sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
}
EXERCISES = {
    f"{name} cell {i}": (lesson, *lesson.cells[i : i + 3])
    for name, lesson in LESSONS.items()
    for i, cell in enumerate(lesson.cells)
    if "exercise" in cell.metadata.get("tags", [])
}


def code_cells(lesson):
    return [cell for cell in lesson.cells if cell.cell_type == "code"]


@pytest.mark.parametrize("name", EXERCISES)
def test_a_check_passes_the_solution_fails_a_wrong_answer_and_waits_for_the_stub(name, capsys):
    lesson, stub, check, folded = EXERCISES[name]
    imports = [
        node for node in ast.parse(code_cells(lesson)[0].source).body if "Import" in type(node).__name__
    ]
    assert "<summary>Hint</summary>" in folded.source
    (solution,) = re.findall(r"<summary>Solution</summary>\s*```python\n(.*?)```", folded.source, re.S)
    answers = {"passed": solution, "failed": stub.metadata["wrong_answer"], "not attempted": stub.source}
    for expected, answer in answers.items():
        names = {}
        exec("\n".join([*map(ast.unparse, imports), answer, check.source]), names)
        assert names[ast.parse(check.source).body[0].name] == expected
    assert "✗ Not yet: " in capsys.readouterr().out  # the wrong answer met an explanation, not a crash


@pytest.mark.parametrize("name", LESSONS)
def test_a_lesson_is_stored_whole_and_clean(name):
    lesson, cells = LESSONS[name], code_cells(LESSONS[name])
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs) and "widgets" not in lesson.metadata
    assert re.search(r"runs in [1-9]\d* s and [\d.]+ GB on two CPU cores; downloads", lesson.cells[0].source)
    assert sum(exercise[0] is lesson for exercise in EXERCISES.values()) >= 3
    for link in re.findall(r"\]\((\d\d-[\w-]+)\.ipynb\)", "".join(cell.source for cell in lesson.cells)):
        assert link in LESSONS


def test_the_edit_box_follows_its_text_and_shows_markup_as_text():
    mark = wmlib.scheme("guided", "k")
    box, verdict = edit_box(mark, "A first text.").children
    box.value = "Now <script>alert(1)</script> costs $5 & more, 水印."
    assert verdict.value == show_tokens(mark, box.value).data
    assert f"p = {mark.detect(box.value)[0].p_value:.2g}" in verdict.value
    shown = re.sub(r"</?span[^>]*>", "", verdict.value)
    assert "Now &lt;script&gt;alert(1)&lt;/script&gt; costs $5 &amp; more, 水印." in shown
    box.value = ""
    assert "from 0 scored tokens" in verdict.value
