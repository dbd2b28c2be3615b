"""The sections on the paper's result under its own, aware detector."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from experiments.aware_rows import ALPHA, EDITED
from experiments.paper import BASELINES, OTHER_SEEDS, POLICY
from experiments.report.placement import flagged_table
from experiments.report.tables import cell, rows, table
from experiments.store import ROOT
from wmlib.display import plot_pairs, use_style
from wmlib.evaluation.judge import perplexity_rise
from wmlib.evaluation.metrics import Estimate, mean, rate
from wmlib.evaluation.summary import means

SEEDS = [POLICY, *OTHER_SEEDS]
RESAMPLES = 1000


def texts(scheme: str = POLICY, attack: str = "none") -> pd.DataFrame:
    return rows("paper").query("scheme == @scheme and attack == @attack")


def paper() -> str:
    records = []
    for attack, name in {"none": "Untouched", EDITED: "22% of words deleted"}.items():
        some = texts(attack=attack)
        records.append(
            {
                f"{len(some)} texts": name,
                "Found by the preset": cell(rate(some.detected), ".1%"),
                "By the weighted test alone": cell(rate(some.p_aware <= ALPHA), ".1%"),
                "By the blind test alone": cell(rate(some.p_blind <= ALPHA), ".1%"),
                "Weighted z": cell(mean(some.z_aware), ".1f"),
                "Blind z": cell(mean(some.z_blind), ".1f"),
                "Under a wrong key": cell(rate(some.p_wrong_key <= ALPHA), ".1%"),
            }
        )
    some = texts()
    costs = {
        "Density": cell(mean(some.density), ".3f"),
        "Perplexity rise": f"{perplexity_rise(some.nll_rise):+.2%}",
        "By the writer's own lights": f"{perplexity_rise(some.own_rise):+.2%}",
        "Nats a text": cell(mean(some.kl), ".0f"),
        "Repetition": cell(mean(some.repetition), ".3f"),
    }
    return f"{table(records)}\n\n{table([costs])}"


def race() -> pd.DataFrame:
    """Every arm's rows on the prompts that all share. `score` is the z of the better of the arm's two tests."""
    data = rows("paper").query("key == 0")
    by_arm = data.groupby(["scheme", "attack"])
    is_weighted_better = by_arm.z_aware.transform("mean") >= by_arm.z_blind.transform("mean")
    return data.assign(
        score=data.z_aware.where(is_weighted_better, data.z_blind),
        detected=data.p_aware.where(is_weighted_better, data.p_blind) <= ALPHA,
    )


def cost_against(ours: list[str], rival: str, attack: str) -> Estimate:
    """Our rise in surprise as a multiple of a rival's, once each is divided by its z squared.

    A gentle mark's cost grows as z squared, so that makes up for what is left of their difference in detection.
    The interval resamples prompts.
    """
    by_prompt = race().query("attack == @attack").pivot(index="id", columns="scheme")
    prompts = len(by_prompt)
    resamples = np.random.default_rng(0).integers(prompts, size=(RESAMPLES, prompts))
    picks = np.vstack([np.arange(prompts), resamples])  # the sample itself comes first

    def price(arm: str) -> np.ndarray:
        rise, z = (
            np.nanmean(by_prompt[column, arm].to_numpy()[picks], 1) for column in ("nll_rise", "score")
        )
        return rise / z**2

    found, *resampled = np.mean([price(arm) for arm in ours], 0) / price(rival)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return Estimate(float(found), float(low), float(high), int(by_prompt["nll_rise", rival].count()))


def baselines() -> str:
    data = race()
    records = []
    for name in [*SEEDS, *BASELINES]:
        some = data[data.scheme == name]
        clean, edited = some[some.attack == "none"], some[some.attack == EDITED]
        records.append(
            {
                "Placement": clean.about.iloc[0].capitalize(),
                "Density": f"{clean.density.mean():.2f}",
                "Found": cell(rate(clean.detected), ".0%"),
                "z": cell(mean(clean.score), ".1f"),
                "Found, edited": cell(rate(edited.detected), ".0%"),
                "z, edited": cell(mean(edited.score), ".1f"),
                "Nats a text": f"{clean.kl.mean():.0f}",
                "Perplexity rise": cell(perplexity_rise(clean.nll_rise), "+.1%"),
            }
        )
    sides = {"Three seeds": SEEDS} | {f"Seed {seed}": [name] for seed, name in enumerate(SEEDS)}
    multiples = [
        {"The policy's cost, as a multiple of": f"{rival}, at equal z{when}"}
        | {side: cell(cost_against(ours, rival, attack), ".2f") for side, ours in sides.items()}
        for rival in ("constant", "entropy gate")
        for attack, when in {"none": "", EDITED: " after the edits"}.items()
    ]
    return f"{table(records)}\n\n{table(multiples)}"


def large_texts(scheme: str, attack: str = "none") -> pd.DataFrame:
    return rows("paper_large").query("scheme == @scheme and attack == @attack")


def paper_large() -> str:
    records = []
    for name in rows("paper_large").scheme.unique():
        clean, edited = large_texts(name), large_texts(name, EDITED)
        records.append(
            {
                "Placement": clean.about.iloc[0].capitalize(),
                "Texts": len(clean),
                "Density": cell(mean(clean.density), ".2f"),
                "Found": cell(rate(clean.detected), ".0%"),
                "Weighted z": cell(mean(clean.z_aware), ".1f"),
                "Found, edited": cell(rate(edited.detected), ".0%"),
                "The same, by the weighted test alone": cell(rate(edited.p_aware <= ALPHA), ".0%"),
                "Nats a text": f"{clean.kl.mean():.0f}",
                "Perplexity rise": cell(perplexity_rise(clean.nll_rise), "+.1%"),
                "By the writer's own lights": cell(perplexity_rise(clean.own_rise), "+.1%"),
                "Under a wrong key": f"{(clean.p_wrong_key <= ALPHA).sum()} of {len(clean)}",
            }
        )
    return table(records)


def aware_false_positives() -> str:
    return flagged_table(rows("aware_false_positives"))


def latency() -> str:
    records = []
    for (job, count, tokens), times in rows("latency").groupby(["job", "texts", "tokens"], sort=False):
        record = {"Job": job.capitalize(), "Texts": count, "Tokens": tokens}
        record["Time, as a multiple"] = cell(mean(times.marked / times.plain), ".2f")
        if job == "writing":
            record["The policy's part"] = cell(mean(times.policy / times.plain), "+.1%")
        records.append(record)
    return table(records)


def paper_figure() -> None:
    use_style()
    found = means(race().query("attack == 'none'"), ["score", "nll_rise"]).loc[[POLICY, *BASELINES]]
    _, ax = plt.subplots(figsize=(7, 3))
    ax.axvline(0.019, color="black", linestyle=":", linewidth=1, label="the paper's rise (published)")
    plot_pairs(found.nll_rise, found.score, ax=ax)
    ax.xaxis.set_major_formatter(lambda x, _: f"{x:.0%}")
    ax.set(xlabel="rise in perplexity, under GPT-2 Medium", ylabel="detection score (σ)", ylim=(0, None))
    ax.set(title="GPT-2 small, 312 tokens of news, aware detectors")
    plt.savefig(ROOT / "docs" / "paper.png", metadata={"Software": None})
