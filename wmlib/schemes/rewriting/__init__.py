"""Schemes that mark a text which already exists, by rewording it."""

lazy from wmlib.schemes.rewriting import borrowed, cotraining
lazy from wmlib.schemes.rewriting.base import Rewriter, RewritingScheme
lazy from wmlib.schemes.rewriting.edits import Edit, allowed, apply
lazy from wmlib.schemes.rewriting.faithful import fault
lazy from wmlib.schemes.rewriting.meaning import entailment, equivalence
lazy from wmlib.schemes.rewriting.paraphraser import LEAD_IN, OPENING, Paraphraser
lazy from wmlib.schemes.rewriting.paraphrasers import Styles
lazy from wmlib.schemes.rewriting.paraphrasing import Paraphrasing, Passage, contexts
lazy from wmlib.schemes.rewriting.remark import Remark
lazy from wmlib.schemes.rewriting.remark_blocks import blocks
lazy from wmlib.schemes.rewriting.rules import PROSE, Rules
lazy from wmlib.schemes.rewriting.steps import Document
lazy from wmlib.schemes.rewriting.tally import tally_tail
lazy from wmlib.schemes.rewriting.votes import Ballot, Voter, VoteScheme
lazy from wmlib.schemes.rewriting.waterfall import Waterfall, permute

__all__ = [
    "LEAD_IN",
    "OPENING",
    "PROSE",
    "Ballot",
    "Document",
    "Edit",
    "Paraphraser",
    "Paraphrasing",
    "Passage",
    "Remark",
    "Rewriter",
    "RewritingScheme",
    "Rules",
    "Styles",
    "VoteScheme",
    "Voter",
    "Waterfall",
    "allowed",
    "apply",
    "blocks",
    "borrowed",
    "contexts",
    "cotraining",
    "entailment",
    "equivalence",
    "fault",
    "permute",
    "tally_tail",
]
