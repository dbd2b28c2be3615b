import io
import json
import subprocess
import sys

import pytest

import wmlib
from wmlib.cli import main
from wmlib.corpora import articles

TEXT = " A first paragraph, with a comma.\n\nAnd a second one; it runs on for a few more words."


@pytest.fixture
def run(monkeypatch, capsys):
    monkeypatch.setenv("WMLIB_KEY", "from the environment")

    def run(*argv, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        main([*map(str, argv)])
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
    assert [hit["detected"] for hit in run("detect", *options, "--key", "wrong", stdin=piped)] == [
        False,
        False,
    ]
    assert "environment" not in piped.decode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", TEXT),
        ("windows.TXT", "\ufeff" + TEXT.replace("\n", "\r\n") + "\r\n"),
        ("notes.md", TEXT + "\n"),
        ("rows.jsonl", json.dumps({"Text": TEXT})),
        ("sheet.csv", f'id;TEXT\r\n7;"{TEXT}"\r\n'),
    ],
)
def test_every_kind_of_input_gives_the_same_verdict(run, tmp_path, name, content):
    (expected,) = wmlib.scheme("guided", "from the environment").detect(TEXT)
    (tmp_path / name).write_bytes(content.encode())
    piped = ["--format", "csv"] if name.endswith("csv") else []
    for (row,) in (run("detect", tmp_path / name), run("detect", *piped, stdin=content.encode())):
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
    code = "import sys, wmlib.cli; wmlib.cli._parser().format_help(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_message_goes_in_and_comes_out(run, monkeypatch):
    monkeypatch.setattr("wmlib.models.cpu_has_bfloat16", lambda: False)  # the same text on every CPU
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
    text, options = "\n\n".join(articles()[:3]), ["--scheme", "remark", "--message", "0xA5"]
    (row,) = run("rewrite", *options, "--seed", 0, stdin=text.encode())
    assert row["unchanged"] < row["passages"] == 18 and row["text"].count("\n\n") == 2
    assert run("detect", *options, stdin=json.dumps(row).encode())[0]["detected"]
    with pytest.raises(SystemExit, match="only as a model writes it"):
        run("rewrite", "--scheme", "greenlist", stdin=b"A text.")
