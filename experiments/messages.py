"""The multi-bit schemes on 200-token texts: the slides' table and attack chart, and the largest payloads.

About 75 core-minutes. To share the work among cores, run different --cells side by side: they fill one
cache, from which a last run with no --cells writes the table.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch

import wmlib
from experiments import store
from wmlib.evaluation import attacks
from wmlib.evaluation.harness import verdicts
from wmlib.evaluation.judge import Judge
from wmlib.evaluation.rewriting import synonyms
from wmlib.models.causal import shared_model
from wmlib.models.tokenizer import GPT2
from wmlib.placement.replay import ReplayWriter, Traces
from wmlib.writer import seeded

LENGTH, BATCH, JUDGED, SMOL = 200, 50, 12, "HuggingFaceTB/SmolLM2-360M-Instruct"
SLIDES = ("cyclic-shift", "ctwl-vanilla", "mpac", "cohen", "segments")
CELLS: dict[str, dict[str, Any]] = {
    f"trellis {bits}": {"name": "trellis", "bits": bits} for bits in (64, 96, 128)
}
CELLS |= {
    f"{name} {bits}": {"name": name, "bits": bits, "delta": 6}
    for name in SLIDES
    for bits in (12, 16, 20, 24, 32, 48)
    if bits <= {"cyclic-shift": 24, "ctwl-vanilla": 24, "cohen": 32}.get(name, 48)
}
CELLS |= {
    "segments 64": {"name": "segments", "bits": 64, "delta": 6},
    "segments, no code 20": {"name": "segments", "bits": 20, "code": False},
    "segments, no balance 20": {"name": "segments", "bits": 20, "balanced": False},
    "segments, tuned 64": {"name": "segments", "bits": 64, "gamma": 0.25, "context": 2},
    "trellis on SmolLM2 64": {"name": "trellis", "bits": 64, "tokenizer": SMOL},
}
TEXTS = {"cyclic-shift 24": 20, "ctwl-vanilla 24": 20, "trellis on SmolLM2 64": 32}  # otherwise --texts
TEXTS |= dict.fromkeys(["trellis 64", "trellis 96", "trellis 128", "segments 20", "segments 32"], 100)
CHARTED = ("segments 20", "segments, no code 20", "mpac 20", "cohen 20", "trellis 64")
QUICK_ATTACKS = {
    "replace 10%": partial(attacks.replace_words, rate=0.1),
    "delete 10%": partial(attacks.delete_words, rate=0.1),
    "insert 10%": partial(attacks.insert_words, rate=0.1),
    "delete 30%": partial(attacks.delete_words, rate=0.3),
    "paste into 25% human": partial(attacks.copy_paste, rate=0.25),
    "homoglyphs": attacks.homoglyphs,
}
MODEL_ATTACKS = {"synonyms 10%": partial(synonyms, rate=0.1)}


def rise_over_messages(mark: Any, texts: list[wmlib.Generation]) -> dict[str, list[float]]:
    """The judge's per-step rise, with each step's q averaged over 512 random messages on the same prefix.

    Gumbel-max sampling puts all of q on one token, which leaves the plain per-step estimate too noisy to bound.
    """

    def averaged(text: Any) -> wmlib.Generation:
        steps, carrying = text.steps, mark.with_key(mark.key)
        carrying.messages = [
            int.from_bytes(bytes(row)) for row in torch.randint(256, (512, mark.bits // 8)).tolist()
        ]
        parts = (torch.tensor(text.tokens), steps.candidates, steps.p, steps.hidden[:, :0])
        traces = Traces(*(part[None] for part in parts), torch.zeros(0, 0))
        carrying.embed(writer := ReplayWriter(traces, torch.zeros(512, dtype=torch.long), LENGTH))
        return replace(text, steps=steps._replace(q=writer.steps().q.mean(0)))

    with seeded(0):
        return {
            "nll_rise_averaged": store.judge_first(JUDGED, [*map(averaged, texts[:JUDGED]), *texts[JUDGED:]])[
                "nll_rise"
            ]
        }


def read_again(rows: pd.DataFrame, mark: wmlib.Scheme, shift: int = 0) -> pd.DataFrame:
    """The same texts under another decoder, or under the key `shift` places along."""
    keyed = [mark.with_key(key) for key in store.KEYS]
    hits = [keyed[row.key + shift].detect(row.text)[0].as_dict() for row in rows.itertuples()]
    return rows.reset_index(drop=True).assign(**verdicts(mark, hits, list(rows.sent)))


def cell(label: str, mark: Any, run: Callable[..., pd.DataFrame], texts: int) -> pd.DataFrame:
    searching = (
        label.startswith(("cyclic-shift", "ctwl-vanilla")) and mark.bits > 12
    )  # each search takes a while
    rows = run(TEXTS.get(label, texts), {} if searching else QUICK_ATTACKS)
    if label in CHARTED:
        slow = run(BATCH, MODEL_ATTACKS).query("attack != 'none'")
        rows = pd.concat([rows, slow])
    if label in (*(f"{name} 20" for name in SLIDES), "trellis 96"):
        metrics = [partial(store.judge_first, JUDGED)]
        metrics += [partial(rise_over_messages, mark)] * label.startswith("trellis")
        judged = run(BATCH, metrics=metrics).filter(regex="^(id|attack|nll)")
        rows = rows.merge(judged, how="left", on=["id", "attack"])
    more = (
        [] if searching else [read_again(rows.query("attack == 'none'"), mark, 2).assign(attack="wrong key")]
    )
    if mark.name == "segments" and mark.coded:
        hard = wmlib.scheme(key=store.KEYS[0], soft=False, **CELLS[label])
        more.append(read_again(rows, hard).assign(scheme=label.replace("segments", "segments, hard")))
    rows = pd.concat([rows, *more], ignore_index=True)
    if label == "segments 20":
        clean = rows.query("attack == 'none' and scheme == @label")
        rows["edit_bound"] = clean.apply(
            lambda row: mark.with_key(store.KEYS[row.key]).edit_bound(row.text), axis=1
        )
    return rows.assign(scheme=rows.scheme.str.rpartition(" ")[0], id=rows.id.str[:12])


if __name__ == "__main__":
    parser = store.options(__doc__)
    parser.add_argument("--cells", nargs="+", choices=CELLS, metavar="CELL")
    parser.add_argument("--texts", type=int, default=100, help="in a cell that has no target to meet")
    args = parser.parse_args()
    schemes = {label: wmlib.scheme(key=store.KEYS[0], **CELLS[label]) for label in args.cells or CELLS}
    tables = []

    def run(label: str, n: int, *attacks: Any, **more: Any) -> pd.DataFrame:
        lm, corpus = shared_model(CELLS[label].get("tokenizer", GPT2)), store.prompts(args, n)
        return store.run_in_fifties(
            lm, {label: schemes[label]}, corpus, *attacks, new_tokens=LENGTH, search=True, **more
        )

    for label, mark in schemes.items():
        tables.append(rows := cell(label, mark, partial(run, label), args.texts))
        found = (rows.bit_accuracy == 1).groupby([rows.scheme, rows.attack], sort=False).mean().round(2)
        print(
            f"{label}: {found.to_dict()}, {rows.trusted.sum()} trusted, {rows.wrong.sum()} wrong", flush=True
        )
    if not args.cells:
        rows = pd.concat(tables).drop(columns=["sent", "best_guess", "message", "density", "corpus"])
        store.save(args, "messages", rows, schemes=schemes, new_tokens=LENGTH, judge=Judge().model)
