"""The experiments' timing, on a clock that moves only when a test says so."""

from types import SimpleNamespace

import pytest

from experiments.timing import take_turns, timed


class Clock:
    def __init__(self):
        self.now = 100.0

    def __call__(self):
        return self.now

    def spend(self, seconds):
        self.now += seconds
        return seconds


@pytest.fixture
def clock():
    return Clock()


def test_work_is_done_once_and_timed(clock):
    assert timed(lambda: clock.spend(3), clock=clock) == {"seconds": 3}
    assert clock() == 103


def test_the_models_passes_are_taken_off_and_the_model_is_left_as_it_was(clock):
    model = SimpleNamespace(forward=clock.spend)

    def work():
        assert model.forward(2) == 2
        clock.spend(1)
        model.forward(seconds=4)

    assert timed(work, model, clock=clock) == {"seconds": 7, "outside_model": 1}
    assert model.forward == clock.spend


def test_jobs_take_turns_and_making_their_input_is_not_counted(clock):
    calls = []

    def job(name, factor):
        return lambda size: calls.append((name, clock.spend(factor * size)))

    def rounds():
        for size in (1, 2):
            clock.spend(50)
            yield size

    timings = take_turns({"quick": job("quick", 1), "slow": job("slow", 10)}, rounds(), clock=clock)
    assert calls == [("quick", 1), ("slow", 10), ("quick", 2), ("slow", 20)]
    assert timings == {"quick": [{"seconds": 1}, {"seconds": 2}], "slow": [{"seconds": 10}, {"seconds": 20}]}


def test_each_job_has_its_own_model_watched(clock):
    models = {"inside": SimpleNamespace(forward=clock.spend), "outside": SimpleNamespace(forward=clock.spend)}
    jobs = dict.fromkeys(models, lambda size: models["inside"].forward(size))
    assert take_turns(jobs, [5], models, clock=clock) == {
        "inside": [{"seconds": 5, "outside_model": 0}],
        "outside": [{"seconds": 5, "outside_model": 5}],
    }
