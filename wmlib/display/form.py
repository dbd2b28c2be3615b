"""A rating form for a notebook. An answer shows as chosen only once it is on disk."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from pathlib import Path
from typing import Any

import ipywidgets as widgets
import traitlets

from wmlib._plumbing.storage import write_whole
from wmlib.evaluation.study import sheets

_TEXT = '<b>{}</b><div class="tex2jax_ignore mathjax_ignore" style="white-space:pre-wrap;line-height:1.5">{}</div>'
_HINT = "An answer turns green once it is saved. If it does not, run this cell again: nothing green is lost."


class Choice(widgets.HBox):
    """A row of buttons, of which one is chosen.

    A toggle button would light up in the browser, even with no kernel to save it, and a second click would clear
    it. These change colour only when the kernel says so, after `save`.
    """

    value = traitlets.Unicode(None, allow_none=True)

    def __init__(self, options: Sequence[str], save: Callable[[str], None]) -> None:
        width = f"{28 + 8 * max(map(len, options))}px"
        super().__init__([widgets.Button(description=option, layout={"width": width}) for option in options])
        self.save = save
        for button in self.children:
            button.on_click(lambda clicked: self.set_trait("value", clicked.description))

    @traitlets.validate("value")
    def _saved(self, proposal: Any) -> str | None:
        if proposal.value is not None:
            self.save(proposal.value)
        return proposal.value

    @traitlets.observe("value")
    def _colour(self, _: Any) -> None:
        for button in self.children:
            button.button_style = "success" if button.description == self.value else ""


class RatingForm(widgets.VBox):
    """Shows the pairs of one rater's sheet, and keeps the answers beside it, in a CSV file of the same name.

    It opens at the first pair that is not finished.
    """

    def __init__(self, sheet: str | Path) -> None:
        rows, top = sheets.read_table(sheet)
        if (
            not top
            or rows[top][2:5] != list(sheets.TEXTS)
            or not (scale := re.search(r" to (\d+)", rows[0][0]))
        ):
            raise ValueError(f"{sheet} is not a sheet as it was handed out: open your own .xlsx file")
        self.pairs = rows[top + 1 :]
        self.questions = rows[top][5:]
        self.path = Path(sheet).with_name(f"{Path(sheet).stem}-answers.csv")
        self.rater, self._filling = self.pairs[0][0], False
        scores = [str(n) for n in range(1, int(scale[1]) + 1)]
        self.buttons = {
            question: Choice(
                sheets.CHOICES if question == sheets.BETTER else scores, partial(self._save, question)
            )
            for question in self.questions
        }
        self.status, self.prompt, *self.texts = (widgets.HTML() for _ in range(4))
        self.back, self.next = widgets.Button(description="Back"), widgets.Button(description="Next")
        self.back.on_click(lambda _: self.show(max(self.at - 1, 0)))
        self.next.on_click(lambda _: self.show(min(self.at + 1, len(self.pairs) - 1)))
        sides = [
            widgets.VBox(
                [text, *(self._row(q, q[2:]) for q in self.questions if q[:2] == f"{side} ")],
                layout={"width": "48%"},
            )
            for side, text in zip("AB", self.texts)
        ]
        columns = widgets.HBox(sides, layout={"justify_content": "space-between"})
        footer = [
            self._row(sheets.BETTER, "Which is better?"),
            widgets.HBox([self.back, self.next, self.status]),
        ]
        super().__init__([widgets.HTML(f"{escape(rows[0][0])} {_HINT}"), self.prompt, columns, *footer])
        self.show(min({*range(len(self.pairs))} - self._finished(), default=len(self.pairs) - 1))

    def _row(self, question: str, label: str) -> Any:
        return widgets.HBox(
            [widgets.HTML(escape(label), layout={"min_width": "110px"}), self.buttons[question]]
        )

    def answers(self) -> dict[tuple[str, str], str]:
        """What is on disk, by pair and question. It is read afresh, for another tab may have added to it."""
        cells = sheets.read_cells(self.path, self.questions) if self.path.exists() else ()
        return {(cell.pair, cell.question): cell.value for cell in cells}

    def _finished(self) -> set[int]:
        saved = self.answers()
        return {
            i
            for i, row in enumerate(self.pairs)
            if all((row[1], sheets.plain(q)) in saved for q in self.questions)
        }

    def _save(self, question: str, value: str) -> None:
        if not self._filling:
            self.status.value = "<b>That answer was not saved.</b>"  # stays, if the disk refuses
            saved = self.answers() | {(self.pairs[self.at][1], sheets.plain(question)): value}
            rows = (
                [self.rater, row[1], *(saved.get((row[1], sheets.plain(q))) for q in self.questions)]
                for row in self.pairs
            )
            csv.writer(file := io.StringIO()).writerows([["rater", "pair", *self.questions], *rows])
            write_whole(self.path, file.getvalue().encode())
            self._report()

    def _report(self) -> None:
        done, total = len(self._finished()), len(self.pairs)
        closing = f" Thank you. Hand in <code>{escape(self.path.name)}</code>." * (done == total)
        if skipped := {*range(self.at)} - self._finished():  # a double click on Next passes over one
            closing = f" Pair {min(skipped) + 1} is not finished."
        self.status.value = f"Pair {self.at + 1} of {total}. {done} finished and saved.{closing}"

    def show(self, at: int) -> None:
        self.at, saved = at, self.answers()
        for box, name, text in zip(
            [self.prompt, *self.texts], ("Prompt", "Text A", "Text B"), self.pairs[at][2:5]
        ):
            box.value = _TEXT.format(name, escape(text)) if text else ""
        self._filling = True
        for question, buttons in self.buttons.items():
            buttons.value = saved.get((self.pairs[at][1], sheets.plain(question)))
        self._filling = False
        self.back.disabled, self.next.disabled = at == 0, at == len(self.pairs) - 1
        self._report()
