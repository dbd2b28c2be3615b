import io
import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

import wmlib
from wmlib.cli import commands, main
from wmlib.corpora import articles, python_docs

STORED = json.loads((Path(__file__).parent / "stored" / "texts.json").read_text())
TEXT = " A first paragraph, with a comma.\n\nAnd a second one; it runs on for a few more words."


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setenv("WMLIB_KEY", "from the environment")
    monkeypatch.setattr(commands, "load_model", wmlib.load_model)  # which conftest makes load GPT-2 only once

    def run(*argv, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        main([str(word) for word in argv])
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return run


def test_generate_pipes_into_detect(run):
    options = ["--scheme", "greenlist", "--set", "delta=5"]
    rows = run(
        "generate", *options, "--new-tokens", 40, "--seed", 0, stdin=b"The council said\n\nOn Monday the\n"
    )
    assert [(row["id"], row["prompt"]) for row in rows] == [("1", "The council said"), ("2", "On Monday the")]
    piped = "\n".join(map(json.dumps, rows)).encode()
    assert [hit["detected"] for hit in run("detect", *options, stdin=piped)] == [True, True]
    with_wrong_key = run("detect", *options, "--key", "wrong", stdin=piped)
    assert [hit["detected"] for hit in with_wrong_key] == [False, False]
    assert "environment" not in piped.decode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TEXT),
        ("windows.TXT", "\ufeff" + TEXT.replace("\n", "\r\n") + "\r\n"),
        ("notes.md", TEXT + "\n"),
        ("rows.jsonl", json.dumps({"Text": TEXT})),
        ("array.json", json.dumps([{"text": TEXT}], indent=2)),
        ("strings.json", json.dumps([TEXT])),
        ("sheet.csv", f'id;TEXT\r\n7;"{TEXT}"\r\n'),
    ],
)
def test_every_kind_of_input_gives_the_same_verdict(run, tmp_path, name, content):
    (expected,) = wmlib.scheme("guided", "from the environment").detect(TEXT)
    (tmp_path / name).write_bytes(content.encode())
    for (row,) in (run("detect", tmp_path / name), run("detect", stdin=content.encode())):
        assert (row["p_value"], row["n_scored"]) == (expected.p_value, expected.n_scored)


def test_saved_settings(run, tmp_path):
    mark = wmlib.scheme("synthid", "from the environment", layers=8)
    mark.save(tmp_path / "s.json")
    (row,) = run("detect", "--settings", tmp_path / "s.json", stdin=TEXT.encode())
    assert row["p_value"] == mark.detect(TEXT)[0].p_value


@pytest.mark.parametrize(
    ("argv", "stdin", "message"),
    [
        (["detect", "--scheme", "nope"], b"x", "unknown scheme 'nope'"),
        (["detect", "absent.txt"], b"", "no such file"),
        (["detect"], b"caf\xe9", "not UTF-8"),
        (["detect", "--set", "preset"], b"x", "NAME=VALUE"),
        (["detect", "--set", "key=1"], b"x", "--key"),
        (["detect", "--settings", "s.json", "--alpha", "0.1"], b"x", "one or the other"),
        (["generate"], b"\n", "the input is empty"),
        (["detect"], b"", "the input is empty"),
        (["detect"], b"text\nOne.\nTwo.", "pass --format csv or txt"),
        (["detect"], b"id,body\n1,One.", "no header row with a column named 'text'"),
        (["locate", "--scheme", "mpac", "--message", "1"], b"x", "to test a claim, use detect"),
        (["generate"], b" word" * 1000, "prompt 0 is too long"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_their_cause(run, argv, stdin, message):
    with pytest.raises(SystemExit, match=message):
        run(*argv, stdin=stdin)


def test_a_missing_key_is_named(run, monkeypatch):
    monkeypatch.delenv("WMLIB_KEY")
    with pytest.raises(SystemExit, match="no key: set the environment variable WMLIB_KEY"):
        run("detect", stdin=b"x")


def test_importing_and_help_do_not_load_torch():
    code = (
        "import atexit, sys, wmlib.cli\n"
        "atexit.register(lambda: print('torch loaded:', 'torch' in sys.modules))\n"
        "wmlib.cli.main()"
    )
    child = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    assert "usage: wmlib" in child.stdout and "torch loaded: False" in child.stdout


def test_alpha_reaches_the_detector(run):
    (usual,) = run("detect", "--scheme", "gumbel", stdin=TEXT.encode())
    (lax,) = run("detect", "--scheme", "gumbel", "--alpha", 0.999, stdin=TEXT.encode())
    assert lax["detected"] and not usual["detected"]


def test_batches_grow_while_the_work_is_quick_and_shrink_when_it_is_slow(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(commands, "time", SimpleNamespace(monotonic=lambda: clock.now))
    texts = list("abcdefghijklmnopqrstuv")
    batches = []
    for batch in commands._growing_batches(texts):
        batches.append("".join(batch))
        if len(batch) == 8:
            clock.now += 1
    assert batches == ["a", "bc", "defg", "hijklmno", "pqrs", "tuv"]


def test_each_batch_of_prompts_has_its_own_random_numbers(run, monkeypatch):
    monkeypatch.setattr(commands, "Sampling", SimpleNamespace(batch_size=1))
    argv = ["generate", "--scheme", "greenlist", "--new-tokens", 6, "--seed", 0]
    first, second = run(*argv, stdin=b"The\nThe")
    assert first["text"] != second["text"]
    assert run(*argv, stdin=b"The") == [first]


def test_a_message_goes_in_and_comes_out(run, monkeypatch):
    monkeypatch.setattr("wmlib.models.causal.cpu_has_bfloat16", lambda: False)  # the same text on every CPU
    options = ["--scheme", "trellis", "--set", "bits=16"]
    (row,) = run(
        "generate", *options, "--message-text", "Al", "--new-tokens", 50, "--seed", 0, stdin=b"On Monday"
    )
    piped = json.dumps(row).encode()
    (hit,) = run("detect", *options, stdin=piped)
    assert (hit["message"], hit["message_text"]) == ("0x416c", "Al")
    claims = [
        run("detect", *options, "--message", claim, stdin=piped)[0] for claim in ("0x416C", 16748, 16749)
    ]
    assert [claim["detected"] for claim in claims] == [True, True, False]
    for argv, error in [
        (["generate", *options], "give either --message or --message-text"),
        (["detect", *options, "--message", "Al"], "for a string use --message-text"),
        (["detect", "--message", 1], "guided carries no message"),
    ]:
        with pytest.raises(SystemExit, match=error):
            run(*argv, stdin=b"Text")


def test_rewrite_pipes_into_detect(run):
    text, options = "\n\n".join(articles()[:8]), ["--scheme", "remark", "--set", "bits=4", "--message", "0xA"]
    (row,) = run("rewrite", *options, "--seed", 0, stdin=text.encode())
    assert row["unchanged"] < row["passages"] and row["text"].count("\n\n") == 7
    assert run("detect", *options, stdin=json.dumps(row).encode())[0]["detected"]
    with pytest.raises(SystemExit, match="only as a model writes it"):
        run("rewrite", "--scheme", "greenlist", stdin=b"A text.")


@pytest.mark.parametrize(
    "piped", ['["One.", "Two."]', '[{"text": "One."}, {"text": "Two."}]', "id,text\n1,One.\n2,Two."]
)
def test_a_piped_table_gets_a_verdict_for_each_row(run, piped):
    assert [row["id"] for row in run("detect", stdin=piped.encode())] == ["1", "2"]


def test_detect_and_locate_say_where_a_passage_is(run):
    marked, human = STORED["guided"]["text"], python_docs(500)
    document = f"{human[0]}{marked} {human[1]}"
    (span,) = run("locate", "--key", "stored", stdin=document.encode())
    (hit,) = run("detect", "--key", "stored", stdin=document.encode())
    for found in (hit, span, *span["passages"]):
        assert found["detected"]
        assert (found["start"], found["end"]) == pytest.approx(
            (len(human[0]), len(human[0] + marked)), abs=150
        )


def test_ctrl_c_keeps_the_finished_rows(run, monkeypatch, capsys):
    detect = wmlib.Scheme.detect

    def interrupted(mark, texts):
        if "last" in texts:
            raise KeyboardInterrupt
        return detect(mark, texts)

    monkeypatch.setattr(wmlib.Scheme, "detect", interrupted)
    with pytest.raises(SystemExit, match="130"):
        run("detect", stdin=b'["first", "last"]')
    assert json.loads(capsys.readouterr().out)["id"] == "1"


def test_a_closed_pipe_ends_the_command_quietly():
    command = [sys.executable, "-c", "from wmlib.cli import main; main()", "detect", "--key", "k"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.close()
        assert child.communicate(b"A text.")[1] == b"" and child.returncode == 141


@pytest.mark.parametrize(
    "argv",
    [
        ["detect", "--key", "hunter", "twotwo"],
        ["--key", "hunter", "detect"],
        ["detect", "--key", "hunter", "--scheme", "hunter"],
        ["detect", "--kye=hunter"],
        ["detect", "--set", "key=hunter"],
        ["generate", "--seed", "hunter"],
    ],
    ids=" ".join,
)
def test_no_error_shows_the_key(run, capsys, argv):
    with pytest.raises(SystemExit) as error:
        run(*argv, stdin=b"x")
    said = f"{error.value} {capsys.readouterr().err}"
    assert "error" in said and "hunter" not in said and "twotwo" not in said


def test_a_line_end_is_no_part_of_the_key_yet_a_text_marked_with_one_is_found(run, monkeypatch, gpt2):
    monkeypatch.setenv("WMLIB_KEY", "k\r")
    (row,) = run("generate", "--scheme", "gumbel", "--new-tokens", 60, "--seed", 0, stdin=b"On Monday the")
    assert wmlib.scheme("gumbel", "k").detect(row["text"])[0].detected
    (stored,) = wmlib.scheme("gumbel", "k\r").generate(gpt2, "On Monday the", new_tokens=60, seed=0)
    (hit,) = run("detect", "--scheme", "gumbel", stdin=stored.text.encode())
    assert hit["detected"]
    (direct,) = wmlib.scheme("gumbel", "k\r").detect(stored.text)
    assert hit["p_value"] == pytest.approx(
        direct.p_value * 10_000, abs=0, rel=1e-6
    )  # the second try is paid for
