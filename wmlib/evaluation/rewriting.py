"""Attacks that run a model. They have the same form as those in `attacks`, and are built for English."""

from collections.abc import Callable, Iterable
from itertools import chain, groupby

import regex
import torch
from numpy.random import Generator
from torch import Tensor

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.attacks import Attacked, edit_each, pick
from wmlib.evaluation.networks import transform
from wmlib.models.causal import shared_model
from wmlib.models.masked import DISTILROBERTA, masked_model
from wmlib.models.networks import in_batches
from wmlib.sampling import generate
from wmlib.text.splitting import sentences, words

LONGEST = 80  # words in a sentence that goes to a model; a longer one is cut into pieces
WINDOW = 24  # words that the masked model reads at a time
_PLAIN_WORD = regex.compile(r"(?<=^\s{0,4})[a-z]{2,20}(?=\p{P}{0,3}$)")
_EXAMPLE = (
    "The bridge, which opened in 1974, will close for repairs on Monday, officials said.",
    "Officials announced that repairs will shut the bridge from Monday. It first opened in 1974.",
)


def _pieces(text: str) -> list[str]:
    parts = map(words, sentences(text))
    return [
        "".join(part[start : start + LONGEST]) for part in parts for start in range(0, len(part), LONGEST)
    ]


def _rewrite_sentences(
    texts: str | Iterable[str], rate: float, seed: int, rewrite: Callable[[list[str]], list[str]]
) -> list[Attacked]:
    """Replace a share `rate` of each text's sentences by what `rewrite` makes of them, all in one call.

    A sentence stays as it is if it has no Latin letter, or if nothing comes back for it.
    """
    texts, wanted, rewritten = as_strings("texts", texts), set(), dict[str, str]()

    def edit(text: str, rng: Generator) -> str:
        parts = _pieces(text)
        for i in pick(len(parts), rate, rng):
            if regex.search(r"\p{Latin}", sentence := parts[i].strip()):
                wanted.add(sentence)
                parts[i] = parts[i].replace(sentence, rewritten.get(sentence) or sentence)
        return "".join(parts)

    edit_each(texts, rate, seed, edit)  # a dry run, to learn which sentences are wanted
    if wanted:
        rewritten |= zip(sorted(wanted), rewrite(sorted(wanted)))
    return edit_each(texts, rate, seed, edit)


def back_translate(
    texts: str | Iterable[str],
    rate: float = 1.0,
    *,
    to_german: str = "google-t5/t5-small",
    to_english: str = "google/flan-t5-base",
    seed: int = 0,
) -> list[Attacked]:
    """Translate a share `rate` of the sentences into German and back, with two T5-style models."""

    def round_trip(english: list[str]) -> list[str]:
        german = transform(to_german, [f"translate English to German: {sentence}" for sentence in english])
        return transform(to_english, [f"translate German to English: {sentence}" for sentence in german])

    return _rewrite_sentences(texts, rate, seed, round_trip)


def paraphrase(
    texts: str | Iterable[str],
    rate: float = 1.0,
    *,
    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct",
    seed: int = 0,
) -> list[Attacked]:
    """Have an instruction model reword a share `rate` of the sentences. A small one often changes facts too."""

    def reword(originals: list[str]) -> list[str]:
        lm, ask = shared_model(model), "Say this in other words: {}".format

        def run(batch: list[str]) -> list[str]:
            room = 8 + 3 * max(map(len, lm.tokenizer.encode(batch))) // 2
            prompts = [lm.tokenizer.chat(ask(_EXAMPLE[0]), _EXAMPLE[1], ask(sentence)) for sentence in batch]
            replies = generate(lm, prompts, new_tokens=room, temperature=0.7, seed=seed)
            return [reply.text.strip().partition("\n")[0] for reply in replies]

        return in_batches(run, originals)

    return _rewrite_sentences(texts, rate, seed, reword)


def _masked_states(parts: list[str], slots: list[int], model: str) -> Tensor:
    """The model's state at each slot. It reads the words once whole and once masked, to keep to their meaning."""
    masked_lm, tokenizer = masked_model(model).model, masked_model(model).tokenizer
    plain = [p.replace("<", "").encode("ascii", "ignore").decode()[:30] for p in parts]  # no stray masks
    masked = [
        " " + tokenizer.mask_token + _PLAIN_WORD.split(p)[1] if i in slots else p for i, p in enumerate(plain)
    ]
    encoded = tokenizer("".join(plain), "".join(masked), truncation="only_first", return_tensors="pt")
    return masked_lm.base_model(**encoded.to(masked_lm.device))[0][
        encoded.input_ids == tokenizer.mask_token_id
    ]


@torch.no_grad()
def _substitute(parts: list[str], slots: list[int], model: str) -> list[str]:
    """The words `parts` with a substitute at each slot: of the model's ten best, the nearest in embedding."""
    masked = masked_model(model)
    masked_lm, tokenizer, names, ids = masked.model, masked.tokenizer, masked.words, masked.ids
    table, parts = masked_lm.get_input_embeddings().weight, parts.copy()
    windows = ((n * WINDOW, [*group]) for n, group in groupby(slots, lambda slot: slot // WINDOW))
    states = [
        _masked_states(parts[at : at + WINDOW], [i - at for i in group], model) for at, group in windows
    ]
    best = (masked_lm.lm_head(some)[:, ids].topk(40).indices for some in torch.cat(states).split(256))
    for slot, ranked in zip(slots, chain.from_iterable(some.tolist() for some in best), strict=True):
        (word,) = _PLAIN_WORD.findall(parts[slot])
        if guesses := [i for i in ranked if names[i][:4] != word[:4]][:10]:
            original = table[tokenizer.encode(" " + word, add_special_tokens=False)].mean(0)
            nearest = guesses[int(torch.cosine_similarity(table[ids[guesses]], original).argmax())]
            parts[slot] = _PLAIN_WORD.sub(names[nearest], parts[slot])
    return parts


def synonyms(
    texts: str | Iterable[str],
    rate: float = 0.2,
    *,
    model: str = DISTILROBERTA,
    seed: int = 0,
) -> list[Attacked]:
    """Replace a share `rate` of the words by a masked model's near-synonyms, which can be antonyms at times.

    Words of four letters or more go first. Names and numbers stay, so a high rate may not be reached.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        found = {
            int(i): match[0] for i in rng.permutation(len(parts)) if (match := _PLAIN_WORD.search(parts[i]))
        }
        chosen = sorted(found, key=lambda i: len(found[i]) < 4)[: round(rate * len(parts))]
        return "".join(_substitute(parts, sorted(chosen), model)) if chosen else text

    return edit_each(texts, rate, seed, edit)
