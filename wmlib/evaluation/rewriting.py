"""Attacks that run a model. They have the same form as those in `attacks`, and are built for English."""

from collections.abc import Callable, Iterable
from itertools import batched, groupby

import regex
import torch
from numpy.random import Generator
from torch import Tensor

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.attacks import Attacked, edit_each, pick
from wmlib.evaluation.networks import transform
from wmlib.models.causal import shared_model
from wmlib.models.masked import DISTILROBERTA, MaskedModel, masked_model
from wmlib.models.networks import in_batches
from wmlib.sampling import generate
from wmlib.text.splitting import sentences, words

LONGEST = 80  # words in a sentence that goes to a model; a longer one is cut into pieces
_LATIN = regex.compile(r"\p{Latin}")

PARAPHRASE_TEMPERATURE = 0.7
SPARE_TOKENS = 8  # that a paraphrase may take beyond 1.5 times its original's
_REQUEST = "Say this in other words: {}"
_EXAMPLE = "The bridge, which opened in 1974, will close for repairs on Monday, officials said."
_EXAMPLE_REPLY = "Officials announced that repairs will shut the bridge from Monday. It first opened in 1974."

WINDOW = 24  # words that the masked model reads at a time
WORD_CHARACTERS = 30  # of each word that it reads, so that a window always fits
SLOTS_AT_A_TIME = 256  # whose logits over the whole vocabulary are held in memory
RANKED = 40  # of its guesses for a slot are looked at,
SHORTLIST = 10  # to find this many that are not forms of the word itself
STEM_LETTERS = 4  # two words that start with the same so many letters count as forms of one
SHORT_WORD = 3  # letters: words this short are mostly grammar, and are replaced last
_PLAIN_WORD = regex.compile(r"(?<=^\s{0,4})[a-z]{2,20}(?=\p{P}{0,3}$)")  # in lower case, so no name or number


def _pieces(text: str) -> list[str]:
    """A text's sentences, with any that is longer than `LONGEST` words cut up."""
    pieces = []
    for sentence in sentences(text):
        for piece in batched(words(sentence), LONGEST, strict=False):
            pieces.append("".join(piece))
    return pieces


def _rewrite_sentences(
    texts: str | Iterable[str], rate: float, seed: int, rewrite: Callable[[list[str]], list[str]]
) -> list[Attacked]:
    """Replace a share `rate` of each text's sentences by what `rewrite` makes of them, all in one call.

    A sentence stays as it is if it has no Latin letter, or if nothing comes back for it.
    """
    texts = as_strings("texts", texts)
    wanted: set[str] = set()
    rewritten: dict[str, str] = {}

    def chosen(parts: list[str], rng: Generator) -> list[int]:
        return [place for place in pick(len(parts), rate, rng) if _LATIN.search(parts[place])]

    def collect(text: str, rng: Generator) -> str:
        parts = _pieces(text)
        wanted.update(parts[place].strip() for place in chosen(parts, rng))
        return text

    def edit(text: str, rng: Generator) -> str:
        parts = _pieces(text)
        for place in chosen(parts, rng):
            sentence = parts[place].strip()
            parts[place] = parts[place].replace(sentence, rewritten.get(sentence) or sentence)
        return "".join(parts)

    # A model is far quicker on one large batch. So a first pass only collects the sentences, and a second,
    # which has the same seed and so chooses the same ones, puts their rewrites in.
    edit_each(texts, rate, seed, collect)
    if wanted:
        originals = sorted(wanted)
        rewritten.update(zip(originals, rewrite(originals)))
    return edit_each(texts, rate, seed, edit)


def back_translate(
    texts: str | Iterable[str],
    rate: float = 1.0,
    *,
    to_german: str = "google-t5/t5-small",
    to_english: str = "google/flan-t5-base",
    seed: int = 0,
) -> list[Attacked]:
    """Translate sentences into German and back.

    Args:
        texts: One text or several.
        rate: The share of the sentences to translate.
        to_german: A T5-style model for the way there.
        to_english: A T5-style model for the way back.
        seed: Decides which sentences.
    """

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
    """Have an instruction model reword sentences. A small one often changes facts too.

    Args:
        texts: One text or several.
        rate: The share of the sentences to reword.
        model: A model with a chat template.
        seed: Decides which sentences, and what the model samples.
    """

    def reword(batch: list[str]) -> list[str]:
        lm = shared_model(model)
        longest = max(len(tokens) for tokens in lm.tokenizer.encode(batch))
        room = SPARE_TOKENS + 3 * longest // 2
        example = [_REQUEST.format(_EXAMPLE), _EXAMPLE_REPLY]
        prompts = [lm.tokenizer.chat(*example, _REQUEST.format(sentence)) for sentence in batch]
        replies = generate(lm, prompts, new_tokens=room, temperature=PARAPHRASE_TEMPERATURE, seed=seed)
        return [reply.text.strip().partition("\n")[0] for reply in replies]  # any more lines are chatter

    return _rewrite_sentences(texts, rate, seed, lambda originals: in_batches(reword, originals))


def _readable(part: str) -> str:
    """A word as the masked model reads it: short, in ASCII, and with no "<" to spell a stray mask token."""
    plain = part.replace("<", "").encode("ascii", "ignore").decode()
    return plain[:WORD_CHARACTERS]


def _window_states(masked: MaskedModel, parts: list[str], slots: list[int]) -> Tensor:
    """The model's state (slots, D) at each slot of one window of words."""
    whole = [_readable(part) for part in parts]
    blanked = whole.copy()
    for slot in slots:
        _, punctuation = _PLAIN_WORD.split(whole[slot])
        blanked[slot] = " " + masked.tokenizer.mask_token + punctuation
    # The model reads the words once whole and once masked, so that its guesses keep to their meaning.
    encoded = masked.tokenizer("".join(whole), "".join(blanked), truncation="only_first", return_tensors="pt")
    encoded = encoded.to(masked.model.device)
    states = masked.model.base_model(**encoded)[0]  # (1, T, D)
    return states[encoded.input_ids == masked.tokenizer.mask_token_id]


def _guesses(masked: MaskedModel, parts: list[str], slots: list[int]) -> list[list[int]]:
    """For each of the sorted `slots`, the model's best guesses in order, as places in `masked.words`."""
    states = []
    for window, its_slots in groupby(slots, lambda slot: slot // WINDOW):
        start = window * WINDOW
        within = [slot - start for slot in its_slots]
        states.append(_window_states(masked, parts[start : start + WINDOW], within))
    guesses = []
    for some in torch.cat(states).split(SLOTS_AT_A_TIME):
        logits = masked.model.lm_head(some)[:, masked.ids]  # (slots, whole words)
        guesses += logits.topk(RANKED).indices.tolist()
    return guesses


def _nearest(masked: MaskedModel, word: str, guesses: list[int]) -> str:
    """Of the best guesses that are no form of `word`, the nearest to it in embedding; failing any, `word`."""
    stem = word[:STEM_LETTERS]
    others = [guess for guess in guesses if masked.words[guess][:STEM_LETTERS] != stem]
    shortlist = others[:SHORTLIST]
    if not shortlist:
        return word
    embeddings = masked.model.get_input_embeddings().weight  # (V, D)
    tokens = masked.tokenizer.encode(" " + word, add_special_tokens=False)
    original = embeddings[tokens].mean(0)  # (D,)
    cosines = torch.cosine_similarity(embeddings[masked.ids[shortlist]], original)
    return masked.words[shortlist[int(cosines.argmax())]]


@torch.no_grad()
def _substitute(masked: MaskedModel, parts: list[str], slots: list[int]) -> list[str]:
    """The words `parts`, with a near-synonym at each of the sorted `slots`."""
    edited = parts.copy()
    for slot, guesses in zip(slots, _guesses(masked, parts, slots), strict=True):
        (word,) = _PLAIN_WORD.findall(parts[slot])
        edited[slot] = _PLAIN_WORD.sub(_nearest(masked, word, guesses), parts[slot])
    return edited


def _choose_slots(parts: list[str], rate: float, rng: Generator) -> list[int]:
    """The sorted places of the plain words to replace: long ones at random, then short ones if need be."""
    long_words = []
    short_words = []
    for place in rng.permutation(len(parts)).tolist():
        match = _PLAIN_WORD.search(parts[place])
        if match is None:
            continue
        if len(match[0]) > SHORT_WORD:
            long_words.append(place)
        else:
            short_words.append(place)
    count = round(rate * len(parts))
    return sorted((long_words + short_words)[:count])


def synonyms(
    texts: str | Iterable[str],
    rate: float = 0.2,
    *,
    model: str = DISTILROBERTA,
    seed: int = 0,
) -> list[Attacked]:
    """Replace words by a masked model's near-synonyms, which can be antonyms at times.

    Of the model's ten best guesses for a word, the one nearest to it in embedding takes its place.

    Args:
        texts: One text or several.
        rate: The share of the words to replace. Those of four letters or more go first. Names and numbers
            stay, so a high rate may not be reached.
        model: A masked model of RoBERTa's family.
        seed: Decides which words.
    """

    def edit(text: str, rng: Generator) -> str:
        parts = words(text)
        slots = _choose_slots(parts, rate, rng)
        if not slots:
            return text
        return "".join(_substitute(masked_model(model), parts, slots))

    return edit_each(texts, rate, seed, edit)
