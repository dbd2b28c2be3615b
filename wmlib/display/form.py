"""A rating form for a notebook. An answer shows as chosen only once it is on disk."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets
import traitlets

from wmlib._plumbing.storage import write_whole
from wmlib.display.text import NO_MATHS
from wmlib.evaluation.study.responses import read_cells, read_table
from wmlib.evaluation.study.sheets import BETTER, CHOICES, FIRST_QUESTION_COLUMN, PROMPT_COLUMN, TEXTS, plain

_HINT = "An answer turns green once it is saved. If it does not, run this cell again: nothing green is lost."
_BUTTON_PADDING = 28  # pixels
_LETTER_WIDTH = 8  # pixels


class _Pair(NamedTuple):
    """The part of a sheet's row that is filled in when it is handed out."""

    rater: str
    number: str
    prompt: str
    text_a: str
    text_b: str


class _Sheet(NamedTuple):
    """What a sheet asks of its rater."""

    instructions: str
    points: int
    questions: list[str]
    pairs: list[_Pair]


def _read_sheet(path: str | Path) -> _Sheet:
    """Read a sheet as it was handed out. Its instructions are all that tell how many points the scale has."""
    rows, heading_row = read_table(path)
    headings = rows[heading_row]
    instructions = rows[0][0] if heading_row > 0 and rows[0] else ""
    highest_score = re.search(r" to (\d+)", instructions)
    if not highest_score or headings[PROMPT_COLUMN:FIRST_QUESTION_COLUMN] != list(TEXTS):
        raise ValueError(f"{path} is not a sheet as it was handed out: open your own .xlsx file")
    pairs = [_Pair(*row[:FIRST_QUESTION_COLUMN]) for row in rows[heading_row + 1 :]]
    return _Sheet(instructions, int(highest_score[1]), headings[FIRST_QUESTION_COLUMN:], pairs)


def _titled(title: str, text: str) -> str:
    """HTML for a text under its title, or nothing if there is no text. Markup in the text is shown as text."""
    if not text:
        return ""
    style = "white-space:pre-wrap;line-height:1.5"
    return f'<b>{title}</b><div class="{NO_MATHS}" style="{style}">{escape(text)}</div>'


class Choice(widgets.HBox):
    """A row of buttons, of which one is chosen.

    A toggle button would light up in the browser, even with no kernel to save it, and a second click would clear
    it. These change colour only when the kernel says so, after `save`.

    Args:
        options: The label of each button.
        save: Called with an option before it becomes the `value`. If it raises, the value stays as it was.
    """

    value = traitlets.Unicode(None, allow_none=True)  # the chosen option, if any

    def __init__(self, options: Sequence[str], save: Callable[[str], None]) -> None:
        longest = max(len(option) for option in options)
        width = f"{_BUTTON_PADDING + _LETTER_WIDTH * longest}px"
        super().__init__([widgets.Button(description=option, layout={"width": width}) for option in options])
        self.save = save
        for button in self.children:
            button.on_click(self._choose)

    def _choose(self, button: Any) -> None:
        """Take a click."""
        self.value = button.description

    @traitlets.validate("value")
    def _save_first(self, proposal: Any) -> str | None:
        """Runs before the value changes."""
        if proposal.value is not None:
            self.save(proposal.value)
        return proposal.value

    @traitlets.observe("value")
    def _colour(self, _: Any) -> None:
        """Runs after the value has changed."""
        for button in self.children:
            button.button_style = "success" if button.description == self.value else ""


class RatingForm(widgets.VBox):
    """A form that shows one rater's pairs, one at a time, and saves each answer as it is given.

    It opens at the first pair that is not finished.

    Args:
        sheet: The rater's .xlsx file, which is only read. The answers go beside it: those for "R07-3f2a.xlsx" go
            in "R07-3f2a-answers.csv", which is the form's `path`.
    """

    def __init__(self, sheet: str | Path) -> None:
        instructions, points, self.questions, self.pairs = _read_sheet(sheet)
        self.path = Path(sheet).with_name(f"{Path(sheet).stem}-answers.csv")
        self._restoring = False  # True while the buttons are set from the disk, when there is nothing to save

        scores = [str(score) for score in range(1, points + 1)]
        self.buttons: dict[str, Choice] = {}
        for question in self.questions:
            options = CHOICES if question == BETTER else scores
            self.buttons[question] = Choice(options, save=partial(self._save, question))
        self.prompt = widgets.HTML()
        self.texts = [widgets.HTML(), widgets.HTML()]
        self.status = widgets.HTML()
        self.back = widgets.Button(description="Back")
        self.next = widgets.Button(description="Next")
        last = len(self.pairs) - 1
        self.back.on_click(lambda _: self.show(max(self.at - 1, 0)))
        self.next.on_click(lambda _: self.show(min(self.at + 1, last)))

        super().__init__(self._lay_out(instructions))
        self.show(min(self._unfinished(), default=last))

    def answers(self) -> dict[tuple[str, str], str]:
        """The answers on disk, by the pair's number and the question, as in `{("1", "a naturalness"): "6"}`.

        They are read afresh each time, for another tab may have added to them.
        """
        if not self.path.exists():
            return {}
        return {(cell.pair, cell.question): cell.value for cell in read_cells(self.path, self.questions)}

    def show(self, at: int) -> None:
        """Show one pair, with the answers that it already has.

        Args:
            at: The pair's index, from 0.
        """
        self.at = at
        saved = self.answers()
        pair = self.pairs[at]
        self.prompt.value = _titled("Prompt", pair.prompt)
        self.texts[0].value = _titled("Text A", pair.text_a)
        self.texts[1].value = _titled("Text B", pair.text_b)
        self._restoring = True
        for question, buttons in self.buttons.items():
            buttons.value = saved.get((pair.number, plain(question)))
        self._restoring = False
        self.back.disabled = at == 0
        self.next.disabled = at == len(self.pairs) - 1
        self._report()

    def _lay_out(self, instructions: str) -> list[Any]:
        """The form's parts, from top to bottom."""
        sides = [self._side("A", self.texts[0]), self._side("B", self.texts[1])]
        return [
            widgets.HTML(f"{escape(instructions)} {_HINT}"),
            self.prompt,
            widgets.HBox(sides, layout={"justify_content": "space-between"}),
            self._row(BETTER, "Which is better?"),
            widgets.HBox([self.back, self.next, self.status]),
        ]

    def _side(self, side: str, text: Any) -> Any:
        """One text, above a row of buttons for each scale."""
        rows = []
        for question in self.questions:
            asked_of, _, scale = question.partition(" ")
            if asked_of == side:
                rows.append(self._row(question, scale))
        return widgets.VBox([text, *rows], layout={"width": "48%"})

    def _row(self, question: str, label: str) -> Any:
        """One question's buttons, after their label."""
        caption = widgets.HTML(escape(label), layout={"min_width": "110px"})
        return widgets.HBox([caption, self.buttons[question]])

    def _answers_to(self, pair: _Pair, saved: dict[tuple[str, str], str]) -> list[str | None]:
        """A pair's answer to each question, or None where it has none."""
        return [saved.get((pair.number, plain(question))) for question in self.questions]

    def _unfinished(self) -> list[int]:
        """The indices of the pairs that still lack an answer on disk."""
        saved = self.answers()
        return [index for index, pair in enumerate(self.pairs) if None in self._answers_to(pair, saved)]

    def _save(self, question: str, value: str) -> None:
        """Write the file of answers again, with this one for the pair on show."""
        if self._restoring:
            return
        self.status.value = "<b>That answer was not saved.</b>"  # stays, if the disk refuses
        saved = self.answers()
        saved[self.pairs[self.at].number, plain(question)] = value

        file = io.StringIO()
        writer = csv.writer(file)
        writer.writerow(["rater", "pair", *self.questions])
        for pair in self.pairs:
            writer.writerow([pair.rater, pair.number, *self._answers_to(pair, saved)])
        write_whole(self.path, file.getvalue().encode())
        self._report()

    def _report(self) -> None:
        """Say how far the rater has come."""
        unfinished = self._unfinished()
        total = len(self.pairs)
        status = f"Pair {self.at + 1} of {total}. {total - len(unfinished)} finished and saved."
        if not unfinished:
            status += f" Thank you. Hand in <code>{escape(self.path.name)}</code>."
        elif unfinished[0] < self.at:  # a double click on Next passes over a pair
            status += f" Pair {unfinished[0] + 1} is not finished."
        self.status.value = status
