"""The sections on schemes that rewrite."""

from functools import cache

import pandas as pd

from experiments.report import published
from experiments.report.tables import cell, rows, settings, table
from wmlib.evaluation.metrics import Estimate, above_alpha, auroc, mean, rate, share_of_bits, tpr_at_fpr


@cache
def measures(scheme: str, attack: str = "none") -> dict[str, Estimate]:
    """Of one arm's short texts. Where each sentence is a bit, the bit accuracy is that of the sentences."""
    data = rows("rewriting").query("scheme == @scheme and not long")
    marked, human = data[data.marked & (data.attack == attack)], data[~data.marked]
    if human.empty and scheme.startswith("waterfall"):  # κ and the search are no part of the detector
        human = rows("rewriting").query("scheme == 'waterfall' and not long and not marked")
    found = {}
    if "paraphrasers" in scheme or "sentence" in scheme:
        found["bit accuracy"] = share_of_bits((marked.right_votes / marked.votes).fillna(0.5))
    elif marked.bits.notna().all():
        found["bit accuracy"] = share_of_bits(marked.bit_accuracy)
    if len(human):
        found |= {
            "AUROC": auroc(-marked.score, -human.score),
            "TPR at 1%": tpr_at_fpr(-marked.score, -human.score),
        }
    if attack == "none" and marked.changed.any():
        found |= {
            "similarity": mean(marked.similarity),
            "changed only": mean(marked.similarity_changed.dropna()),
        }
        found |= {
            "passages left": mean(marked.unchanged / marked.passages),
            "words changed": mean(marked.changed),
        }
        found |= {"bits a text": mean(marked.votes)} if marked.votes.notna().all() else {}
    return found


def _cells(scheme: str, names: list[str], attack: str = "none") -> dict[str, str]:
    found = measures(scheme, attack)
    shares = {"TPR at 1%": ".0%", "passages left": ".0%", "words changed": ".0%", "bits a text": ".1f"}
    return {name[0].upper() + name[1:]: cell(found.get(name), shares.get(name, ".3f")) for name in names}


def _theirs(values: tuple[float | None, ...]) -> str:
    return " / ".join("–" if value is None else f"{value:.3f}" for value in values)


def rewriters() -> str:
    first = ["bit accuracy", "AUROC", "TPR at 1%", "similarity"]
    names = [*published.CLEAN, "paraphrasers, advt", "m-bit", "p-nlw"]
    theirs = {name: _theirs((*values[:3], values[4])) for name, values in published.CLEAN.items()}
    found = [{"Scheme": name, **_cells(name, first), "Published": theirs.get(name)} for name in names]
    second = ["bits a text", "changed only", "passages left", "words changed"]
    return f"{table(found)}\n\n{table([{'Scheme': name, **_cells(name, second)} for name in names])}"


def rewriters_attacked() -> str:
    return table(
        [
            {
                "Scheme": name,
                "Attack": attack,
                **_cells(name, [*published.MEASURES[:3]], attack),
                "Published": _theirs(theirs),
            }
            for name, both in published.ATTACKED.items()
            for attack, theirs in zip(("translation", "paraphrase"), both)
        ]
    )


def training_or_search() -> str:
    hows = {"One sample": ", no search", "With search": ""}
    return table(
        [
            {"Bit accuracy": name}
            | {how: cell(measures(name + end)["bit accuracy"], ".3f") for how, end in hows.items()}
            for scheme in ("remark", "paraphrasers")
            for name in (scheme, f"{scheme}, untrained")
        ]
    )


def waterfall() -> str:
    data, about = rows("rewriting").query("marked"), settings("rewriting")
    arms = {f"κ = {k}, one draft": f"waterfall, no search, kappa {k}" for k in about["kappas"]}
    arms["κ = 6, 16 drafts (the default)"] = "waterfall"
    sweep = [
        {"": label, **_cells(arm, ["AUROC", "similarity", "words changed"])} for label, arm in arms.items()
    ]
    tried = (
        data[~data.attack.isin(["translation", "paraphrase"])].groupby("attack", sort=False).scheme.agg(set)
    )
    attacked = [
        {"AUROC": attack}
        | {
            n: cell(measures(n, attack)["AUROC"], ".3f")
            for n in ("waterfall", "waterfall, context 1", "m-bit", "p-nlw")
            if n in some
        }
        for attack, some in tried.items()
    ]
    long = data.query("scheme == 'waterfall' and long")
    cosines, sines = (rate(long[(long.sent >= 128) == sine].bit_accuracy == 1) for sine in (False, True))
    seconds = about["seconds"]
    return (
        f"{table(sweep)}\n\n{table(attacked)}\n\nFrom the long documents, the whole message came back for "
        f"{cosines:.0%} of the cosines and {sines:.0%} of the sines. On one core, verifying a short text takes "
        f"{1000 * seconds['verify']:.1f} ms (published: 35). Searching 10,000 IDs and all 256 messages in a long "
        f"one takes {seconds['identify']:.1f} s, and {'finds' if seconds['owner found'] else 'misses'} the owner."
    )


def _flagged(human: pd.DataFrame, alpha: float) -> str:
    count = int((human.p_value <= alpha).sum())
    notes = ", **above α**" * above_alpha(count, len(human), alpha) + ", not resolved" * (
        len(human) * alpha < 10
    )
    return f"{count} of {len(human)}{notes}"


def verification() -> str:
    data = rows("rewriting")
    return table(
        [
            {
                "Scheme": name,
                "Long: verified": f"{rate(long.detected):.0%}",
                "Long: read blind": f"{long.trusted.astype(float).mean():.0%}"
                if long.bits.notna().all()
                else "",
                "Short: verified": f"{short.detected.mean():.0%}",
                "Short: says too short": f"{short.too_short.astype(float).mean():.0%}"
                if long.bits.notna().all()
                else "",
                "Wrong messages": int(arm.wrong.eq(True).sum()),
                **{
                    f"Human flagged at {alpha:.1%}": _flagged(arm[~arm.marked], alpha)
                    for alpha in (0.01, 0.001)
                },
            }
            for name, arm in data.groupby("scheme", sort=False)
            if len(long := arm.query("marked and long"))
            for short in [arm.query("marked and not long and attack == 'none'")]
        ]
    )


def provenance() -> str:
    data = rows("provenance")
    return table(
        [
            {"Fine-tuned on": text, "Tested with": "the owner's ID" if right else "another ID"}
            | {
                f"{row.epochs} epochs": f"{row.score:.1f} (p = {row.p_value:.1g}, {row.n_scored} words)"
                for row in some.itertuples()
            }
            for (text, right), some in data.groupby(["trained_on", "right_id"], sort=False)
        ]
    )
