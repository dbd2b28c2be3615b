import torch

from wmlib.corpora import python_docs
from wmlib.models.masked import DISTILROBERTA, masked_model
from wmlib.models.networks import Remembered, in_batches
from wmlib.models.tokenizer import load_tokenizer


def test_a_long_text_read_in_parts_has_the_same_tokens():
    tokenizer, text = load_tokenizer(), " ".join(python_docs()[:30])
    assert len(text) > 20_000
    assert tokenizer.encode([text]) == tokenizer.encode([text], as_prompt=True)  # a prompt is read whole


def test_batches_are_of_like_length_and_results_keep_their_order():
    batches = []

    def run(batch):
        batches.append(batch)
        return [item.upper() for item in batch]

    assert in_batches(run, ["ccc", "a", "bb"], size=2) == ["CCC", "A", "BB"]
    assert batches == [["a", "bb"], ["ccc"]]


def test_only_what_is_not_remembered_is_computed():
    computed = []

    def squares(numbers):
        computed.extend(numbers)
        return [number**2 for number in numbers]

    remembered = Remembered(squares, most=2)
    assert remembered([1, 2, 2, 3]) == [1, 4, 4, 9]
    assert remembered([3, 2, 1]) == [9, 4, 1]
    assert computed == [1, 2, 3, 1]


def test_passages_that_read_alike_keep_their_own_slots():
    masked = masked_model(DISTILROBERTA, torch.float32)
    parts = [" The", " dog", " ate", " my", " homework", "."]
    first, second = masked.laws([parts, parts], [[1], [2, 4]])
    assert [masked.words[place] for place in first.argmax(1)] == ["dog"]
    assert [masked.words[place] for place in second.argmax(1)] == ["ate", "homework"]
