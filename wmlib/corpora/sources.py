"""Prompts for a model to continue, and human text to compare its output with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple
lazy from pydoc_data.topics import topics

lazy import datasets

from wmlib.corpora._fields import MissingColumnError, Record, plain_name
from wmlib.corpora.records import KINDS, read_records, read_text

STARTERS = ("news", "dialogue", "stories")  # the sets of prompts that come with wmlib
PROMPT_WORDS = 30  # of a whole document, those that become its prompt
HUB_LIMIT = 100  # rows to take from the Hub, unless a limit is given


class HubSet(NamedTuple):
    """How to read a data set on the Hugging Face Hub."""

    configuration: str | None = None  # which of its versions to load, if it has several
    column: str | None = None  # the one that holds its texts


HUB_SETS = {
    "abisee/cnn_dailymail": HubSet("3.0.0", "article"),
    "allenai/c4": HubSet("realnewslike", "text"),
    "euclaise/writingprompts": HubSet(column="story"),
    "AlekseyKorshuk/persona-chat": HubSet(column="utterances"),
}


@dataclass(frozen=True)
class Corpus:
    """Prompts with their ids and, where the source has them, their human continuations (`texts`)."""

    name: str  # of the starter set, the file or the data set
    ids: list[str]  # one for each prompt: the source's own, or else its number
    prompts: list[str]  # what a model is to continue
    texts: list[str] | None  # what followed each prompt in the source, or None if nothing followed any

    def __len__(self) -> int:
        return len(self.prompts)

    def __getitem__(self, rows: slice) -> Corpus:
        if not isinstance(rows, slice):
            raise TypeError("a Corpus takes a slice, as in corpus[:5]; for single prompts use corpus.prompts")
        texts = None if self.texts is None else self.texts[rows]
        return Corpus(self.name, self.ids[rows], self.prompts[rows], texts)

    def __repr__(self) -> str:
        with_texts = "" if self.texts is None else " with texts"
        return f"Corpus({self.name!r}, {len(self)} prompts{with_texts})"


def load_corpus(source: str | Path, *, limit: int | None = None, column: str | None = None) -> Corpus:
    """Load the first `limit` prompts of a starter set, of "hub:<id>", or of a text, JSON or CSV file.

    Of a whole document, the first 30 words become the prompt, and the rest is the text.

    Args:
        source: A starter set ("news", "dialogue" or "stories", which are model-written and have no
            continuations), "hub:" and the id of a data set on the Hugging Face Hub, or the path of a file.
        limit: The most prompts to load. By default, all of a file or a starter set, and 100 from the Hub.
        column: In a file, the column of prompts, except that "text" means whole documents. By default it is
            "prompt", or else "text". On the Hub, the column of whole documents.

    >>> load_corpus("news", limit=5)
    Corpus('news', 5 prompts)
    """
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    if isinstance(source, str) and source.startswith("hub:"):
        name = source.removeprefix("hub:")
        records = list(islice(_hub_records(name, column), limit or HUB_LIMIT))
    else:
        name = Path(source).name
        records = _file_records(source, column)[:limit]

    if not records:
        raise ValueError(f"{source} holds no prompts")
    for record in records:
        if not record["prompt"].strip():
            raise ValueError(f"{source}: the prompt with id {record['id']} is empty; fill it in or remove it")
    ids = [record["id"] for record in records]
    prompts = [record["prompt"] for record in records]
    texts = [record.get("text", "") for record in records]
    return Corpus(name, ids, prompts, texts if any(texts) else None)


def articles() -> list[str]:
    """Sixteen short news reports, model-written and invented, for the schemes that rewrite."""
    records = read_records(_packaged("articles"), "jsonl", "text", source="articles")
    return [record["text"] for record in records]


def python_docs(words: int = 150) -> list[str]:
    """Distinct, non-overlapping passages from Python's human-written reference manual.

    Args:
        words: How many words each passage has.
    """
    if words < 1:
        raise ValueError(f"words must be at least 1, not {words}")
    paragraphs = []
    for topic in topics.values():
        for paragraph in topic.split("\n\n"):
            paragraphs.append(" ".join(paragraph.split()))
    # Whole sections recur under several topics, so repeated paragraphs go before the text is cut up.
    all_words = " ".join(dict.fromkeys(paragraphs)).split()
    starts = range(0, len(all_words) - words + 1, words)
    passages = [" ".join(all_words[start : start + words]) for start in starts]
    return list(dict.fromkeys(passages))


def _packaged(name: str) -> str:
    """The content of one of the JSON Lines files that come with wmlib."""
    return (resources.files("wmlib") / "prompts" / f"{name}.jsonl").read_text()


def _split_document(document: str) -> Record:
    """Cut a document after its first words, so that prompt + text is the document."""
    first_words = list(islice(re.finditer(r"\S+", document), PROMPT_WORDS))
    cut = first_words[-1].end() if first_words else 0
    return {"prompt": document[:cut], "text": document[cut:]}


def _kind_and_content(source: str | Path) -> tuple[str, str]:
    """The kind of a starter set or a file, as `read_records` names it, and all that it holds."""
    if source in STARTERS:
        return "jsonl", _packaged(str(source))
    suffix = Path(source).suffix.lower()
    if suffix not in KINDS:
        choices = f"{', '.join(STARTERS)}, hub:<id>, or a file ending in {', '.join(KINDS)}"
        raise ValueError(f"unknown corpus {str(source)!r}; use {choices}")
    return KINDS[suffix], read_text(source)


def _file_records(source: str | Path, column: str | None) -> list[Record]:
    """The records of a starter set or a file, each with a "prompt"."""
    kind, content = _kind_and_content(source)
    names_to_try = [plain_name(column)] if column else ["prompt", "text"]
    errors = []
    for name in names_to_try:
        try:
            records = read_records(content, kind, name, source=str(source))
        except MissingColumnError as error:
            errors.append(error)
            continue
        for record in records:
            if name == "text":
                record.update(_split_document(record["text"]))
            else:
                record["prompt"] = record[name]
        return records
    raise ValueError(f"{errors[0]}; name the column 'prompt' or 'text', or pass column=")


def _hub_records(name: str, column: str | None) -> Iterator[Record]:
    """The records of a data set on the Hub, downloaded only as far as they are read."""
    known = HUB_SETS.get(name, HubSet())
    column = column or known.column
    if column is None:
        raise ValueError(f"hub:{name} needs column=, the name of the column that holds its documents")

    is_usual_column = column == known.column
    rows = datasets.load_dataset(name, known.configuration, split="train", streaming=True)
    for number, row in enumerate(rows, 1):
        if is_usual_column and column == "utterances":
            record = _split_chat(row[column])
        elif is_usual_column and column == "story":  # each has a prompt of its own
            record = {"prompt": row["prompt"].strip(), "text": "\n" + row[column]}
        elif isinstance(row.get(column), str):
            record = _split_document(row[column])
        else:
            raise ValueError(f"hub:{name}, row {number}: no text in {column!r} (columns: {', '.join(row)})")
        record["id"] = str(row.get("id", number))
        yield record


def _split_chat(exchanges: list[dict[str, list[str]]]) -> Record:
    """The opening turns of a Persona-Chat dialogue, laid out like the starter ones, and B's true reply."""
    exchange = exchanges[1] if len(exchanges) > 1 else exchanges[0]  # the second has three turns of history
    prompt = ""
    for speaker, turn in zip(cycle("AB"), exchange["history"]):
        if "__ SILENCE" not in turn:
            prompt += f"{speaker}: {turn}\n"
    true_reply = exchange["candidates"][-1]  # the others are decoys
    return {"prompt": prompt + "B:", "text": " " + true_reply}
