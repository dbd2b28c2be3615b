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
from wmlib.models.tokenizer import GPT2, Tokenizer, load_tokenizer
from wmlib.results import Generation

type Row = Mapping[str, Any]
SOURCE_TOKENS = 400  # of a paragraph or article that go into a prompt
ANSWER_REACH = 30  # tokens by which an answer's end may follow its start
READER = "deepset/roberta-base-squad2"
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = re.compile(r"\b(a|an|the)\b")


class Downstream(ABC):
    """A task: the `prompts` made from a data set's rows, and a metric for what a model writes for them.

    Args:
        rows: Mappings that have the task's `fields`, as `datasets` gives them.
        tokenizer: The writer's tokenizer, or its name.
    """

    fields: tuple[str, ...]  # that a row must have; the first is the source text
    instruction: str  # the prompt for a chat model, with {} for the source
    lead_in: str  # the same for a model that only continues text
    new_tokens: int  # that the model should be given to write

    def __init__(self, rows: Iterable[Row], tokenizer: Any = GPT2) -> None:
        tokenizer = load_tokenizer(tokenizer)
        self.rows: dict[str, list[Row]] = {}  # by prompt: several questions may share a paragraph
        for number, row in enumerate(rows, 1):
            missing = [name for name in self.fields if name not in row]
            if missing:
                raise ValueError(f"row {number} lacks {', '.join(missing)}: it has {', '.join(row)}")
            prompt = self._prompt(row, tokenizer)
            self.rows.setdefault(prompt, []).append(dict(row))
        self.prompts = list(self.rows)

    def _prompt(self, row: Row, tokenizer: Tokenizer) -> str:
        """The opening of a row's source text, inside the instruction or the lead-in."""
        whole = row[self.fields[0]].strip()
        (tokens,) = tokenizer.encode([whole])
        source = tokenizer.decode(tokens[:SOURCE_TOKENS])
        if tokenizer.source.chat_template:
            return tokenizer.chat(self.instruction.format(source))
        return self.lead_in.format(source)

    @abstractmethod
    def score(self, text: str, row: Row) -> dict[str, float]:
        """How well what the model wrote serves one row, by the name of each column.

        Args:
            text: What the model wrote for the row's prompt.
            row: The row of the data set.
        """

    def __call__(self, texts: list[Generation]) -> dict[str, list[float]]:
        """For each of `texts`, the mean scores of the rows that share its prompt."""
        means = []
        for text in texts:
            scores = [self.score(text.text, row) for row in self.rows[text.prompt]]
            means.append(pd.DataFrame(scores).mean())
        return {str(name): column.tolist() for name, column in pd.DataFrame(means).items()}


@torch.no_grad()
def answer(question: str, context: str, model: str = READER) -> str:
    """The span of a text that best answers a question, or "" if the model finds none.

    Args:
        question: The question.
        context: The text in which to find the answer.
        model: An extractive reader trained on SQuAD 2.0.
    """
    reader, tokenizer = network("AutoModelForQuestionAnswering", model)
    encoded = tokenizer(question, context, truncation=True, return_tensors="pt")
    output = reader(**encoded.to(reader.device))
    scores = (output.start_logits[0, :, None] + output.end_logits[0]).float().cpu()  # (T, T): first, last

    in_context = torch.tensor([sequence == 1 for sequence in encoded.sequence_ids()])  # 0 is the question
    both_in_context = in_context[:, None] & in_context  # (T, T)
    allowed = both_in_context.triu().tril(ANSWER_REACH)  # first <= last <= first + ANSWER_REACH
    allowed[0, 0] = True  # the model points at the start token to say "no answer"

    best = int(scores.masked_fill(~allowed, -torch.inf).argmax())
    first, last = divmod(best, len(scores))
    if first == 0:
        return ""
    return context[encoded.token_to_chars(first).start : encoded.token_to_chars(last).end]


def _bag_of_words(text: str) -> Counter[str]:
    """A text's words as SQuAD counts them: less case, punctuation and articles."""
    plain = text.lower().translate(_NO_PUNCTUATION)
    return Counter(_ARTICLE.sub(" ", plain).split())


def answer_f1(given: str, truth: str) -> float:
    """SQuAD's score: 2 shared words / (words given + true words), less case, punctuation and articles.

    Args:
        given: The reader's answer, or "" for none.
        truth: A right answer, or "" if the question has none. Two empty answers score 1.

    >>> answer_f1("the Scottish Parliament.", "Parliament"), answer_f1("", ""), answer_f1("May", "")
    (0.6666666666666666, 1.0, 0.0)
    """
    given_words = _bag_of_words(given)
    true_words = _bag_of_words(truth)
    if not given_words and not true_words:
        return 1.0
    shared = (given_words & true_words).total()
    return 2 * shared / (given_words.total() + true_words.total())


class QuestionAnswering(Downstream):
    """SQuAD 2.0: the model retells a paragraph, and a reader answers the question.

    For `f1` the reader has only the retelling, as in the paper. A model that retells badly scores on little
    but the unanswerable questions. For `f1_with_source` it has the paragraph too, and can only be misled.
    """

    fields = ("context", "question", "answers")
    instruction = "Retell this, keeping every fact:\n\n{}"
    lead_in = "{}\n\nIn other words,"
    new_tokens = 128

    def score(self, text: str, row: Row) -> dict[str, float]:
        truths = row["answers"]["text"] or [""]

        def best_f1(context: str) -> float:
            given = answer(row["question"], context)
            return max(answer_f1(given, truth) for truth in truths)

        return {"f1": best_f1(text), "f1_with_source": best_f1(f"{row['context']}\n\n{text}")}


class Summaries(Downstream):
    """CNN/DailyMail: the model summarises an article's opening, and ROUGE compares that with its highlights."""

    fields = ("article", "highlights")
    instruction = "Summarise this in three sentences:\n\n{}"
    lead_in = "{}\n\nTL;DR:"
    new_tokens = 64

    def score(self, text: str, row: Row) -> dict[str, float]:
        scores = rouge(text, row["highlights"])
        return {f"summary_{name}": value for name, value in scores.items()}


def sentiment(texts: list[str], model: str = CLASSIFIER) -> list[int]:
    """1 for each positive text, and 0 for each negative one.

    Args:
        texts: The texts to classify.
        model: A classifier trained on SST-2.
    """
    classifier, tokenizer = network("AutoModelForSequenceClassification", model)

    def run(batch: list[str]) -> list[int]:
        encoded = tokenizer(batch, truncation=True, padding=True, return_tensors="pt")
        logits = classifier(**encoded.to(classifier.device)).logits  # (B, 2)
        return logits.argmax(-1).tolist()

    return in_batches(run, texts)


class Sentiment(Downstream):
    """SST-2: the model continues a review, and a classifier looks for the review's label in what it wrote.

    For `accuracy_with_source` the classifier also reads the review's own sentence, which mostly settles it.
    """

    fields = ("sentence", "label")
    instruction = "Continue this film review:\n\n{}"
    lead_in = "Film review: {}"
    new_tokens = 48

    def score(self, text: str, row: Row) -> dict[str, float]:
        label = row["label"]
        if label not in (0, 1):
            raise ValueError(f"a label must be 0 or 1, not {label!r}: SST-2's test split hides its labels")
        alone, with_source = sentiment([text, row["sentence"] + text])
        return {"accuracy": float(alone == label), "accuracy_with_source": float(with_source == label)}
