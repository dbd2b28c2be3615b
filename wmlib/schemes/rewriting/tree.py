"""Reading many continuations of one text in a few passes, by letting each token attend to its ancestors alone."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wmlib.models.causal import LanguageModel

NO_PARENT = -1


class Tree:
    """Tokens for a model to read, each after its parent. Each is a node, numbered in the order of adding.

    Args:
        lm: The model.
        trunk: The tokens that every branch starts with. They are read at once, and `top` is the last one's node.
    """

    def __init__(self, lm: LanguageModel, trunk: list[int]) -> None:
        self.lm = lm
        self.cache = lm.new_cache()
        self.tokens: list[int] = []
        self.parents: list[int] = []
        # (read, read) for the nodes read so far. Each row is True at its own node and at that one's ancestors.
        self.sees = torch.zeros(0, 0, dtype=torch.bool)
        self.top = self.add(NO_PARENT, trunk)
        self.read([self.top])

    def add(self, parent: int, tokens: Sequence[int]) -> int:
        """Hang a chain of tokens from a node, and return the node of the last.

        Args:
            parent: The node that the first token follows.
            tokens: Token ids, each of which follows the one before.
        """
        for token in tokens:
            self.tokens.append(token)
            self.parents.append(parent)
            parent = len(self.tokens) - 1
        return parent

    def _extend_sight(self) -> None:
        """Give `sees` a row and a column for each new node, which sees itself and all that its parent sees."""
        old = len(self.sees)
        sees = torch.eye(len(self.tokens), dtype=torch.bool)
        sees[:old, :old] = self.sees
        for node in range(old, len(self.tokens)):
            if self.parents[node] != NO_PARENT:
                sees[node] |= sees[self.parents[node]]
        self.sees = sees

    @torch.no_grad()
    def read(self, wanted: list[int]) -> tuple[Tensor, Tensor]:
        """Run the model over all the nodes that were added since the last call, in one pass.

        Args:
            wanted: N of those nodes.

        Returns:
            After each of them, the distribution of the next token (N, V), and the last hidden state (N, D).
        """
        old = len(self.sees)
        self._extend_sight()
        model = self.lm.model
        sight = self.sees[old:].to(model.device)  # (new, all)
        depths = sight.sum(-1) - 1  # a token's position in its own branch

        hidden: list[Tensor] = []

        def keep_hidden(head: object, inputs: tuple[Tensor]) -> None:
            hidden.append(inputs[0][0])  # what goes into the output layer, for the batch's only row

        with model.get_output_embeddings().register_forward_pre_hook(keep_hidden):
            output = model(
                input_ids=torch.tensor([self.tokens[old:]], device=model.device),
                attention_mask=sight[None, None],
                position_ids=depths[None],
                cache=self.cache,
                use_cache=True,
                logits_to_keep=torch.tensor(wanted, dtype=torch.long, device=model.device) - old,
            )
        logits = output.logits[0, :, : self.lm.tokenizer.size]  # (N, V): a model may pad its vocabulary
        return logits.float().softmax(-1).cpu(), hidden[0].cpu()

    def prune(self) -> None:
        """Forget all but the trunk."""
        size = self.top + 1
        self.cache.crop(size - len(self.sees))  # a negative number drops that many from the end
        self.tokens = self.tokens[:size]
        self.parents = self.parents[:size]
        self.sees = self.sees[:size, :size]
