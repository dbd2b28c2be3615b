"""The paper's three downstream tasks: is marked text as useful as unmarked text?

Each task turns the rows of its data set into `prompts`, and is itself the metric that scores what a model
writes for them: `compare(lm, schemes, task.prompts, metrics=[task], new_tokens=task.new_tokens)`.
"""

import re
import string
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd
import torch

from wmlib.evaluation.quality import rouge
from wmlib.models.networks import in_batches, network
from wmlib.models.tokenizer import GPT2, load_tokenizer
from wmlib.results import Generation

type Row = Mapping[str, Any]
SOURCE_TOKENS = 400  # of a paragraph or article that go into a prompt
READER = "deepset/roberta-base-squad2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Downstream(ABC):
    """`rows` are mappings, as `datasets` gives them. `tokenizer` is the writer's."""

    fields: tuple[str, ...]  # that a row must have; the first is the source text
    instruction: str  # the prompt for a chat model
    lead_in: str  # the prompt for a model that only continues text
    new_tokens: int

    def __init__(self, rows: Iterable[Row], tokenizer: Any = GPT2) -> None:
        tokenizer, self.rows = load_tokenizer(tokenizer), dict[str, list[Row]]()
        for number, row in enumerate(rows, 1):
            if missing := [name for name in self.fields if name not in row]:
                raise ValueError(f"row {number} lacks {', '.join(missing)}: it has {', '.join(row)}")
            source = tokenizer.decode(tokenizer.encode([row[self.fields[0]].strip()])[0][:SOURCE_TOKENS])
            chats = tokenizer.source.chat_template
            prompt = tokenizer.chat(self.instruction.format(source)) if chats else self.lead_in.format(source)
            self.rows.setdefault(prompt, []).append(dict(row))
        self.prompts = list(self.rows)

    @abstractmethod
    def score(self, text: str, row: Row) -> dict[str, float]:
        """How well what the model wrote serves one row."""

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """For each text, the mean scores of the rows that share its prompt."""
        scores = [
            pd.DataFrame([self.score(t.text, row) for row in self.rows[t.prompt]]).mean() for t in texts
        ]
        return {str(name): column.tolist() for name, column in pd.DataFrame(scores).items()}


@torch.no_grad()
def answer(question: str, context: str, model: str = READER) -> str:
    """The span of `context` that best answers the question, or "" if the model finds none."""
    reader, tokenizer = network("AutoModelForQuestionAnswering", model)
    encoded = tokenizer(question, context, truncation=True, return_tensors="pt")
    out = reader(**encoded.to(reader.device))
    spans = (out.start_logits[0, :, None] + out.end_logits[0]).float().cpu()  # by first and last token
    inside = torch.tensor([part == 1 for part in encoded.sequence_ids()])
    allowed = (inside[:, None] & inside).triu().tril(30)
    allowed[0, 0] = True  # the model points at the start token to say "no answer"
    first, last = divmod(int(spans.masked_fill(~allowed, -torch.inf).argmax()), len(spans))
    return context[encoded.token_to_chars(first).start : encoded.token_to_chars(last).end] if first else ""


def answer_f1(given: str, truth: str) -> float:
    """SQuAD's score: the F1 of two bags of words, less case, punctuation and articles. No answer is "".

    >>> answer_f1("the Scottish Parliament.", "Parliament"), answer_f1("", ""), answer_f1("May", "")
    (0.6666666666666666, 1.0, 0.0)
    """
    plain = (text.lower().translate(str.maketrans("", "", string.punctuation)) for text in (given, truth))
    a, b = (Counter(re.sub(r"\b(a|an|the)\b", " ", text).split()) for text in plain)
    return 2 * (a & b).total() / (a + b).total() if a or b else 1.0


class QuestionAnswering(Downstream):
    """SQuAD 2.0: the model retells a paragraph, and a reader answers the question.

    For `f1` the reader has only the retelling, as in the paper. A model that retells badly scores on little
    but the unanswerable questions. For `f1_with_source` it has the paragraph too, and can only be misled.
    """

    fields = ("context", "question", "answers")
    instruction, lead_in, new_tokens = "Retell this, keeping every fact:\n\n{}", "{}\n\nIn other words,", 128

    def score(self, text: str, row: Row) -> dict[str, float]:
        contexts = {"f1": text, "f1_with_source": f"{row['context']}\n\n{text}"}
        answers = {name: answer(row["question"], context) for name, context in contexts.items()}
        right = row["answers"]["text"] or [""]
        return {name: max(answer_f1(given, truth) for truth in right) for name, given in answers.items()}


class Summaries(Downstream):
    """CNN/DailyMail: the model summarises an article's opening, and ROUGE compares that with its highlights."""

    fields = ("article", "highlights")
    instruction, lead_in, new_tokens = "Summarise this in three sentences:\n\n{}", "{}\n\nTL;DR:", 64

    def score(self, text: str, row: Row) -> dict[str, float]:
        return {f"summary_{name}": value for name, value in rouge(text, row["highlights"]).items()}


def sentiment(texts: list[str], model: str = CLASSIFIER) -> list[int]:
    """1 for each positive text, and 0 for each negative one."""
    classifier, tokenizer = network("AutoModelForSequenceClassification", model)

    def run(batch: list[str]) -> list[int]:
        encoded = tokenizer(batch, truncation=True, padding=True, return_tensors="pt")
        return classifier(**encoded.to(classifier.device)).logits.argmax(-1).tolist()

    return in_batches(run, texts)


class Sentiment(Downstream):
    """SST-2: the model continues a review, and a classifier looks for the review's label in what it wrote.

    For `accuracy_with_source` the classifier also reads the review's own sentence, which mostly settles it.
    """

    fields = ("sentence", "label")
    instruction, lead_in, new_tokens = "Continue this film review:\n\n{}", "Film review: {}", 48

    def score(self, text: str, row: Row) -> dict[str, float]:
        if row["label"] not in (0, 1):
            raise ValueError(
                f"a label must be 0 or 1, not {row['label']!r}: SST-2's test split hides its labels"
            )
        alone, both = sentiment([text, row["sentence"] + text])
        return {"accuracy": float(alone == row["label"]), "accuracy_with_source": float(both == row["label"])}
