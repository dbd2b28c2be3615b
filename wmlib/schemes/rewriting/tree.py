"""Reading many continuations of one text in a few passes, by letting each token attend to its ancestors alone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wmlib.models.causal import LanguageModel


class Tree:
    """Tokens that a model has read, each after its parent. A token is known by its number, in order of adding."""

    def __init__(self, lm: LanguageModel, trunk: list[int]) -> None:
        self.lm, self.cache = lm, lm.new_cache()
        self.tokens, self.parents = list[int](), list[int]()
        self.sees = torch.zeros(0, 0, dtype=torch.bool)  # (read, read) True for a token and its ancestors
        self.top = self.add(-1, trunk)
        self.read([self.top])

    def add(self, parent: int, tokens: Sequence[int]) -> int:
        """Hang a chain of tokens from `parent`, and return the number of its last."""
        for token in tokens:
            self.tokens.append(token)
            self.parents.append(parent)
            parent = len(self.tokens) - 1
        return parent

    @torch.no_grad()
    def read(self, wanted: list[int]) -> tuple[Tensor, Tensor]:
        """Run the model over all that is new. Returns the next-token law (N, V) and state (N, D) of some of it."""
        old, new, device = len(self.sees), len(self.tokens), self.lm.model.device
        sees = torch.eye(new, dtype=torch.bool)
        sees[:old, :old], self.sees = self.sees, sees
        for child in range(max(old, 1), new):
            sees[child] |= sees[self.parents[child]]
        hidden, head = list[Tensor](), self.lm.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, inputs: hidden.append(inputs[0][0])):
            logits = self.lm.model(
                input_ids=torch.tensor([self.tokens[old:]], device=device),
                attention_mask=sees[None, None, old:].to(device),
                position_ids=sees[None, old:].sum(-1).to(device) - 1,
                cache=self.cache,
                use_cache=True,
                logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=device) - old,
            ).logits[0, :, : self.lm.tokenizer.size]
        return logits.float().softmax(-1).cpu(), hidden[0].cpu()

    def prune(self) -> None:
        """Forget all but the trunk."""
        size = self.top + 1
        self.cache.crop(size - len(self.sees))
        self.tokens = self.tokens[:size]
        self.parents = self.parents[:size]
        self.sees = self.sees[:size, :size]
