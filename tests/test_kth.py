from itertools import product

import numpy as np
import pytest
import torch
from scipy import integrate

import wmlib
from wmlib.corpora import python_docs
from wmlib.evaluation.attacks import copy_paste, delete_words, insert_words
from wmlib.schemes.kth import MOVES, align, likelihood_ratio


def test_the_likelihood_ratio_and_the_moves_are_normalised():
    assert integrate.quad(likelihood_ratio, 0, 1, points=[0.9, 0.99])[0] == pytest.approx(1)
    assert MOVES.sum() == pytest.approx(1)


def test_the_recursion_sums_every_alignment():
    ratios, total = np.random.default_rng(0).exponential(size=(3, 12)), 0
    for start, moves in product(range(12), product(range(5), repeat=3)):
        entries = (start + np.cumsum(moves)) % 12
        total += np.prod([MOVES[m] * (ratios[i, entries[i]] if m else 1) for i, m in enumerate(moves)]) / 12
    assert align(ratios) == pytest.approx(np.log(total))


def test_the_bound_holds_on_one_token_repeated_across_many_blocks():
    mark = wmlib.scheme("kth", "k", key_length=32)
    sums = [np.exp(mark.with_key(key).test(torch.zeros(40, dtype=torch.long))[2]) for key in range(500)]
    assert 0.5 < np.mean(sums) < 1.4


def test_it_survives_edits_that_shift_every_position(gpt2, prompts):
    mark = wmlib.scheme("kth", "k")
    texts = [
        text.text for text in mark.generate(gpt2, prompts[:3], new_tokens=120, seed=0, stop_at_eos=False)
    ]
    pasted = copy_paste(texts, 0.85, human=python_docs()[:20])
    for edited in (delete_words(texts, 0.2), insert_words(texts, 0.2), pasted):
        assert sum(hit.detected for hit in mark.detect(edited)) >= 2
