"""Every zero-bit scheme under the paper's attacks, at its own settings and at equal KL. About 2.5 core-hours.

The default `guided` gets 200 texts, of which 100 go through the attacks that run a model. The other rows get
fewer, unless --full is given, which takes about three times as long. To share the work among cores, run
different --arms side by side: they fill one cache, from which a last run with no --arms writes the table.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd

import wmlib
from experiments import store
from experiments.traces import starter_traces
from wmlib.evaluation import attacks
from wmlib.evaluation.cache import Cache
from wmlib.evaluation.networks import similarity
from wmlib.evaluation.quality import StepwiseOverlap, overlap, sample_diversity, variety
from wmlib.evaluation.rewriting import back_translate, synonyms
from wmlib.evaluation.tuning import replayed_kl, solve

LENGTH, BATCH, FPR = 312, 50, 0.01
OWN_SETTINGS = {
    "guided": {"name": "guided"},
    "guided, strongest": {"name": "guided", "edits": 0.3},
    "light": {"name": "guided", "preset": "light"},
} | {name: {"name": name, "alpha": FPR} for name in ("fixed", "greenlist", "synthid", "gumbel")}
# The setting to tune, its upper end, and the rest.
EQUAL_KL = {
    "constant, equal KL": ("strength", 1, {"name": "fixed", "k": 1, "carrier": "tournament"}),
    "fixed, equal KL": ("strength", 1, {"name": "fixed"}),
    "greenlist, equal KL": ("delta", 4, {"name": "greenlist"}),
    "synthid, equal KL": ("strength", 1, {"name": "synthid"}),
    "gumbel, equal KL": ("strength", 1, {"name": "gumbel"}),
}
SIZES = {"guided": (200, 100, 200), "guided, strongest": (100, 100, 20)}  # texts, rewritten, judged
SIZES |= dict.fromkeys(list(EQUAL_KL)[1:], (50, 25, 10))
SMALL = (100, 50, 20)
QUICK_ATTACKS = {
    "delete 10%": partial(attacks.delete_words, rate=0.1),
    "delete 35%": partial(attacks.delete_words, rate=0.35),
    "delete 50%": partial(attacks.delete_words, rate=0.5),
    "insert 35%": partial(attacks.insert_words, rate=0.35),
    "truncate 75%": partial(attacks.truncate, rate=0.75),
    "reorder sentences": attacks.reorder_sentences,
    "paste into 75% human": attacks.copy_paste,
    "homoglyphs": attacks.homoglyphs,
    "invisible characters": attacks.invisible_characters,
    "delete highest 10%": attacks.delete_highest,
}
MODEL_ATTACKS = {"synonyms 20%": synonyms, "German round trip": back_translate}


def make(label: str) -> wmlib.Scheme:
    """An arm's scheme. Equal-KL arms are tuned on a replay of starter news prompts, under a key of their own."""
    if label in OWN_SETTINGS:
        return wmlib.scheme(key=store.KEYS[0], **OWN_SETTINGS[label])
    (setting, top, rest), traces = EQUAL_KL[label], starter_traces(96)[::3]
    kl = replayed_kl(wmlib.scheme("guided", "tuning key"), traces, LENGTH)
    tuned = solve(
        lambda x: replayed_kl(wmlib.scheme(key="tuning key", **rest, **{setting: x}), traces, LENGTH),
        kl,
        (0, top),
    )
    return wmlib.scheme(key=store.KEYS[0], **rest, **{setting: round(tuned, 3)})


def arm(
    run: Callable[..., pd.DataFrame], texts: int, rewritten: int, judged: int, **more: Any
) -> pd.DataFrame:
    """One scheme's rows. The costly measurements are of its first texts, which come back from the cache."""
    quick = run(texts, QUICK_ATTACKS, controls=True, **more)
    costly = {name: partial(store.attack_first, rewritten, attack) for name, attack in MODEL_ATTACKS.items()}
    slow = run(max(rewritten, BATCH), costly, similarity=similarity)
    slow = slow[(slow.attack != "none") & (slow.text != store.SKIPPED)]
    verdicts = run(max(judged, BATCH), metrics=[partial(store.judge_first, judged)])
    keys = ["scheme", "attack", "marked", "id"]
    return pd.concat([quick.merge(verdicts[[*keys, "nll", "nll_rise"]], how="left", on=keys), slow])


if __name__ == "__main__":
    parser = store.options(__doc__)
    parser.add_argument("--arms", nargs="+", choices=[*OWN_SETTINGS, *EQUAL_KL], metavar="ARM")
    parser.add_argument("--full", action="store_true", help="give every row the default's sample sizes")
    args = parser.parse_args()
    lm, corpus, cache = wmlib.load_model(), store.prompts(args, 200), Cache(store.CACHE / "wmlib")
    schemes, tables = {label: make(label) for label in args.arms or [*OWN_SETTINGS, *EQUAL_KL]}, []

    def run(label: str, n: int, *attacks: Any, **more: Any) -> pd.DataFrame:
        return store.run_in_fifties(
            lm, {label: schemes[label]}, corpus[:n], *attacks, new_tokens=LENGTH, **more
        )

    def diverse(mark: wmlib.Scheme | None) -> list[float]:
        prompts, settings = corpus.prompts[:8], {"new_tokens": 48, "stop_at_eos": False, "seed": 0}
        return cache.value((mark, prompts, settings), lambda: sample_diversity(lm, mark, prompts, **settings))

    for label, mark in schemes.items():
        sizes = SIZES["guided"] if args.full else SIZES.get(label, SMALL)
        rows = arm(partial(run, label), *sizes, metrics=[variety, overlap, StepwiseOverlap(lm.tokenizer)])
        for marked, values in {True: diverse(mark), False: diverse(None)}.items():
            first = (rows.attack == "none") & (rows.marked == marked) & rows.id.isin(corpus.ids[:8])
            rows.loc[first, "diversity"] = values
        tables.append(rows.assign(detected=rows.p_value <= FPR, id=rows.id.str[:12]))
        found = tables[-1].query("marked").groupby("attack", sort=False).detected.mean().round(3)
        print(f"{label}: {mark!r}, {rows[rows.marked].kl.mean():.1f} nats, {found.to_dict()}", flush=True)
    if not args.arms:
        weights = ("robust", "light")
        store.save(args, "comparison", pd.concat(tables), schemes=schemes, weights=weights, model=lm, fpr=FPR)
