import json
from types import SimpleNamespace

import pytest

from wmlib.corpora import Corpus, load_corpus, python_docs
from wmlib.corpora.records import kind_of, read_records, read_text

OPENING = "  ".join(f"w{i}" for i in range(30))
REST = "\nand the rest."


@pytest.fixture
def save(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture
def hub(monkeypatch):
    fake = SimpleNamespace(rows=[], calls=[])

    def load_dataset(*args, **kwargs):
        fake.calls.append((args, kwargs))
        return iter(fake.rows)

    monkeypatch.setattr("wmlib.corpora.sources.datasets", SimpleNamespace(load_dataset=load_dataset))
    return fake


@pytest.mark.parametrize("name", ["news", "dialogue", "stories"])
def test_starters(name):
    corpus = load_corpus(name)
    assert (corpus.name, corpus.texts, len(set(corpus.prompts))) == (name, None, 100)
    assert corpus.ids == [f"{name}-{i:03}" for i in range(1, 101)]
    for prompt in corpus.prompts:
        assert prompt.isascii() and prompt == prompt.strip()
        if name == "dialogue":
            assert [turn[:2] for turn in prompt.split("\n")] == ["A:", "B:", "A:", "B:"]
        else:
            assert 20 <= len(prompt.split()) <= 30


def test_slicing():
    corpus = Corpus("c", ["1", "2", "3"], ["a", "b", "c"], ["x", "y", "z"])
    assert corpus[1:] == Corpus("c", ["2", "3"], ["b", "c"], ["y", "z"])
    assert repr(corpus) == "Corpus('c', 3 prompts with texts)"
    with pytest.raises(TypeError, match="slice"):
        corpus[0]


@pytest.mark.parametrize(
    "name, content",
    [
        ("a.txt", "\ufeffOne, two \r\n\r\nCafé; three"),
        ("a.JSONL", '{"Prompt": "One, two"}\r\n\r\n{"prompt": "Café; three", "id": 2}'),
        ("a.csv", 'id,prompt\n1,"One, two"\n2,Café; three\n'),
        ("a.CSV", '\ufeff ID ; Prompt \r\n1;One, two\r\n;\r\n\r\n2;"Café; three"\r\n'),
        ("a.tsv", "id\tprompt\r1\tOne, two\r2\tCafé; three\r"),
        ("a.csv", "prompt\nOne, two\nCafé; three\n"),
        ("a.csv", 'prompt\n"One, two"\nCafé; three\n'),
        ("a.csv", ',prompt,\n0,"One, two",\n1,Café; three,\n'),
    ],
)
def test_files_as_people_save_them(save, name, content):
    assert load_corpus(save(name, content)) == Corpus(name, ["1", "2"], ["One, two", "Café; three"], None)


def test_title_is_skipped_with_a_warning(save):
    with pytest.warns(UserWarning, match="header on line 3"):
        assert load_corpus(save("a.csv", "My prompts, May\n\nid;prompt\nx;Hi\n")).prompts == ["Hi"]


def test_long_and_multiline_fields(save):
    text = " a\n\nb" * 50_000
    assert load_corpus(save("a.csv", f'prompt,text\nHi,"{text}"\n')).texts == [text]


def test_documents_are_split_without_loss(save):
    path = save("a.jsonl", json.dumps({"text": OPENING + REST}) + '\n{"text": "Too short"}')
    assert load_corpus(path) == Corpus("a.jsonl", ["1", "2"], [OPENING, "Too short"], [REST, ""])


def test_column_and_limit(save):
    path = save("a.csv", "Question,text\nWhy?, Because\nHow?, So\n")
    assert load_corpus(path, column="Question", limit=1) == Corpus("a.csv", ["1"], ["Why?"], [" Because"])


def test_records_keep_their_values():
    content = '\ufeff{"text": " a\u2028b", "id": 0, "key": null}\n{"text": ""}'
    records = read_records(content, "jsonl", "text", source="stdin")
    assert records == [{"text": " a\u2028b", "id": "0"}, {"text": "", "id": "2"}]


@pytest.mark.parametrize(
    "name, content, message",
    [
        ("a.csv", 'id,prompt\n1,"a\nb"\n2,c, d\n', "a.csv, line 4: 3 fields"),
        ("a.csv", 'id, prompt\n1, "a"\n', "line 2: spaces after separators"),
        ("a.csv", "id,prompt\n1\n", "line 2: 1 fields"),
        ("a.csv", 'prompt\nfine\n"open\nnext\n', "line 3: a quote is unclosed"),
        ("a.csv", "prompt,Prompt\na,b\n", "two fields are named 'prompt'"),
        ("a.csv", "Prompt\nid,prompt\n1,a\n", "look like the header"),
        ("a.csv", "id,prompt\n1,a\nid,prompt\n", "line 3: the header is repeated"),
        ("a.csv", "id,body\n1,a\n", "no header row.*column="),
        ("a.csv", "id,prompt\nx,\n", "id x is empty"),
        ("a.jsonl", '{"prompt": "a"}\n{"prompt"', "line 2: invalid JSON"),
        ("a.jsonl", '[["a"]]', "record 1: expected one object"),
        ("a.json", '["a",\n"b"', "line 2: invalid JSON"),
        ("a.jsonl", '{"text": "a"}\n{"prompt": "b", "text": "c"}', "line 1: no string.*'prompt'"),
        ("a.txt", "\n", "holds no prompts"),
        ("a.txt", "Café au lait".encode("cp1252"), "a.txt.*save it as UTF-8"),
        ("a.txt", "Hello".encode("utf-16-le"), "a.txt.*save it as UTF-8"),
        ("a.xlsx", "", "unknown corpus"),
    ],
)
def test_bad_files_name_the_cause(save, name, content, message):
    with pytest.raises(ValueError, match=message):
        load_corpus(save(name, content))


def test_bad_arguments(tmp_path):
    with pytest.raises(FileNotFoundError, match="gone.txt"):
        read_text(tmp_path / "gone.txt")
    with pytest.raises(ValueError, match="news, dialogue, stories"):
        load_corpus("new")
    with pytest.raises(ValueError, match="at least 1"):
        load_corpus("news", limit=0)


@pytest.mark.parametrize(
    "name, config, column",
    [("abisee/cnn_dailymail", "3.0.0", "article"), ("allenai/c4", "realnewslike", "text")],
)
def test_hub_documents(hub, name, config, column):
    hub.rows = [{column: OPENING + REST}] * 150
    assert load_corpus(f"hub:{name}", limit=1) == Corpus(name, ["1"], [OPENING], [REST])
    assert hub.calls == [((name, config), {"split": "train", "streaming": True})]
    assert len(load_corpus(f"hub:{name}")) == 100


def test_hub_stories(hub):
    hub.rows = [{"prompt": "A dragon retires. \n", "story": "She was tired."}]
    corpus = load_corpus("hub:euclaise/writingprompts")
    assert (corpus.prompts, corpus.texts) == (["A dragon retires."], ["\nShe was tired."])


def test_hub_dialogue(hub):
    first = {"history": ["hi"], "candidates": ["wrong", "hello"]}
    second = {"history": ["hi", "hello", "pets?"], "candidates": ["wrong", "a cat"]}
    hub.rows = [{"personality": ["i have a cat"], "utterances": [first, second]}]
    corpus = load_corpus("hub:AlekseyKorshuk/persona-chat")
    assert (corpus.prompts, corpus.texts) == (["A: hi\nB: hello\nA: pets?\nB:"], [" a cat"])


def test_other_hub_sets_need_a_column(hub):
    hub.rows = [{"id": "k", "body": OPENING + REST}]
    assert load_corpus("hub:me/mine", column="body") == Corpus("me/mine", ["k"], [OPENING], [REST])
    with pytest.raises(ValueError, match="needs column="):
        load_corpus("hub:me/mine")
    with pytest.raises(ValueError, match="columns: id, body"):
        load_corpus("hub:me/mine", column="text")


def test_python_docs(monkeypatch):
    passages = python_docs()
    assert len(passages) == len(set(passages)) > 100
    assert {len(passage.split(" ")) for passage in passages} == {150}
    monkeypatch.setattr("wmlib.corpora.sources.topics", {"x": "a  b\nc\n\nd", "y": "a b c\n\na b e"})
    assert python_docs(2) == ["a b", "c d"]


@pytest.mark.parametrize(
    "content, kind",
    [
        ('{"text": "a"}\n{"text": "b"}', "json"),
        ("[1] is a note, and no JSON.", "txt"),
        ("My texts\n\nid; text\n1; a", "csv"),
        ("id,body\n1,a", "csv"),
        ("id,body\nand then prose", "txt"),
        ("Well, a text, like speech, has commas.\nIt does, too.", "txt"),
        ("text", "txt"),
        ("text\nOne, or a story?", None),
    ],
)
def test_the_kind_of_an_input_with_no_name(content, kind):
    assert kind_of(content, "text") == kind


def test_json_values_that_are_no_strings_stay_json():
    records = read_records('["bare", {"TEXT": "a", "tags": [1, true]}]', "json", "text", source="stdin")
    assert records == [{"text": "bare", "id": "1"}, {"text": "a", "tags": "[1, true]", "id": "2"}]
