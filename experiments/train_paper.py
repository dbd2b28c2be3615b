"""Train the `paper` preset: its nudge, and then its policy under three seeds, of which the first is shipped.

Each seed takes about 6 minutes on one core, and goes on from its checkpoint after a kill. To share the work among
cores, run different --seeds side by side, and then once more with none, which stores the curves.
"""

import pandas as pd

from experiments import store
from experiments.traces import NEWS_LENGTH, Replay, paper_replays
from wmlib.placement import recipes
from wmlib.placement.hidden import Hidden
from wmlib.placement.nudge import save_nudge, tune_nudge
from wmlib.placement.policy import Policy, save_policy
from wmlib.placement.training import train
from wmlib.writer import seeded

SETTINGS = {
    "seeds": [0, 1, 2],
    "scale": recipes.AWARE_SCALE,
    "ppo": recipes.AWARE_PPO,
    "gate": recipes.NUDGE_GATE,
}


def trained(
    seed: int, replay: Replay | None = None, carrier: Hidden | None = None
) -> tuple[Policy, pd.DataFrame]:
    """One seed's policy, and its learning curve. The `replay` and `carrier` are GPT-2 small's unless given."""
    others = [] if replay is None else [replay, carrier]
    replay = replay or paper_replays()[0]
    with seeded(seed):
        policy, task, ppo = recipes.paper(replay.traces, carrier, NEWS_LENGTH, replay.copies)
    checkpoint = store.CACHE / f"paper-{store.digest(seed, SETTINGS, *others)}.checkpoint"
    history = train(policy, task, ppo, seed=seed, checkpoint=checkpoint)
    return policy.eval(), history.assign(seed=seed)


def main() -> None:
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("--seeds", type=int, nargs="+", help="train only these, and store nothing")
    parser.add_argument("--nudge", action="store_true", help="first tune the nudge again")
    args = parser.parse_args()
    if args.nudge:
        traces = paper_replays()[0].traces
        tuned = tune_nudge(Hidden.load(recipes.GPT2_HIDDEN), traces, recipes.NUDGE_GATE)
        save_nudge(tuned, recipes.PAPER_NUDGE, placement=repr(recipes.NUDGE_GATE))

    policies, histories = zip(*map(trained, args.seeds or SETTINGS["seeds"]))
    if not args.seeds:
        save_policy(policies[0], recipes.WEIGHTS / "paper.safetensors", iterations=len(histories[0]))
        store.save(args, "training-paper", pd.concat(histories), weights=store.PAPER_WEIGHTS, **SETTINGS)


if __name__ == "__main__":
    main()
