"""One verdict from many texts."""

from dataclasses import replace

import torch
from torch import Tensor

from wmlib.results import MIXED, Detection
from wmlib.schemes.reading import surest


def joined(texts: list[Tensor], context: int) -> tuple[Tensor, Tensor]:
    """Texts laid end to end, and True for each token whose context would then reach into the text before.

    Args:
        texts: Each one's token ids (T,).
        context: How many tokens before a token key its score.

    >>> joined([torch.tensor([5, 6, 7]), torch.tensor([8, 9])], context=1)[1].tolist()
    [True, False, False, True, False]
    """
    places = torch.cat([torch.arange(len(text)) for text in texts])
    return torch.cat(texts), places < context


def best_of(hits: list[Detection], alpha: float) -> Detection:
    """The surest verdict, once each has paid for the others. That is valid however much the texts share.

    Args:
        hits: The verdict on each text.
        alpha: The false-positive rate of them all together.
    """
    paid = [hit.paying(len(hits), alpha) for hit in hits]
    if len({hit.message for hit in paid} - {None}) > 1:
        return replace(surest(paid), message=None, mixed=True, problem=MIXED)
    return surest(paid)
