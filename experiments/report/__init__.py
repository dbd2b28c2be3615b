"""The tables of the docs, made from the rows stored in data/."""

import re

from experiments.report import (
    api,
    attacks,
    aware,
    defaults,
    messages,
    placement,
    ratings,
    reproduction,
    rewriting,
    scorecard,
    speed,
)
from experiments.store import DATA, ROOT

PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / f"{name}.md" for name in ("results", "reproduction", "scorecard", "speed", "api")),
]
SCORECARD = DATA / "scorecard.csv"
MODULES = (
    api,
    attacks,
    aware,
    messages,
    placement,
    ratings,
    reproduction,
    rewriting,
    scorecard,
    speed,
    defaults,
)


def filled(page: str) -> str:
    """The page, with the current text of each section between <!-- its name --> and <!-- end -->."""

    def section(match: re.Match) -> str:
        (make,) = {vars(module)[match[1]] for module in MODULES if match[1] in vars(module)}
        return f"<!-- {match[1]} -->\n{make()}\n<!-- end -->"

    return re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", section, page, flags=re.S)
