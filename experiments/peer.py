"""transformers' own green list, wrapped as a `Scheme`, beside ours at the same settings. About 3 minutes.

The texts are short and the mark weak, so that a difference could show: at 312 tokens both would always be found.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import PreTrainedConfig, WatermarkDetector, WatermarkingConfig

import wmlib
from experiments import store
from wmlib.evaluation.attacks import delete_words
from wmlib.writer import Writer

DELTA, LENGTH = 1.5, 48


class TransformersGreenList(wmlib.Scheme):
    """Its logits processor marks, and its detector tests, with its normal approximation to the p-value."""

    def __init__(self, key: Any, delta: float = 2.0, gamma: float = 0.25, **common: Any) -> None:
        super().__init__(key, **common)
        self.delta, self.gamma = delta, gamma

    def _detector(self) -> Any:
        number = int(self.key.seeds(torch.zeros(1), "transformers")) % 2**31
        settings = WatermarkingConfig(greenlist_ratio=self.gamma, bias=self.delta, hashing_key=number)
        model = PreTrainedConfig(vocab_size=self.tokenizer.size, bos_token_id=-1)
        return WatermarkDetector(model, "cpu", settings, ignore_repeated_ngrams=True)

    def embed(self, writer: Writer) -> None:
        processor = self._detector().processor
        writer.write(writer.probs)  # the first token has no context
        while not writer.done:
            bonus = processor(writer.context(1), torch.zeros(len(writer.probs), self.tokenizer.size))
            writer.write((writer.probs.log() + bonus.gather(1, writer.candidates)).softmax(-1), 1.0)

    def test(self, tokens: Tensor) -> tuple[float, int, float]:
        if len(tokens) < 2:
            return 1.0, 0, 0.0
        found = self._detector()(tokens[None], return_dict=True)
        return found.p_value[0], found.num_tokens_scored[0], found.z_score[0]


if __name__ == "__main__":
    args = store.options(__doc__).parse_args()
    schemes = {
        "transformers": TransformersGreenList(store.KEYS[0], DELTA, alpha=0.01),
        "greenlist": wmlib.scheme("greenlist", store.KEYS[0], delta=DELTA, context=1, alpha=0.01),
    }
    lm, attacks = wmlib.load_model(), {"delete 20%": partial(delete_words, rate=0.2)}
    rows = store.run(lm, schemes, store.prompts(args, 200), attacks, new_tokens=LENGTH, batch_size=50)
    store.save(args, "peer", rows, schemes=schemes, model=lm, delta=DELTA, new_tokens=LENGTH)
