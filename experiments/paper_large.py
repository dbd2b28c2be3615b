"""The paper's result on its own model, GPT-2 Large, with the nudge at layer 20 and at the last layer.

It takes about three core-hours without bfloat16, and 11 GB. To share the work among cores, run different --arms or
--batches side by side: they fill one cache, from which a last run with neither writes the table.
"""

from functools import cache, partial

import pandas as pd

import wmlib
from experiments import store
from experiments.aware_rows import ALPHA, Entrant, batch_rows
from experiments.traces import DELETED, NEWS_LENGTH, Replay, edited_copies, starter_traces
from experiments.train_paper import trained
from wmlib.evaluation.judge import Judge
from wmlib.models.causal import shared_model
from wmlib.placement import recipes
from wmlib.placement.fitting import learn_layer
from wmlib.placement.hidden import Hidden
from wmlib.placement.nudge import tune_nudge
from wmlib.placement.policy import Policy
from wmlib.placement.replay import Traces

MODEL, LAYERS, BATCH, BATCHES = "openai-community/gpt2-large", 36, 32, 2
LAST, INNER = "policy, last layer", "policy, layer 20"
ARMS = {LAST: LAYERS, INNER: 20}
TRACES, FITTED = 64, 48  # starter texts in the replay, and those of them that a carrier is fitted to
SETTINGS = {
    "alpha": ALPHA,
    "arms": ARMS,
    "batch": BATCH,
    "batches": BATCHES,
    "deleted": DELETED,
    "traces": [TRACES, FITTED],
    "ppo": recipes.AWARE_PPO,
}


@cache
def traces() -> Traces:
    return starter_traces(TRACES, MODEL, NEWS_LENGTH)


@cache
def carrier(layer: int) -> Hidden:
    """A carrier that is fitted to one layer. At the last, it is then tuned as GPT-2 small's is."""
    path = store.CACHE / f"hidden-large-{store.digest(traces(), FITTED, layer)}.safetensors"
    if not path.exists():
        fitted = learn_layer(shared_model(MODEL), traces()[:FITTED], layer)
        (tune_nudge(fitted, traces(), recipes.NUDGE_GATE) if layer == LAYERS else fitted).save(path)
    return Hidden.load(path, layer)


@cache
def policy() -> Policy:
    """The policy, which is trained on a replay at the last layer, and serves both."""
    replay = Replay(traces(), edited_copies(traces(), DELETED, MODEL))
    return trained(0, replay, carrier(LAYERS))[0]


def made(arm: str) -> tuple[wmlib.AwareWatermark, str]:
    """An arm's scheme, and its settings in words."""
    parts = carrier(ARMS[arm]), policy().likeliest, policy().weights
    return wmlib.AwareWatermark("unused", *parts, model=MODEL, alpha=ALPHA), arm


def main() -> None:
    parser = store.options(__doc__)
    parser.add_argument("--arms", nargs="+", choices=ARMS, metavar="ARM")
    parser.add_argument("--batches", nargs="+", type=int)
    args = parser.parse_args()
    corpus = store.prompts(args, BATCH * BATCHES)

    tables = []
    for arm in args.arms or ARMS:
        entrant = Entrant(arm, MODEL, partial(made, arm), inputs=store.digest(MODEL, SETTINGS["traces"]))
        for number in args.batches or range(BATCHES):
            tables.append(batch_rows(entrant, corpus[number * BATCH : (number + 1) * BATCH], number, BATCH))
    if not (args.arms or args.batches):
        store.save(args, "paper_large", pd.concat(tables), model=MODEL, judge=Judge().model, **SETTINGS)


if __name__ == "__main__":
    main()
