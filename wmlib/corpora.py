"""Prompts for a model to continue, and human text to compare its output with."""

import csv
import io
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from importlib import resources
from itertools import islice
from pathlib import Path
from typing import Any
lazy from pydoc_data.topics import topics

lazy import datasets

STARTERS = ("news", "dialogue", "stories")
KINDS = {".txt": "txt", ".jsonl": "jsonl", ".csv": "csv", ".tsv": "csv"}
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


class MissingColumnError(ValueError):
    """The input as a whole lacks the column that was asked for."""


def load_corpus(source: str | Path, *, limit: int | None = None, column: str | None = None) -> Corpus:
    """Load the first `limit` prompts of a starter set, of "hub:<id>", or of a .txt/.jsonl/.csv/.tsv file.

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


def read_text(path: str | Path) -> str:
    """Read a UTF-8 file, dropping a byte-order mark and turning every line ending into a newline."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except FileNotFoundError:
        raise FileNotFoundError(f"{path}: no such file; check the name and the folder") from None
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 text ({error.reason}); save it as UTF-8") from None


def read_records(content: str, kind: str, column: str, *, source: str) -> list[dict[str, str]]:
    """Parse "txt", "jsonl" or "csv" content into records that have at least `column` and "id".

    Field names are lower-cased. JSONL and CSV values are not stripped, because a leading space
    changes how a text is tokenized. `source` names the input in error messages.

    >>> read_records("Prompt;Topic\\nOnce, long ago;myth", "csv", "prompt", source="example")
    [{'prompt': 'Once, long ago', 'topic': 'myth', 'id': '1'}]
    """
    if "\0" in content:
        raise ValueError(f"{source} is not UTF-8 text (it holds NUL bytes); save it as UTF-8")
    # Not splitlines(): that also breaks at characters, such as U+2028, that may occur inside a text.
    lines = io.StringIO(content.removeprefix("\ufeff"), newline=None).readlines()
    column = column.strip().lower()
    if kind == "txt":
        records = [{column: line.strip()} for line in lines if line.strip()]
    elif kind == "jsonl":
        records = _jsonl_records(lines, column, source)
    elif kind == "csv":
        records = list(_csv_records(lines, column, source))
    else:
        raise ValueError(f"kind must be 'txt', 'jsonl' or 'csv', not {kind!r}")
    return [record | {"id": record.get("id") or str(n)} for n, record in enumerate(records, 1)]


def _field_names(names: list[str], where: str) -> list[str]:
    names = [name.strip().lower() for name in names]
    for name in filter(None, names):
        if names.count(name) > 1:
            raise ValueError(f"{where}: two fields are named {name!r}; rename one")
    return names


def _jsonl_records(lines: list[str], column: str, source: str) -> list[dict[str, str]]:
    rows: dict[str, dict[str, Any]] = {}
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"{source}, line {number}"
        try:
            row = json.loads(line)
        except json.JSONDecodeError as error:
            raise ValueError(f"{where}: invalid JSON ({error.msg}); write one object per line") from None
        if not isinstance(row, dict):
            raise ValueError(f'{where}: expected one object per line, such as {{"{column}": "..."}}')
        rows[where] = dict(zip(_field_names(list(row), where), row.values()))
    for where, row in rows.items():
        if not isinstance(row.get(column), str):
            problem = ValueError if any(column in other for other in rows.values()) else MissingColumnError
            raise problem(f"{where}: no string in a field named {column!r} (fields: {', '.join(row)})")
    return [
        {name: v if isinstance(v, str) else json.dumps(v) for name, v in row.items() if v is not None}
        for row in rows.values()
    ]


def _separator(line: str, column: str) -> str | None:
    """The separator that makes `line` a header naming `column`, or None if it is no such header."""
    for separator in "\0\t;,":  # NUL never occurs, so a one-column file keeps the commas in its texts.
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        if column in (cell.strip().lower() for cell in cells):
            return separator
    return None


def _csv_records(lines: list[str], column: str, source: str) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    top = [i for i, line in enumerate(lines) if line.strip(",; \t\n")][:10]
    headers = [(i, separator) for i in top if (separator := _separator(lines[i], column))]
    if not headers:
        found = f"it starts with {lines[top[0]].strip()[:60]!r}" if top else "it is empty"
        raise MissingColumnError(f"{source}: no header row with a column named {column!r} ({found})")
    start, separator = headers[0]
    if len(headers) > 1 and top.index(headers[1][0]) == top.index(start) + 1:
        raise ValueError(f"{source}, line {start + 1}: both this line and the next look like the header")
    if start > top[0]:
        warnings.warn(f"{source}: skipped the title above the header on line {start + 1}", stacklevel=1)
    header = next(csv.reader([lines[start]], delimiter=separator, skipinitialspace=True))
    names = _field_names(header, f"{source}, line {start + 1}")
    width = max(i for i, name in enumerate(names, 1) if name)
    reader = csv.reader(lines[start + 1 :], delimiter=separator, strict=True)
    where = f"{source}, line {start + 2}"
    fix = "put each text in double quotes, and double the quotes inside it"
    unpad = "remove them from the header, and from the rows too if they are padding"
    try:
        for row in reader:
            if [cell.strip().lower() for cell in row] == names:
                raise ValueError(f"{where}: the header is repeated; remove this line")
            if "".join(row).strip():
                if len(row) < width or "".join(row[width:]).strip():
                    raise ValueError(f"{where}: {len(row)} fields, but the header names {width}; {fix}")
                if f"{separator} " in lines[start] and all(cell.startswith(" ") for cell in row[1:]):
                    raise ValueError(f"{where}: spaces after separators may be padding or text; {unpad}")
                yield {name: cell for name, cell in zip(names, row) if name}
            where = f"{source}, line {start + 2 + reader.line_num}"
    except csv.Error:
        raise ValueError(f"{where}: a quote is unclosed or closes in mid-field; {fix}") from None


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
