"""Whole watermarking schemes. Each marks with `generate` or `rewrite`, and tests with `detect`."""

lazy from wmlib.schemes import catalogue, multibit, rewriting
lazy from wmlib.schemes.base import NoMarkWarning, quietly
lazy from wmlib.schemes.expectation import Expectation
lazy from wmlib.schemes.kth import KTH
lazy from wmlib.schemes.search import Span
lazy from wmlib.schemes.zero_bit import Detector, Evidence, Scored

__all__ = [
    "KTH",
    "Detector",
    "Evidence",
    "Expectation",
    "NoMarkWarning",
    "Scored",
    "Span",
    "catalogue",
    "multibit",
    "quietly",
    "rewriting",
]
