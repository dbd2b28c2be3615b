"""The paper's result on GPT-2 small: its policy and its baselines, each under an aware detector.

It takes about three core-hours without bfloat16. To share the work among cores, run different --arms or --batches
side by side: they fill one cache, from which a last run with neither writes the table.
"""

from functools import cache, partial
from typing import Any

import pandas as pd

import wmlib
from experiments import baselines, store
from experiments.aware_rows import ALPHA, Entrant, batch_rows
from experiments.traces import DELETED, NEWS_LENGTH
from experiments.train_paper import trained
from wmlib.evaluation.judge import Judge
from wmlib.models.causal import shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement import recipes
from wmlib.placement.policy import load_policy

BATCH = 42
POLICY = "policy"
OTHER_SEEDS = {"policy, seed 1": 1, "policy, seed 2": 2}
BASELINES = ["entropy gate", "constant", "every 5th"]
ON_REQUEST = ["supervised", "random"]  # baselines that --arms runs, and the stored table lacks
BATCHES = {POLICY: 12} | dict.fromkeys([*OTHER_SEEDS, *BASELINES], 1)  # each batch has a key of its own
JUDGED = {"every 5th": 14}  # it costs so much that a few texts settle it; of other arms, the judge reads all
SETTINGS = {
    "alpha": ALPHA,
    "judged": JUDGED,
    "batch": BATCH,
    "batches": BATCHES,
    "length": NEWS_LENGTH,
    "deleted": DELETED,
}


@cache
def made(arm: str) -> tuple[wmlib.AwareWatermark, str]:
    """An arm's scheme, and its settings in words."""
    if arm == POLICY:
        preset: Any = wmlib.scheme("guided", "unused", preset="paper", alpha=ALPHA)
        return preset, "the shipped policy, of seed 0"
    if arm in OTHER_SEEDS:
        policy, _ = trained(OTHER_SEEDS[arm])
        parts = baselines.Arm(recipes.paper_carrier(), policy.likeliest, policy.weights, arm)
    else:
        parts = baselines.tuned(arm, load_policy(recipes.WEIGHTS / "paper.safetensors"))
    return wmlib.AwareWatermark("unused", *parts[:3], alpha=ALPHA), parts.about


def main() -> None:
    parser = store.options(__doc__)
    parser.add_argument("--arms", nargs="+", choices=[*BATCHES, *ON_REQUEST], metavar="ARM")
    parser.add_argument("--batches", nargs="+", type=int)
    parser.add_argument("--no-judge", action="store_true", help="leave the slowest step for later")
    args = parser.parse_args()
    corpus = store.prompts(args, BATCH * max(BATCHES.values()))
    weights = [store.weights_checksum(name) for name in store.PAPER_WEIGHTS]  # every arm follows from them

    tables = []
    for arm in args.arms or BATCHES:
        entrant = Entrant(arm, GPT2, partial(made, arm), inputs=weights)
        judged = 0 if args.no_judge else JUDGED.get(arm, BATCH)
        for number in args.batches or range(BATCHES.get(arm, 1)):
            if part := corpus[number * BATCH : (number + 1) * BATCH]:
                tables.append(batch_rows(entrant, part, number, judged))
    if not (args.arms or args.batches or args.no_judge):
        models = {"model": shared_model(GPT2), "judge": Judge().model}
        store.save(args, "paper", pd.concat(tables), weights=store.PAPER_WEIGHTS, **models, **SETTINGS)


if __name__ == "__main__":
    main()
