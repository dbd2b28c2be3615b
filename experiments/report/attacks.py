"""The sections on attacks and quality."""

import pandas as pd
from scipy import stats

from experiments.report.tables import cell, rows, table
from wmlib.evaluation.summary import detection, means

MAIN = {
    "none": "Clean",
    "German round trip": "Round trip",
    "synonyms 20%": "Synonyms",
    "delete 35%": "Delete 35%",
}
PUBLISHED = {
    "none": "97.8%",
    "German round trip": "88.8%",
    "synonyms 20%": "91.3%",
    "delete 35%": '"detectable"',
}


def targets() -> str:
    data, ours = rows("comparison"), {"guided": "`guided`", "guided, strongest": "`guided`, `edits=0.3`"}
    found, costs = detection(data).detected, means(data, ["nll_rise", "kl"])
    records = [
        {"": name, "The paper (published)": PUBLISHED[attack]}
        | {ours[s]: f"{found[s, attack]:.1%}" for s in ours}
        for attack, name in MAIN.items()
    ]
    rises = {ours[s]: f"{costs.nll_rise[s]:+.2%}" for s in ours}
    records.append({"": "Perplexity rise", "The paper (published)": "+1.9%", **rises})
    records.append({"": "Nats a text"} | {ours[s]: f"{costs.kl[s]:.1f}" for s in ours})
    return table(records)


def schemes() -> str:
    data = rows("comparison")
    found = detection(data)
    costs = means(
        data, ["kl", "nll_rise", "rougeL", "rougeL_stepwise", "repetition", "entropy_kept", "diversity"]
    )
    survival = [
        {
            "Scheme": scheme,
            "Texts": f"{found.detected[scheme, 'none'].n} / {found.detected[scheme, 'synonyms 20%'].n}",
            "Nats a text": f"{cost.kl.value:.0f}",
            **{name: cell(found.detected[scheme, attack], ".0%") for attack, name in MAIN.items()},
            "Twins flagged": cell(found.flagged[scheme, "none"], ".0%"),
        }
        for scheme, cost in costs.iterrows()
    ]
    quality = [
        {
            "Scheme": scheme,
            "Perplexity rise": f"{cost.nll_rise:+.1%}",
            "ROUGE-L, twin": cell(cost.rougeL, ".2f"),
            "ROUGE-L, stepwise": cell(cost.rougeL_stepwise, ".2f"),
            "Repetition": cell(cost.repetition, ".3f"),
            "Entropy kept": cell(cost.entropy_kept, ".2f"),
            "Diversity": cell(cost.diversity._replace(high=min(cost.diversity.high, 1)), ".3f"),
        }
        for scheme, cost in costs.iterrows()
    ]
    twins = means(
        data.query("scheme == 'guided' and not marked").assign(marked=True), ["repetition", "diversity"]
    )
    plain = {name.capitalize(): cell(estimate, ".3f") for name, estimate in twins.iloc[0].items()}
    return f"{table(survival)}\n\n{table([*quality, {'Scheme': 'unmarked', **plain}])}"


def other_attacks() -> str:
    data = rows("comparison").query("scheme == 'guided'")
    found = detection(data, "attack").detected
    effects = means(data, ["changed", "score", "similarity"], "attack")
    return table(
        [
            {
                "Attack": attack,
                "Detected": f"{found[attack]:.1%}",
                "Score (σ)": cell(effect.score, ".1f"),
                "Words changed": f"{effect.changed.value:.0%}",
                "Similarity": cell(effect.similarity, ".2f"),
            }
            for attack, effect in effects.iterrows()
        ]
    )


def peer() -> str:
    data = rows("peer")
    alike = detection(data.assign(detected=data.score >= stats.norm.isf(0.01))).detected.rename("alike")
    both = pd.concat([detection(data), alike, means(data, ["score", "kl"], ["scheme", "attack"])], axis=1)
    return table(
        [
            {
                "Scheme": scheme,
                "Attack": attack,
                "Detected": f"{row.detected:.1%}",
                "By the normal test": cell(row.alike, ".1%"),
                "Score (σ)": cell(row.score, ".2f"),
            }
            | {"Nats a text": cell(row.kl, ".1f")}
            for (scheme, attack), row in both.iterrows()
        ]
    )


def everything() -> str:
    data = rows("everything")
    found, costs = detection(data).detected, means(data, ["kl", "rougeL"])
    return table(
        [
            {
                "Scheme": f"`{name}`",
                "Detected": cell(found[name, "none"], ".0%"),
                "After 20% deletion": cell(found[name, "delete 20%"], ".0%"),
                "Bit accuracy": f"{some.bit_accuracy.mean():.0%}" if some.bits.notna().all() else "",
                "Nats a text": cell(costs.kl[name], ".0f"),
                "ROUGE-L, twin": f"{costs.rougeL[name].value:.2f}",
            }
            for name, some in data[data.attack == "none"].groupby("scheme", sort=False)
        ]
    )
