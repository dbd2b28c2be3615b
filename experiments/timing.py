"""How the benchmarks and the latency experiment time their work."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import partial, wraps
from typing import Any
from unittest import mock

type Clock = Callable[[], float]
type Timing = dict[str, float]  # "seconds", and "outside_model" if a model was watched


def timed(work: Callable[[], object], model: Any = None, *, clock: Clock = time.perf_counter) -> Timing:
    """The seconds that some work takes.

    Args:
        work: What to time. It is called once.
        model: A torch module that the work runs, if the time outside its forward pass is wanted too.
        clock: Gives the time in seconds.
    """
    if model is None:
        start = clock()
        work()
        return {"seconds": clock() - start}

    forward = model.forward
    passes = []  # the seconds of each

    @wraps(forward)  # transformers reads its signature
    def timed_forward(*args: Any, **kwargs: Any) -> Any:
        start = clock()
        output = forward(*args, **kwargs)
        passes.append(clock() - start)
        return output

    with mock.patch.object(model, "forward", timed_forward):
        seconds = timed(work, clock=clock)["seconds"]
    return {"seconds": seconds, "outside_model": seconds - sum(passes)}


def take_turns[Input](
    jobs: Mapping[str, Callable[[Input], object]],
    rounds: Iterable[Input],
    models: Mapping[str, Any] | None = None,
    *,
    clock: Clock = time.perf_counter,
) -> dict[str, list[Timing]]:
    """Time rival jobs in turn, round after round, so that a change in the machine's speed touches them all.

    Args:
        jobs: The rivals, by name. Warm them up first.
        rounds: The input for each round, which every job gets. The time to make it is not counted.
        models: The model that each job runs, if the time outside it is wanted too.
        clock: Gives the time in seconds.

    Returns:
        For each job, its timing in each round.
    """
    timings: dict[str, list[Timing]] = {name: [] for name in jobs}
    for given in rounds:
        for name, job in jobs.items():
            model = models[name] if models else None
            timings[name].append(timed(partial(job, given), model, clock=clock))
    return timings
