"""A convolutional code on Gumbel-max sampling: the most bits, and no rise in perplexity.

The message is padded with zeros at both ends. A token's context picks a position, and the `window` bits from
there seed its sampling. So every bit is protected by many tokens, as in enumeration, yet neighbouring windows
overlap, and Viterbi's algorithm finds the best of all 2^bits messages in one pass.
"""

import math
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wmlib import keys
from wmlib._plumbing.checks import check_count
from wmlib.placement.carriers import FULL, Gumbel
from wmlib.schemes.kth import TYPICAL_P
from wmlib.schemes.multibit.base import Decoding, from_digits
from wmlib.schemes.multibit.embedding import ENTRY_VALUES, MessageScheme, as_uniforms
from wmlib.schemes.multibit.paths import forward, viterbi
from wmlib.schemes.multibit.rivals import MIXED_NATS, SIZES
from wmlib.schemes.race import MOST_P, Race
from wmlib.stats import p_of_evidence
from wmlib.writer import Writer

__all__ = ["TYPICAL_P", "TYPICAL_WEIGHTS", "Trellis", "forward", "log_ratios", "viterbi"]

# A token of probability p wins with u ~ Beta(1/p, 1). The decoder cannot know p, so it averages over TYPICAL_P.
# These weights fit GPT-2's text, with more on p = 1 to cover edited tokens, whose u is uniform.
TYPICAL_WEIGHTS = np.array([0.28, 0.21, 0.17, 0.15, 0.12, 0.07])
MARKED_SHARES = np.linspace(0.1, 1, 10)  # of a text's tokens, where the rest are edited or another writer's
SHARE_FOR_TWO = 1.5  # times the marked share that fits one message: the share that two are taken to mark
DETOUR = 0.3  # the chance that a second message differs in a bit, soon after one in which it did
RIVALS = 4  # other sizes that are decoded in full


@cache
def log_ratios() -> NDArray:
    """For each value of an entry (2^16,): ln of how much likelier a token is to have it if marked.

    A marked token's u is below x with chance F(x) = sum_p weight_p x^(1/p). A value's ratio is the rise of F over
    its interval, divided by the interval's length. So the ratios average exactly 1.
    """
    edges = np.arange(ENTRY_VALUES + 1) / ENTRY_VALUES
    below = edges[:, None] ** (1 / TYPICAL_P) @ TYPICAL_WEIGHTS  # (2^16 + 1,): F at each edge
    return np.log(np.diff(below) * ENTRY_VALUES).astype(np.float32)


@cache
def delays() -> NDArray:
    """-ln u for each value of an entry (2^16,)."""
    return -as_uniforms(torch.arange(ENTRY_VALUES)).log().numpy()


class Trellis(MessageScheme):
    """A context picks a window of the message's bits, which picks the noise of Gumbel-max sampling.

    A context and a token together seed a vector, whose entry w is the token's noise u under window w.

    Args:
        key: The secret.
        bits: The size of a message.
        window: The bits in a window, or `bits` if that is fewer. Each one more doubles the time to decode.
        context: How many tokens before a token seed its noise and pick its position.
        **common: `tokenizer` and `alpha`, as for any `Scheme`.
    """

    label = "trellis"
    once_per_context = True  # the same noise would pick the same token again
    surest_read = MOST_P  # a race weighs every token rightly, so only a foregone one is left out

    def __init__(self, key: Any, *, bits: int, window: int, context: int, **common: Any) -> None:
        super().__init__(key, bits=bits, context=context, **common)
        check_count("window", window, 1, 16)
        self.widest = window
        self.lay_out()

    def lay_out(self) -> None:
        """Give a position to every window that holds any of the message."""
        self.window = min(self.widest, self.bits)
        self.symbols = self.bits + self.window - 1

    def spell(self, message: int) -> list[int]:
        """The window at each position, as it slides over `message` from the most significant bit."""
        padded = message << (self.window - 1)
        mask = 2**self.window - 1
        return [(padded >> shift) & mask for shift in reversed(range(self.symbols))]

    def push(self, writer: Writer, seeds: Tensor, symbols: Tensor) -> Tensor:
        """Pick the `writer`'s candidate with the largest ln(u) / p, for its noise u under its row's window."""
        vectors = keys.mix(seeds, writer.candidates)  # (B, K)
        u = as_uniforms(keys.entries(vectors, symbols))
        return Gumbel().reweight(writer.probs, u, FULL)

    def vectors(self, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """For each token that counts (N,): the seed of its vector, and its position.

        Args:
            tokens: A text's token ids (T,).
        """
        index, seeds, places = self.scored(tokens)
        return keys.mix(seeds, tokens[index]), places

    def rows(self, tokens: Tensor, path: list[int] | None = None) -> Iterator[tuple[int, NDArray]]:
        """For each token that counts: its position, and its log-likelihood ratio under every window (2^window,).

        Args:
            tokens: A text's token ids (T,).
            path: A window for each position, if only the ratio (1,) under that one is wanted.
        """

        def entries(vector: int, place: int) -> NDArray:
            return keys.stretch(vector, *((0, 2**self.window) if path is None else (path[place], 1)))

        if self.expected is None:
            vectors, places = self.vectors(tokens)
            for vector, place in zip(vectors.tolist(), places.tolist()):
                yield place, log_ratios().take(entries(vector, place))
            return
        index, seeds, places = self.scored(tokens)
        for step, seed, place in zip(index.tolist(), seeds, places.tolist()):
            race = Race.at(self.expected, step)
            runners = [entries(vector, place) for vector in keys.mix(seed, race.runners).tolist()]
            yield place, np.log(race.ratio(delays().take(runners)))

    def table(self, tokens: Tensor) -> tuple[NDArray, int]:
        """Each window's log-likelihood ratio at each position (positions, 2^window), and the tokens scored.

        Args:
            tokens: A text's token ids (T,).
        """
        table = np.zeros((self.symbols, 2**self.window), np.float32)
        n_scored = 0
        for place, row in self.rows(tokens):
            table[place] += row
            n_scored += 1
        return table, n_scored

    def decode(self, tokens: Tensor, claim: int | None = None) -> Decoding:
        """Find the best path through the table of a text's `tokens`, and test any message or the `claim`.

        The evidence is ln of the mean likelihood ratio over all messages, or of the claim's own, and
        p = exp(-evidence). The confidence is the best guess's share of the sum of all the ratios.
        """
        table, n_scored = self.table(tokens)
        path = viterbi(table)
        # Each of the first windows ends in a new bit of the message, and the rest in padding.
        guess = from_digits([window & 1 for window in path[: self.bits]], width=1)
        log_total = forward(table)

        def fit(message: int) -> float:
            along_path = table[range(self.symbols), self.spell(message)]
            return float(along_path.sum(dtype=float))

        if n_scored == 0:
            evidence = 0.0
        elif claim is None:
            evidence = log_total - self.bits * math.log(2)
        else:
            evidence = fit(claim)
        tested = guess if claim is None else claim
        best_fit = fit(guess)
        return Decoding(
            p_value=p_of_evidence(evidence),
            n_scored=n_scored,
            score=evidence,
            best_guess=guess,
            confidence=math.exp(min(best_fit - log_total, 0)),
            lead=best_fit - fit(tested),
            fit=fit,
            is_mixed=lambda: self.second_message(tokens, guess) > MIXED_NATS,
        )

    def second_message(self, tokens: Tensor, guess: int) -> float:
        """ln of how much likelier a text is if half of its marked tokens carry some other path than the guess.

        Viterbi's algorithm would splice two such paths into a third. If a share s of the tokens is marked, a
        token's likelihood ratio is 1 - s + s r for one message, and 1 - s + s r / 2 + s r' / 2 for two. Here r
        is its ratio under the guess and r' under the other path, which the forward algorithm sums over.

        Args:
            tokens: The text's token ids (T,).
            guess: The first message.
        """
        path = self.spell(guess)
        own_ratios = np.exp([row[0] for _, row in self.rows(tokens, path)])  # (N,): r
        alone = np.log1p(MARKED_SHARES[:, None] * (own_ratios - 1)).sum(1)  # (shares,): one message's fit

        # The other writer's tokens looked unmarked to that fit, wherever the two paths part.
        share = min(SHARE_FOR_TWO * float(MARKED_SHARES[alone.argmax()]), 1.0)
        without_other = 1 - share + share * own_ratios / 2  # (N,)
        table = self._detours(path)
        for (place, row), rest in zip(self.rows(tokens), without_other.tolist()):
            other_ratios = np.exp(row)  # (2^window,): r'
            table[place] += np.log(rest + share / 2 * other_ratios)
        return forward(table) - float(alone.max())

    def _detours(self, path: list[int]) -> NDArray:
        """ln of a prior (positions, 2^window) over other paths, which seldom leave `path` and soon come back."""
        differences = np.arange(2**self.window)  # the XOR of the two paths' windows
        has_parted = (differences >> 1) != 0
        last_bit_differs = (differences & 1) != 0
        chance_to_differ = np.where(has_parted, DETOUR, 1 / (self.bits + 1))
        prior = np.where(last_bit_differs, chance_to_differ, 1 - chance_to_differ)
        log_prior = np.log(prior).astype(np.float32)
        table = np.zeros((self.symbols, len(prior)), np.float32)
        for place, window in enumerate(path[: self.bits]):  # the padding after that leaves no choice
            table[place] = log_prior.take(differences ^ window)
        return table

    def rival_sizes(self, tokens: Tensor) -> Iterable[int]:
        """The few sizes at which a text's `tokens` were likeliest written, for a decoding is dear.

        A small message is zeros but for one run of positions. So at its true size the tokens that do not fit
        message 0 lie together, and at any other they are scattered.
        """
        index, seeds, _ = self.scored(tokens)
        zero_entries = keys.entries(keys.mix(seeds, tokens[index]), torch.tensor(0))
        fits = log_ratios()[zero_entries.numpy()]  # (N,) under a window of zeros
        surplus = fits - fits.mean() / 2  # on average, above 0 only for the tokens that do fit
        contexts = tokens[:-1].unfold(0, self.context, 1)[index - self.context]  # (N, context)
        hashes = self.key.seeds(contexts, "place").numpy()  # as in `place`, and made once for all sizes

        def worst_run(bits: int) -> float:
            """The least total surplus of any run of positions, at this size."""
            positions = self.resized(bits).symbols
            by_position = np.bincount(hashes % positions, weights=surplus, minlength=positions)
            running = np.append(0, by_position.cumsum())
            return float((running - np.maximum.accumulate(running)).min())

        return sorted(SIZES, key=worst_run)[:RIVALS]
