import pytest

import wmlib
from wmlib.evaluation.downstream import QuestionAnswering, Sentiment, Summaries, answer, answer_f1, sentiment
from wmlib.evaluation.harness import compare

CONTEXT = "The ferry leaves Oban at noon. It is run by Maria Keane, who bought it in 1998."
QUESTIONS = [
    {"context": CONTEXT, "question": "Who runs the ferry?", "answers": {"text": ["Keane", "Maria Keane"]}},
    {"context": CONTEXT, "question": "What is the captain's dog called?", "answers": {"text": []}},
]


def written(task, text):
    return [wmlib.Generation(text, 0.0, prompt=prompt) for prompt in task.prompts]


def test_the_reader_finds_a_span_or_says_that_there_is_none():
    assert [answer(row["question"], CONTEXT) for row in QUESTIONS] == ["Maria Keane", ""]
    assert answer("Who runs the ferry?", "") == ""


def test_f1_by_hand():
    assert answer_f1("An old, old ferry", "the old ferry boat") == pytest.approx(2 * 2 / (3 + 3))


def test_a_retelling_that_loses_the_fact_scores_on_the_unanswerable_question_alone():
    task = QuestionAnswering(QUESTIONS)
    assert len(task.prompts) == 1
    assert task(written(task, " Maria Keane runs the ferry.")) == {"f1": [1.0], "f1_with_source": [1.0]}
    assert task(written(task, " It rained all day.")) == {"f1": [0.5], "f1_with_source": [1.0]}


def test_sentiment_is_read_from_the_continuation():
    assert sentiment(["A wonderful film.", "A dull, lifeless mess."]) == [1, 0]
    task = Sentiment([{"sentence": "a joy .", "label": 1}, {"sentence": "a bore .", "label": 0}])
    assert task(written(task, " I loved it."))["accuracy"] == [1, 0]
    assert task(written(task, ""))["accuracy_with_source"] == [1, 1]


def test_a_task_runs_through_the_harness(tiny):
    task = Summaries([{"article": CONTEXT * 3, "highlights": "Keane runs the ferry"}])
    assert task(written(task, "Keane runs a ferry"))["summary_rouge2"] == [pytest.approx(1 / 3)]
    schemes = {"greenlist": wmlib.scheme("greenlist", "k")}
    table = compare(tiny, schemes, task.prompts, metrics=[task], new_tokens=8, cache=None)
    assert table.marked.tolist() == [True, False] and table.summary_rouge1.between(0, 1).all()


def test_a_chat_model_gets_an_instruction_and_a_long_source_is_cut():
    rows = [{"article": "word " * 5000, "highlights": ""}]
    (prompt,) = Summaries(rows, "HuggingFaceTB/SmolLM2-135M-Instruct").prompts
    assert "Summarise this" in prompt and prompt.endswith("assistant\n") and prompt.count("word") == 400


def test_bad_rows_are_named():
    with pytest.raises(ValueError, match="row 1 lacks highlights: it has article, summary"):
        Summaries([{"article": "a", "summary": "b"}])
    task = Sentiment([{"sentence": "a", "label": -1}])
    with pytest.raises(ValueError, match="a label must be 0 or 1, not -1"):
        task(written(task, "b"))
