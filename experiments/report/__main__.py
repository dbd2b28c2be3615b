"""Rewrite the tables and figures of the docs, and the scorecard. Under a minute."""

from experiments.report import PAGES, SCORECARD, aware, filled, placement, scorecard

for page in PAGES:
    page.write_text(filled(page.read_text()))
scorecard.lines().to_csv(SCORECARD, index=False)
placement.light_figure()
aware.paper_figure()
