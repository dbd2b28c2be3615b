"""Human evaluation: design a blind study, collect its ratings, and analyse them."""

lazy from wmlib.evaluation.study import design
lazy from wmlib.evaluation.study.analysis import agreement, analyse, differences, holm, preference
lazy from wmlib.evaluation.study.clustering import crossed_mean
lazy from wmlib.evaluation.study.collection import Answers, collect
lazy from wmlib.evaluation.study.correlation import correlations
lazy from wmlib.evaluation.study.planning import Spread, power, raters_needed, simulate, spread_of

__all__ = [
    "Answers",
    "Spread",
    "agreement",
    "analyse",
    "collect",
    "correlations",
    "crossed_mean",
    "design",
    "differences",
    "holm",
    "power",
    "preference",
    "raters_needed",
    "simulate",
    "spread_of",
]
