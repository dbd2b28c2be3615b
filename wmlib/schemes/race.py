"""Reading Gumbel-max sampling with a model: did the written token win the race against the rivals that it had?

Candidate k arrives after a delay -ln(u_k) / p_k, and the first to arrive is written. A blind detector sees only
that the winner's u tends to be high. With the rivals, one can check that it beat them. The likelihood ratio is

    P(the written token wins | its u, and its likeliest rivals') / p(written)

whose mean over keys is 1 whatever the model says. So the product over a text is an e-value.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit
from torch import Tensor

from wmlib.schemes.expectation import Expectation

RIVALS = 8  # whose keyed numbers are looked at
LEAST_P, MOST_P = (
    0.004,
    0.99,
)  # a token's probability is kept between these, and one past the most is not read
LEAST_SHARE = 1e-9  # keeps a rival's delay finite
# The reader's model is not quite the writer's, so the ratio is a mixture. The odds of the written token may be off
# by these nats, or its rivals may be others, or an edit may have left it with no mark.
ODDS_ERRORS = {-1.2: 0.2, 0.0: 0.4, 1.2: 0.2}
OTHER_RIVALS = 0.12
UNMARKED = 1 - OTHER_RIVALS - sum(ODDS_ERRORS.values())


class Race(NamedTuple):
    """One step, as a model saw it."""

    runners: Tensor  # (1 + R,) the written token, and then its likeliest rivals
    own: float  # the written token's probability
    shares: NDArray  # (R,) each rival's share of the rest

    @classmethod
    def at(cls, text: Expectation, step: int) -> Race:
        """The race for the token at a `step` of a `text`."""
        token, candidates, probs = text.tokens[step], text.candidates[step], text.probs[step]
        is_rival = candidates != token
        rival_probs = probs[is_rival]
        shares = rival_probs[:RIVALS] / rival_probs.sum().clamp_min(LEAST_SHARE)
        runners = torch.cat([token[None], candidates[is_rival][:RIVALS]])
        return cls(
            runners, max(float(probs[~is_rival].sum()), LEAST_P), shares.clamp_min(LEAST_SHARE).numpy()
        )

    @property
    def is_open(self) -> bool:
        """Whether another token could have won. If not, the key had no say, and the ratio is 1."""
        return self.own < MOST_P

    def ratio(self, delays: NDArray) -> NDArray:
        """The likelihood ratio (W,) under each of W ways to key the step, given the runners' -ln u (1 + R, W)."""
        first_rival = (delays[1:] / self.shares[:, None]).min(0, initial=np.inf)
        unseen = max(1 - float(self.shares.sum()), 0)

        def arrival(p: float) -> NDArray:
            return delays[0] * ((1 - p) / p)  # on a clock by which all other tokens together run at rate 1

        ratio = UNMARKED + OTHER_RIVALS / self.own * np.exp(-arrival(self.own))
        for error, weight in ODDS_ERRORS.items():
            p = float(expit(logit(self.own) + error))
            time = arrival(p)
            # It must beat the rivals that we see. That it beat the unseen ones has chance exp(-unseen * time).
            ratio += weight / p * (time < first_rival) * np.exp(-unseen * time)
        return ratio
