"""Train a shipped policy on replay, and store its learning curve. After a kill, it goes on from its checkpoint.

On one core, `light` takes 2 minutes, `robust` 5 and `paper-blind` the hour that it is given. That one and
`paper-as-written` are not shipped, and go to the cache. `train_paper` makes the `paper` preset.
"""

from dataclasses import replace

from experiments import store
from experiments.traces import starter_traces, training_traces
from wmlib.placement import recipes
from wmlib.placement.policy import save_policy
from wmlib.placement.training import train
from wmlib.writer import seeded

RECIPES = {
    "light": recipes.light,
    "robust": recipes.robust,
    "paper-blind": recipes.paper_blind,
    "paper-as-written": recipes.paper_as_written,
}

if __name__ == "__main__":
    parser = store.options(__doc__, corpus=False)
    parser.add_argument("preset", choices=RECIPES)
    parser.add_argument("--minutes", type=float, default=60, help="stop after this long")
    args = parser.parse_args()

    traces, held_out = (starter_traces(96),) * 2 if args.preset == "robust" else training_traces()
    with seeded(0):
        policy, task, ppo = RECIPES[args.preset](traces)
    checkpoint, validation = store.CACHE / f"{args.preset}.checkpoint", replace(task, source=held_out)
    history = train(policy, task, ppo, validation=validation, checkpoint=checkpoint, minutes=args.minutes)
    shipped = () if args.preset.startswith("paper") else (args.preset,)
    folder = recipes.WEIGHTS if shipped else store.CACHE
    save_policy(policy, folder / f"{args.preset}.safetensors", iterations=len(history))
    store.save(args, f"training-{args.preset}", history, weights=shipped, task=task, ppo=ppo, seed=0)
