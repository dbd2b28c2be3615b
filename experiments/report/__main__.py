"""Rewrite the tables of docs/results.md, and its figure. A few seconds."""

from experiments.report import PAGE, filled, placement

PAGE.write_text(filled(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
placement.light_figure()
