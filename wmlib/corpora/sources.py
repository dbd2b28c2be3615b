"""Prompts for a model to continue, and human text to compare its output with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import islice
from pathlib import Path
lazy from pydoc_data.topics import topics

lazy import datasets

from wmlib.corpora.records import KINDS, MissingColumnError, read_records, read_text

STARTERS = ("news", "dialogue", "stories")
PROMPT_WORDS = 30
HUB_LIMIT = 100
HUB_SETS = {  # id: (configuration, column)
    "abisee/cnn_dailymail": ("3.0.0", "article"),
    "allenai/c4": ("realnewslike", "text"),
    "euclaise/writingprompts": (None, "story"),
    "AlekseyKorshuk/persona-chat": (None, "utterances"),
}


@dataclass(frozen=True)
class Corpus:
    """Prompts with their ids and, where the source has them, their human continuations (`texts`)."""

    name: str
    ids: list[str]
    prompts: list[str]
    texts: list[str] | None

    def __len__(self) -> int:
        return len(self.prompts)

    def __getitem__(self, rows: slice) -> Corpus:
        if not isinstance(rows, slice):
            raise TypeError("a Corpus takes a slice, as in corpus[:5]; for single prompts use corpus.prompts")
        texts = None if self.texts is None else self.texts[rows]
        return Corpus(self.name, self.ids[rows], self.prompts[rows], texts)

    def __repr__(self) -> str:
        return f"Corpus({self.name!r}, {len(self)} prompts{'' if self.texts is None else ' with texts'})"


def load_corpus(source: str | Path, *, limit: int | None = None, column: str | None = None) -> Corpus:
    """Load the first `limit` prompts of a starter set, of "hub:<id>", or of a text, JSON or CSV file.

    The starter sets, "news", "dialogue" and "stories", are model-written and have no continuations.
    In a file, `column` names the prompts, except that "text" means whole documents. On the Hub it names
    whole documents. A document's first 30 words become the prompt, and the rest is the text.

    >>> load_corpus("news", limit=5)
    Corpus('news', 5 prompts)
    """
    if limit is not None and limit < 1:
        raise ValueError(f"limit must be at least 1, not {limit}")
    if isinstance(source, str) and source.startswith("hub:"):
        name = source.removeprefix("hub:")
        records = list(islice(_hub_records(name, column), limit or HUB_LIMIT))
    else:
        name, records = Path(source).name, _file_records(source, column)[:limit]
    if not records:
        raise ValueError(f"{source} holds no prompts")
    for record in records:
        if not record["prompt"].strip():
            raise ValueError(f"{source}: the prompt with id {record['id']} is empty; fill it in or remove it")
    texts = [r.get("text", "") for r in records]
    ids, prompts = [r["id"] for r in records], [r["prompt"] for r in records]
    return Corpus(name, ids, prompts, texts if any(texts) else None)


def articles() -> list[str]:
    """Sixteen short news reports, model-written and invented, for the schemes that rewrite."""
    content = (resources.files("wmlib") / "prompts" / "articles.jsonl").read_text()
    return [record["text"] for record in read_records(content, "jsonl", "text", source="articles")]


def python_docs(words: int = 150) -> list[str]:
    """Distinct, non-overlapping passages of `words` words from Python's human-written reference manual."""
    if words < 1:
        raise ValueError(f"words must be at least 1, not {words}")
    # Whole sections recur under several topics, so repeated paragraphs go before the text is cut up.
    paragraphs = (" ".join(p.split()) for topic in topics.values() for p in topic.split("\n\n"))
    stream = " ".join(dict.fromkeys(paragraphs)).split()
    starts = range(0, len(stream) - words + 1, words)
    return list(dict.fromkeys(" ".join(stream[i : i + words]) for i in starts))


def _split_document(document: str) -> dict[str, str]:
    """Cut a document after its first words, so that prompt + text is the document."""
    cut = max((word.end() for word in islice(re.finditer(r"\S+", document), PROMPT_WORDS)), default=0)
    return {"prompt": document[:cut], "text": document[cut:]}


def _file_records(source: str | Path, column: str | None) -> list[dict[str, str]]:
    if source in STARTERS:
        kind, content = "jsonl", (resources.files("wmlib") / f"prompts/{source}.jsonl").read_text()
    elif (suffix := Path(source).suffix.lower()) in KINDS:
        kind, content = KINDS[suffix], read_text(source)
    else:
        choices = f"{', '.join(STARTERS)}, hub:<id>, or a file ending in {', '.join(KINDS)}"
        raise ValueError(f"unknown corpus {str(source)!r}; use {choices}")
    missing = []
    for name in [column.strip().lower()] if column else ["prompt", "text"]:
        try:
            records = read_records(content, kind, name, source=str(source))
        except MissingColumnError as error:
            missing.append(error)
        else:
            return [
                r | (_split_document(r[name]) if name == "text" else {"prompt": r[name]}) for r in records
            ]
    raise ValueError(f"{missing[0]}; name the column 'prompt' or 'text', or pass column=")


def _split_chat(utterances: list[dict[str, list[str]]]) -> dict[str, str]:
    """The opening turns of a Persona-Chat dialogue, laid out like the starter ones, and B's true reply."""
    exchange = utterances[:2][-1]  # The second exchange has three turns of history.
    turns = [
        f"{'AB'[i % 2]}: {turn}\n" for i, turn in enumerate(exchange["history"]) if "__ SILENCE" not in turn
    ]
    return {"prompt": "".join(turns) + "B:", "text": " " + exchange["candidates"][-1]}


def _hub_records(name: str, column: str | None) -> Iterator[dict[str, str]]:
    config, usual = HUB_SETS.get(name, (None, None))
    column = column or usual
    if column is None:
        raise ValueError(f"hub:{name} needs column=, the name of the column that holds its documents")

    for number, row in enumerate(datasets.load_dataset(name, config, split="train", streaming=True), 1):
        if column == usual == "utterances":
            record = _split_chat(row[column])
        elif column == usual == "story":
            record = {"prompt": row["prompt"].strip(), "text": "\n" + row[column]}
        elif isinstance(row.get(column), str):
            record = _split_document(row[column])
        else:
            raise ValueError(f"hub:{name}, row {number}: no text in {column!r} (columns: {', '.join(row)})")
        yield record | {"id": str(row.get("id", number))}
