"""Designing a study, and getting its answers back, from sheets and from the form."""

import csv
import io
import zipfile
from collections import Counter
from pathlib import Path

import pytest
import xlsxwriter

import wmlib
from wmlib.display import RatingForm
from wmlib.evaluation.study.collection import collect
from wmlib.evaluation.study.design import CHECK, Study, design
from wmlib.evaluation.study.responses import read_table

NAMES = {"unmarked": "plum", "secretone": "pear", "secrettwo": "lime"}
TEXTS = {
    name: [f"The {fruit} number {i} fell from a tall tree." for i in range(12)]
    for name, fruit in NAMES.items()
}
SCORES = {"plum": 6, "pear": 5, "lime": 3}
HEADINGS = ["rater", "pair", "A fluency", "B fluency", "better"]


@pytest.fixture(scope="module")
def study():
    return design(TEXTS, raters=6, pairs=8, scales=["fluency"], seed=0)


def score(text):
    """What a careful rater makes of a text, from the text alone."""
    return SCORES[text.split()[1]] if any(text in some for some in TEXTS.values()) else 1


def answered(study):
    rows = [(t.rater, t.pair, *map(score, study.shown(t)[1:])) for t in study.trials]
    return [[*row, "A" if row[2] > row[3] else "B"] for row in rows]


def as_csv(rows, **dialect):
    csv.writer(file := io.StringIO(), **dialect).writerows(rows)
    return file.getvalue()


def collected(study, path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return collect(study, path)


def test_the_design_is_balanced_and_seeded(study):
    real = [trial for trial in study.trials if trial.condition != CHECK]
    assert set(Counter((t.rater, t.condition, t.side) for t in real).values()) == {2}
    assert set(Counter((t.item, t.condition, t.side) for t in real).values()) == {1}
    assert len({(t.rater, t.item) for t in study.trials}) == len(study.trials) == 6 * 10
    assert len({t.pair for t in study.trials if t.condition == CHECK}) > 3
    check_sides = Counter((t.rater, t.side) for t in study.trials if t.condition == CHECK)
    assert list(check_sides.values()) == [1] * 12
    assert design(TEXTS, 6, 8, scales=["fluency"], seed=0) == study
    assert design(TEXTS, 6, 8, scales=["fluency"], seed=1) != study


def test_answers_are_unblinded_and_careless_raters_left_out(study, tmp_path):
    rows, careless = answered(study), study.trials[0].rater
    rows = [[*row[:2], 4, 4, "tie"] if row[0] == careless else row for row in rows]
    found = collected(study, tmp_path / "all.csv", as_csv([HEADINGS, *rows]))
    assert found.ratings.groupby("condition").score.agg(set).to_dict() == {
        n: {SCORES[f]} for n, f in NAMES.items()
    }
    assert len(found.ratings) == 5 * 8 * 2 and found.preferences.preferred.tolist() == [0] * 40
    assert found.raters.loc[careless].tolist() == [1, 2, 2, False] and found.raters.kept.sum() == 5


def test_checks_are_judged_on_the_first_scale_and_a_rater_may_fail_some(tmp_path):
    study = design(TEXTS, raters=1, pairs=2, scales=["fluency", "charm"], seed=0)
    careless_check = next(trial for trial in study.trials if trial.condition == CHECK)
    rows = [["rater", "pair", "A fluency", "B fluency", "A charm", "B charm", "better"]]
    for trial in study.trials:
        a, b = (score(text) for text in study.shown(trial)[1:])
        fluency = [b, a] if trial == careless_check else [a, b]
        rows.append([trial.rater, trial.pair, *fluency, 4, 4, f"Text {trial.side}"])
    rows[-1][-1] = "same"

    strict = collected(study, tmp_path / "all.csv", as_csv(rows))
    assert strict.raters.iloc[0].tolist() == [1, 2, 1, False]
    assert strict.ratings.empty and strict.preferences.empty
    lenient = collect(study, tmp_path, may_fail=1)
    assert lenient.ratings.scale.tolist() == ["charm", "fluency"] * 4
    expected = [0.5 if t == study.trials[-1] else 1 for t in study.trials if t.condition != CHECK]
    assert lenient.preferences.preferred.tolist() == expected


def test_a_folders_lock_files_and_spare_copies_are_passed_over(study, tmp_path):
    clean = collected(study, tmp_path / "all.csv", as_csv([HEADINGS, *answered(study)]))
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for name in ("~$all.xlsx", ".~lock.all.csv", "notes.pdf", ".ipynb_checkpoints/all-checkpoint.csv"):
        (tmp_path / name).write_text("no sheet")
    assert collect(study, tmp_path).ratings.equals(clean.ratings)


def test_nothing_that_a_rater_gets_tells_the_condition(study, tmp_path):
    paths = study.save(key=tmp_path / "key.json", sheets_in=tmp_path / "out")
    assert sorted((tmp_path / "out").iterdir()) == paths and Study.load(tmp_path / "key.json") == study
    with zipfile.ZipFile(paths[0]) as book:
        content = b"".join(map(book.read, book.namelist())).decode() + repr(RatingForm(paths[0]))
    assert "pear" in content and not any(word in content for word in [*NAMES, CHECK, "marked"])
    with pytest.raises(ValueError, match="keep it outside"):
        study.save(key=tmp_path / "out" / "key.json", sheets_in=tmp_path / "out")


def test_saving_again_replaces_no_answers_and_no_other_key(study, tmp_path):
    places = {"key": tmp_path / "key.json", "sheets_in": tmp_path / "out"}
    study.save(**places)[0].write_text("filled in")
    assert study.save(**places)[0].read_text() == "filled in"
    with pytest.raises(FileExistsError, match="another study"):
        design(TEXTS, 2, 2).save(**places)


def test_a_study_stored_earlier_still_opens():
    folder = Path(__file__).parent / "stored"
    found = collect(Study.load(folder / "study-key.json"), folder / "study-answers.csv")
    assert found.ratings.groupby("condition").score.mean().to_dict() == {
        n: SCORES[f] for n, f in NAMES.items()
    }


def workbook(rows):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        book.add_worksheet("Notes")
        page = book.add_worksheet()
        for number, row in enumerate(rows, 2):
            page.write_row(number, 1, row)
    return file.getvalue()


def form_export(rows):
    names = ["Timestamp", "Rater", *(f"Pair {n} [{q}]" for n in range(1, 11) for q in HEADINGS[2:])]
    groups = (rows[start : start + 10] for start in range(1, len(rows), 10))
    return as_csv(
        [names, *(["2027/01/04 9:15:02", g[0][0], *(x for row in g for x in row[2:])] for g in groups)]
    )


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("semicolons.csv", lambda rows: "\ufeff" + as_csv(rows, delimiter=";")),
        ("tabs.txt", lambda rows: as_csv(rows, delimiter="\t")),
        ("CASE.CSV", lambda rows: as_csv(rows).swapcase()),
        ("title.csv", lambda rows: as_csv([["Our ratings, week 3"], [], *rows[:9], [""] * 5, *rows[9:], []])),
        ("stacked.csv", lambda rows: as_csv([*rows[:9], rows[0], *rows[9:]])),
        (
            "decimals.csv",
            lambda rows: as_csv(rows, delimiter=";").replace(";6;", ";6,0;").replace(";1;", ";1 ;"),
        ),
        (
            "labels.csv",
            lambda rows: as_csv([[*r[:3], "1 (very poor)" if r[3] == 1 else r[3], r[4]] for r in rows]),
        ),
        ("windows.csv", lambda rows: as_csv([[*row, "café"] for row in rows]).encode("cp1252")),
        ("book.xlsx", workbook),
        ("form.csv", form_export),
    ],
)
def test_a_sheet_as_people_save_it_gives_the_same_tables(study, tmp_path, name, save):
    rows = [HEADINGS, *answered(study)]
    clean = collected(study, tmp_path / "clean.csv", as_csv(rows))
    assert all(a.equals(b) for a, b in zip(clean, collected(study, tmp_path / name, save(rows))))


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        (2, 8, "row 4: a fluency must be a whole number from 1 to 7, not '8'"),
        (2, 0, "from 1 to 7, not '0'"),
        (3, "4.5", "row 4: b fluency must be .* not '4.5'"),
        (3, "4-5", "not '4-5'"),
        *((3, date, f"not '{date}'") for date in ("5-Apr", "5 April", "05-avr.", "4-Mai", "4月5日", "4/5")),
        (3, "4 or 5", "not '4 or 5'"),
        (3, "4 or five", "not '4 or five'"),
        (4, "C", "row 4: better must be A, B or tie"),
        (1, 2, "row 4: pair 2 of R01-.* is also answered in bad.csv, row 3"),
        (0, "R01-0000", "row 4: this study has no rater 'R01-0000'"),
    ],
)
def test_a_bad_answer_is_reported_with_its_row(study, tmp_path, column, value, message):
    rows = answered(study)
    rows[2][column] = value
    with pytest.raises(ValueError, match=message):
        collected(study, tmp_path / "bad.csv", as_csv([HEADINGS, *rows]))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "rater,pair,A fluency\n", "no column 'B fluency'"),
        ("a.csv", "name,score\n", "no row with the headings"),
        ("a.csv", as_csv([HEADINGS]), "there are no scores"),
        ("a.csv", as_csv([HEADINGS, ["R", 1, 4, 5, 4, "A"]]), "row 2: it has more cells"),
        ("a.xlsx", "not a workbook", "is damaged"),
    ],
)
def test_a_bad_file_is_named(study, tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        collected(study, tmp_path / name, content)


def test_bad_designs_are_named():
    written = {name: [wmlib.Generation("text", 0, prompt=name)] for name in ("unmarked", "marked")}
    for texts, pairs, message in [
        (TEXTS, 11, "need 13 prompts, and there are 12"),
        (TEXTS | {"short": ["one"]}, 2, "one text for each prompt"),
        ({"a": ["x"], "b": ["y"]}, 1, "must hold the baseline 'unmarked'"),
        (written, 1, "different prompts"),
    ]:
        with pytest.raises(ValueError, match=message):
            design(texts, 2, pairs)


def test_formulas_and_markup_stay_text(tmp_path):
    odd = ['=HYPERLINK("http://example.org")', "<img src=x onerror=alert(1)> & $5"]
    study = design({"unmarked": odd[:1], "marked": odd[1:]}, 1, 1, checks=0, prompts=["+1"], seed=0)
    (path,) = study.save(key=tmp_path / "key.json", sheets_in=tmp_path / "out")
    assert sorted(read_table(path)[0][2][2:5]) == sorted(["+1", *odd])
    assert b"<f>" not in zipfile.ZipFile(path).read("xl/worksheets/sheet1.xml")
    shown = "".join(box.value for box in RatingForm(path).texts)
    assert "&lt;img src=x onerror=alert(1)&gt; &amp; $5" in shown and "<img" not in shown


def test_the_form_saves_each_click_resumes_and_keeps_raters_apart(study, tmp_path):
    paths = study.save(key=tmp_path / "key.json", sheets_in=tmp_path / "out")
    first, second, other_tab = RatingForm(paths[0]), RatingForm(paths[1]), RatingForm(paths[0])
    for question, answer in zip(HEADINGS[2:], ["7", "2", "A"]):
        first.buttons[question].value = answer
    second.buttons["A fluency"].value = "3"
    other_tab.next.click()
    other_tab.buttons["B fluency"].value = "4"

    resumed = RatingForm(paths[0])
    assert resumed.at == 1 and [buttons.value for buttons in resumed.buttons.values()] == [None, "4", None]
    resumed.back.click()
    resumed.buttons["A fluency"].value = "6"
    assert list(resumed.answers().values()) == ["6", "2", "A", "4"]
    assert second.answers() == {("1", "a fluency"): "3"}
    assert collect(study, tmp_path / "out", may_fail=2).raters.answered.tolist() == [0.15, 0.05, 0, 0, 0, 0]


def test_the_form_shows_each_text_on_its_side_and_names_a_skipped_pair(tmp_path):
    study = design(TEXTS, raters=1, pairs=2, checks=0, scales=["fluency"], points=5, seed=0)
    form = RatingForm(study.save(key=tmp_path / "key.json", sheets_in=tmp_path / "out")[0])
    assert [button.description for button in form.buttons["A fluency"].children] == list("12345")

    def finish_pair():
        for buttons in form.buttons.values():
            buttons.children[0].click()

    form.next.click()
    _, text_a, text_b = study.shown(study.trials[1])
    assert text_a in form.texts[0].value and text_b in form.texts[1].value
    assert form.next.disabled and not form.back.disabled
    finish_pair()
    assert form.status.value == "Pair 2 of 2. 1 finished and saved. Pair 1 is not finished."
    form.back.click()
    finish_pair()
    assert form.status.value.startswith("Pair 1 of 2. 2 finished and saved. Thank you.")
    with pytest.raises(ValueError, match="not a sheet as it was handed out"):
        RatingForm(form.path)


def test_a_rater_who_leaves_the_checks_blank_is_left_out(study, tmp_path):
    shy = study.trials[0].rater
    rows = [row for row, t in zip(answered(study), study.trials) if (t.rater, t.condition) != (shy, CHECK)]
    found = collected(study, tmp_path / "all.csv", as_csv([HEADINGS, *rows]))
    assert found.raters.index[~found.raters.kept].tolist() == [shy] and shy not in set(found.ratings.rater)


def test_a_double_click_keeps_the_answer_and_only_a_saved_one_looks_chosen(study, tmp_path, monkeypatch):
    form = RatingForm(study.save(key=tmp_path / "key.json", sheets_in=tmp_path / "out")[0])
    buttons = form.buttons["A fluency"].children
    buttons[4].click()
    buttons[4].click()
    assert list(form.answers().values()) == ["5"]
    monkeypatch.setattr("wmlib.display.form.write_whole", lambda *_: 1 / 0)
    buttons[1].click()
    assert [button.description for button in buttons if button.button_style] == ["5"]
    assert "not saved" in form.status.value
