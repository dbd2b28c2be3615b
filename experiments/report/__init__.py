"""The tables of docs/results.md, made from the rows stored in data/."""

from experiments.report import attacks, messages, placement
from experiments.store import ROOT

PAGE = ROOT / "docs" / "results.md"
SECTIONS = [placement.light, placement.robust, placement.false_positives, placement.paper]
SECTIONS += [attacks.targets, attacks.schemes, attacks.other_attacks, attacks.spans, attacks.peer]
SECTIONS += [messages.trellis, messages.slides, messages.attack_chart, messages.trust, messages.balance]
SECTIONS += [placement.training, placement.speed]


def filled(page: str) -> str:
    """The page, with each section's current text between its two markers."""
    for section in SECTIONS:
        before, rest = page.split(opening := f"<!-- {section.__name__} -->\n")
        page = f"{before}{opening}{section()}\n{rest[rest.index('<!-- end -->') :]}"
    return page
