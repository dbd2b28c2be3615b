"""Paradigm B: each token votes on one symbol of the message, so the decoder reads the symbols one by one.

The votes fill a table, with a row for each symbol and a column for each value. Picking each row's winner inflates
its count, so a test that takes that count at face value flags human text. We average the likelihood ratio over
all messages instead, which gives a valid p-value and a posterior at once.

A scheme reads in three steps, `count_votes`, `search` and `conclude`: see `mpac`, `cohen` and `segments`.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import logsumexp
from torch import Tensor

from wmlib.placement.carriers import Tilt
from wmlib.schemes.multibit.base import Decoding, from_digits
from wmlib.schemes.multibit.rivals import MIXED_NATS, SIZES, second_message
from wmlib.stats import p_of_evidence

# How far from chance to certainty a mark might lift the share of green tokens.
LIFTS = np.linspace(0.1, 0.9, 9)
LOG_LIFTS = math.log(len(LIFTS))  # turns the ln of a sum over them into the ln of their mean
BATCH = 4096  # tokens whose votes are drawn at a time, so that memory stays bounded
# A vote is green for neither of two messages, for only the second, for only the first, or for both.
KINDS = 4
GREEN_FOR_FIRST = [0, 0, 1, 1]
GREEN_FOR_SECOND = [0, 1, 0, 1]


class DigitScheme(Protocol):
    """What these functions need of a scheme: it spells in digits, and each value of a digit has a green list."""

    bits: int  # in a message
    symbols: int  # digits in a spelled message
    width: int  # bits in a digit
    tilt: Tilt  # its gamma is the chance that a token is green for a value

    def spell(self, message: int) -> list[int]:
        """As `MessageScheme.spell`."""

    def scored(self, tokens: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """As `Messenger.scored`."""

    def green(self, seeds: Tensor, tokens: Tensor, values: Tensor) -> Tensor:
        """Whether each token is on the green list of a value. The three arguments broadcast together.

        Args:
            seeds: The seed of each token's context.
            tokens: Token ids.
            values: Values of a digit.
        """


class Votes(NamedTuple):
    """The vote table of one text."""

    table: NDArray  # (symbols, values): how many of a symbol's tokens are green for each value
    n: NDArray  # (symbols,): how many tokens fell on each symbol

    def of(self, spelled: list[int]) -> NDArray:
        """The votes (symbols,) for each digit of a message.

        Args:
            spelled: Its digits.
        """
        return self.table[range(len(spelled)), spelled]


class Search(NamedTuple):
    """What a search of a vote table finds."""

    best_guess: int  # the message with most votes
    log_total: float  # ln of the sum, over all messages, of the likelihood ratio


def log_ratios(green: NDArray, n: NDArray, gamma: float) -> NDArray:
    """For each lift (L, ...): ln of how much likelier a count of green tokens is with that lift than by chance.

    A lift makes a token green with chance rate = gamma + lift (1 - gamma). The result is

        green ln(rate / gamma) + (n - green) ln((1 - rate) / (1 - gamma)).

    Args:
        green: (...) How many tokens are green.
        n: How many tokens there are. It broadcasts to the shape of `green`.
        gamma: The chance that an unmarked token is green.
    """
    lift = LIFTS.reshape((-1,) + (1,) * np.ndim(green))  # (L, 1, ...)
    per_green = np.log1p(lift * (1 - gamma) / gamma)
    per_red = np.log1p(-lift)
    return green * per_green + (n - green) * per_red


def _ballots(mark: DigitScheme, tokens: Tensor, width: int) -> Iterator[tuple[Tensor, Tensor]]:
    """For some tokens at a time: their symbols (N,), and 1 for each value that they are green for (N, 2^width)."""
    index, seeds, places = mark.scored(tokens)
    counted = tokens[index]
    values = torch.arange(2**width)
    for start in range(0, len(index), BATCH):
        batch = slice(start, start + BATCH)
        yield places[batch], mark.green(seeds[batch, None], counted[batch, None], values).long()


def count_votes(mark: DigitScheme, tokens: Tensor) -> Votes:
    """The vote table: each token that counts votes, in its symbol's row, for every value that it is green for.

    Args:
        mark: The scheme that reads.
        tokens: A text's token ids (T,).
    """
    table = torch.zeros(mark.symbols, 2**mark.width, dtype=torch.long)
    n = np.zeros(mark.symbols, int)
    for places, green in _ballots(mark, tokens, mark.width):
        table.index_add_(0, places, green)
        n += np.bincount(places.numpy(), minlength=mark.symbols)
    return Votes(table.numpy(), n)


def only_possible(table: NDArray, bits: int, width: int) -> NDArray:
    """A copy of a table, with -inf for the values of the first digit that would make a message too large.

    Args:
        table: (..., symbols, values) Votes, or their log-likelihood ratios.
        bits: The size of a message.
        width: The bits in a digit.
    """
    first_digit_bits = (bits - 1) % width + 1
    table = table.astype(float)
    table[..., 0, 2**first_digit_bits :] = -np.inf
    return table


def search(mark: DigitScheme, votes: Votes) -> Search:
    """Search all messages, where each digit is free of the others: the best is made of each row's winner.

    A message's likelihood ratio is a product over rows, so the sum over 2^bits messages needs no enumeration:

        total = mean_lift prod_row sum_value ratio(lift, row, value).

    Args:
        mark: The scheme that reads.
        votes: A text's vote table.
    """
    winners = only_possible(votes.table, mark.bits, mark.width).argmax(1)  # (symbols,)
    cells = log_ratios(votes.table, votes.n[:, None], mark.tilt.gamma)  # (L, symbols, values)
    rows = logsumexp(only_possible(cells, mark.bits, mark.width), axis=2)  # (L, symbols)
    log_total = logsumexp(rows.sum(1)) - LOG_LIFTS
    return Search(from_digits(winners, mark.width), log_total)


def conclude(
    mark: DigitScheme,
    tokens: Tensor,
    votes: Votes,
    found: Search,
    claim: int | None,
    second_width: int | None = None,
) -> Decoding:
    """Turn a search into a p-value and a confidence.

    The mean likelihood ratio is total / 2^bits, and its inverse is the p-value. A claim needs no search, so its
    p-value is the binomial tail of its own votes. The confidence is the posterior, ratio(best guess) / total.

    Args:
        mark: The scheme that reads.
        tokens: The text's token ids (T,).
        votes: Their vote table.
        found: What a search of that table found.
        claim: The one message to test, or None for any.
        second_width: The bits in a digit of a second message, if they may be more than the scheme's own.
    """
    n_scored = int(votes.n.sum())
    null = mark.tilt.null
    guess = found.best_guess

    def green_count(message: int) -> NDArray:
        return votes.of(mark.spell(message)).sum()

    def fit(message: int) -> float:
        ratios = log_ratios(green_count(message), np.array(n_scored), mark.tilt.gamma)  # (L,)
        return float(np.logaddexp.reduce(ratios)) - LOG_LIFTS

    if claim is None:
        tested = guess
        evidence = found.log_total - mark.bits * math.log(2) if n_scored else 0.0
        p_value = p_of_evidence(evidence)
    else:
        tested = claim
        p_value = float(null.p_value(green_count(claim), n_scored))
    best_fit = fit(guess)
    return Decoding(
        p_value=p_value,
        n_scored=n_scored,
        score=float(null.z(green_count(tested), n_scored)),
        best_guess=guess,
        confidence=math.exp(min(best_fit - found.log_total, 0)),
        lead=best_fit - fit(tested),
        fit=fit,
        is_mixed=lambda: is_mixed(mark, tokens, guess, second_width or mark.width),
    )


def is_mixed(mark: DigitScheme, tokens: Tensor, guess: int, width: int) -> bool:
    """Whether the votes fit better with a second message beside the best guess.

    Args:
        mark: The scheme that reads.
        tokens: The text's token ids (T,).
        guess: The first message.
        width: The bits in a digit of the second.
    """
    spelled = torch.tensor(mark.spell(guess))
    values = 2**width
    counts = np.zeros((mark.symbols, values, KINDS))
    for places, green in _ballots(mark, tokens, width):
        green_for_guess = green.gather(1, spelled[places, None])  # (N, 1)
        kinds = 2 * green_for_guess + green  # (N, values)
        # Numbering the cells of `counts` in order lets one bincount fill them all.
        cells = (places[:, None] * values + torch.arange(values)) * KINDS + kinds
        counts += np.bincount(cells.flatten().numpy(), minlength=counts.size).reshape(counts.shape)
    red_or_green = np.array([0, 1])
    ratios = np.exp(log_ratios(red_or_green, np.array(1), mark.tilt.gamma))  # (L, 2), of one token
    return second_message(counts, ratios[:, GREEN_FOR_FIRST], ratios[:, GREEN_FOR_SECOND]) > MIXED_NATS


def sizes(most_bits: int, width: int = 1) -> list[int]:
    """The rival sizes that a scheme can be read at.

    Args:
        most_bits: The greatest size that it can decode.
        width: Only multiples of this are given: any other size spells as the next multiple does.
    """
    return [bits for bits in SIZES if bits <= most_bits and bits % width == 0]
