import math
from unittest import mock

import pytest
import torch
from torch import nn

from wmlib._plumbing import progress
from wmlib._plumbing.checkpoints import Run
from wmlib._plumbing.checks import as_strings, check_count, check_length, check_number
from wmlib._plumbing.storage import load_tensors, save_tensors, stamp, unstamp
from wmlib.writer import seeded


def test_a_range_has_its_ends_unless_told_otherwise():
    for end in (0, 1):
        check_number("x", end, 0, 1)
        with pytest.raises(ValueError, match=f"x must be a number strictly between 0 and 1, not {end}"):
            check_number("x", end, 0, 1, ends=False)


@pytest.mark.parametrize("value", [-0.1, math.inf, math.nan, True, "1", None])
def test_what_is_no_finite_number_in_range_is_refused(value):
    with pytest.raises(ValueError, match="x must be a number of at least 0"):
        check_number("x", value, 0)


def test_counts_strings_and_lengths():
    with pytest.raises(ValueError, match="whole number"):
        check_count("x", 2.0)
    assert as_strings("texts", "one") == ["one"]
    with pytest.raises(TypeError, match=r"texts\[1\] is of type int"):
        as_strings("texts", ["one", 2])
    check_length(["abc"], 3)
    with pytest.raises(ValueError, match="4 characters"):
        check_length(["a", "abcd"], 3)


def test_a_file_of_another_kind_or_format_is_refused():
    assert unstamp("policy", stamp("policy", {"width": 3}), "file") == {"width": 3}
    with pytest.raises(ValueError, match="is not a wmlib traces file"):
        unstamp("traces", stamp("policy", {}), "file")
    with pytest.raises(ValueError, match="format version 2"):
        unstamp("policy", '{"kind": "policy", "format": 2}', "file")


@pytest.mark.parametrize(
    ("whole", "damaged"), [(b"ABCD", b"ABCE"), (b"Monday", b"Sunday"), (b"first", b"fixst")]
)
def test_damage_to_values_info_or_names_is_noticed(tmp_path, whole, damaged):
    path = tmp_path / "new" / "file"
    save_tensors(path, "policy", {"first": torch.tensor(list(b"ABCD"), dtype=torch.uint8)}, {"day": "Monday"})
    tensors, info = load_tensors(path, "policy")
    assert (tensors["first"].tolist(), info) == (list(b"ABCD"), {"day": "Monday"})
    path.write_bytes(path.read_bytes().replace(whole, damaged))
    with pytest.raises(ValueError, match="do not match their checksum"):
        load_tensors(path, "policy")


def train(path, steps, killed_at=None, settings=None, editions=None):
    """Fit one small layer to noise. Returns its weights, and the history of the steps."""
    with seeded(0):
        network = nn.Linear(2, 1)
    run = Run(network, 0.1, settings or {"width": 2}, path, editions)

    def step(done):
        if done == killed_at:
            raise KeyboardInterrupt
        run.descend(network(torch.randn(4, 2)).square().mean())
        return {"rate": run.optimizer.param_groups[0]["lr"]}

    history = run.repeat(step, steps, seed=1)
    return network.weight, history


def test_a_killed_run_goes_on_to_the_same_weights(tmp_path):
    expected, _ = train(None, 110)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "run", 110, killed_at=105)
    weights, history = train(tmp_path / "run", 110, killed_at=99)  # a step that it must not take again
    assert torch.equal(weights, expected)
    assert history.iteration.tolist() == list(range(1, 111))


def test_the_rate_falls_in_a_line_and_another_run_is_refused(tmp_path):
    _, history = train(tmp_path / "run", 4, editions={"reward": "a"})
    assert history.rate.tolist() == pytest.approx([0.1, 0.075, 0.05, 0.025])
    with pytest.raises(ValueError, match=r"other settings \(width\)"):
        train(tmp_path / "run", 4, settings={"width": 3}, editions={"reward": "a"})
    with pytest.raises(ValueError, match="an edit to the reward"):
        train(tmp_path / "run", 4, editions={"reward": "b"})


@pytest.fixture
def bars(monkeypatch):
    made = mock.Mock()
    monkeypatch.setattr(progress, "tqdm", made)
    return made


def test_quick_work_makes_no_progress_bar(bars):
    assert list(progress.progress("abc")) == ["a", "b", "c"]
    with progress.progress(total=5) as counter:
        counter.update(3)
    bars.assert_not_called()


def test_slow_work_gets_one_bar_that_starts_where_the_work_is_and_is_closed(bars, monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    assert list(progress.progress("a")) == ["a"]  # once the work is all done, a bar is of no use
    assert list(progress.progress("abc")) == ["a", "b", "c"]
    (made,) = bars.call_args_list
    assert (made.kwargs["initial"], made.kwargs["total"]) == (1, 3)
    assert bars.return_value.mock_calls == [mock.call.update(1), mock.call.update(1), mock.call.close()]
