"""The sections on the trained policies and false positives."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from experiments.report.tables import cell, rows, table
from experiments.store import ROOT
from wmlib.display import BLUE, GREY, ORANGE, plot_estimates, use_style
from wmlib.evaluation.metrics import mean, rate
from wmlib.stats import least_kl

TARGET = 0.978
RULES = {"ppo": "`light`, worth", "constant": "constant, δ", "induction": "backward induction, worth"}


def kl_for_target(arms: pd.DataFrame) -> float:
    """The constant's KL at 97.8%, from a line through its arms: the probit of detection against root KL."""
    means = arms.groupby("setting")[["detected", "kl"]].mean()
    slope, intercept = np.polyfit(means.kl**0.5, stats.norm.ppf(means.detected.clip(upper=0.9995)), 1)
    return float(((stats.norm.ppf(TARGET) - intercept) / slope) ** 2)


def light() -> str:
    data = rows("light")
    records = [
        {
            "α": alpha,
            "Placement": f"{RULES[rule]} {setting:g}",
            "Texts": len(arm),
            "Detected": cell(rate(arm.detected), ".1%"),
            "Nats a text": cell(mean(arm.kl), ".2f"),
        }
        for (alpha, rule, setting), arm in data.groupby(["alpha", "rule", "setting"], sort=False)
    ]
    full = data[data.groupby(["alpha", "rule", "setting"]).key.transform("nunique") == 4].query(
        "alpha == 0.01"
    )

    def ratio(sample: pd.DataFrame) -> float:
        return (
            kl_for_target(sample.query("rule == 'constant'"))
            / sample.query("rule == 'ppo' and setting == 40").kl.mean()
        )

    by_prompt = full[["id", "rule", "setting", "detected", "kl"]].set_index("id")
    rng = np.random.default_rng(0)
    ids = by_prompt.index.unique()
    low, high = np.quantile(
        [ratio(by_prompt.loc[rng.choice(ids, len(ids))]) for _ in range(200)], [0.025, 0.975]
    )
    needed = kl_for_target(full.query("rule == 'constant'"))
    return (
        f"{table(records)}\n\nThe constant needs {needed:.1f} nats for 97.8% at α = 0.01. "
        f"That is **{ratio(full):.2f} times** "
        f"({low:.2f} to {high:.2f}, resampling prompts) what `light` spends at its default worth of 40."
    )


def light_figure() -> None:
    use_style()
    names = {
        "constant": "best constant strength",
        "induction": "backward induction",
        "ppo": "PPO (guided, light)",
    }
    for (rule, arms), colour in zip(
        rows("light").query("alpha == 0.01").groupby("rule"), [ORANGE, "black", BLUE]
    ):
        points = [arm for _, arm in arms.groupby("setting")]
        ax = plot_estimates(
            [a.kl.mean() for a in points], [rate(a.detected) for a in points], color=colour, label=names[rule]
        )
    rates = np.linspace(0.5, 0.9999, 50)
    ax.fill_betweenx(rates, least_kl(rates, 0.01), color=GREY, alpha=0.25, label="impossible for any scheme")
    ax.axhline(TARGET, color="black", linestyle=":", linewidth=1, label="97.8%")
    ax.set(
        xlabel="KL (nats a text of 64 tokens)",
        ylabel="share detected at α = 1%",
        xlim=(0, 18),
        ylim=(0.65, 1.01),
    )
    ax.legend(loc="lower right")
    plt.savefig(ROOT / "docs" / "light.png", metadata={"Software": None})


def robust() -> str:
    records, data = [], rows("robust").query("scheme != 'robust, free length'")
    for (model, scheme, length), arm in data.groupby(["model", "scheme", "length"], sort=False):
        clean = arm[arm.attack == "none"]
        record = {"Model": model.split("/")[1], "Scheme": scheme, "Tokens": length, "Texts": len(clean)}
        record["Nats a text"] = cell(mean(clean.kl), ".1f")
        for attack, attacked in arm.groupby("attack", sort=False):
            record[attack.replace("none", "clean").capitalize()] = cell(rate(attacked.detected), ".1%")
        records.append(record)
    free = rows("robust").query("scheme == 'robust, free length'")
    early = free[free.tokens < 128]
    return (
        f"{table(records)}\n\nWhen the model may end a text early, as it may by default, "
        f"{rate(free.detected):.1%} of texts of up to 128 tokens are detected. "
        f"Of the {len(early)} that ended early, {(~early.detected).sum()} "
        "were missed. A text that is missed says so in its `problem`."
    )


def false_positives() -> str:
    return flagged_table(rows("false_positives"))


def flagged_table(data: pd.DataFrame) -> str:
    """From counts of human texts flagged, by scheme, key and domain."""
    records = []
    for scheme, counts in data.groupby("scheme", sort=False):
        by_key, by_domain = (
            counts.groupby(by)[["texts", "at_1e2", "at_1e3"]].sum() for by in ("key", "domain")
        )
        for alpha, column in ((0.01, "at_1e2"), (0.001, "at_1e3")):
            shares, domains = by_key[column] / by_key.texts, by_domain[column] / by_domain.texts
            above = (
                stats.ttest_1samp(shares, alpha, alternative="greater").pvalue < 0.01
                if shares.any()
                else False
            )
            flagged = mean(shares)
            records.append(
                {
                    "Detector": f"`{scheme}`",
                    "α": f"{alpha:.1%}",
                    "Texts a key": by_key.texts.max(),
                    "Flagged": cell(
                        flagged._replace(low=max(flagged.low, 0))
                        if shares.any()
                        else rate([0] * by_key.texts.sum()),
                        ".3%",
                    ),
                    "Above α?": "**yes**" if above else "no",
                    "Worst key": f"{shares.max():.2%}",
                    "Worst domain": f"{domains.max():.2%} ({domains.idxmax()})" if shares.any() else "",
                }
            )
    return table(records)


def training() -> str:
    histories = {
        name: rows(f"training-{name}")
        for name in (
            "light",
            "robust",
            "paper",
            "paper-blind",
            "paper-as-written",
            "large",
            "remark",
            "paraphrasers",
        )
    }
    return table(
        [
            {
                "Run": f"`{n}`",
                "Iterations": round(h.iteration.iloc[-1] + h.iteration.iloc[0] - 1),
                "Minutes on one core": f"{h.seconds.iloc[-1] / 60:.1f}",
            }
            for n, h in histories.items()
        ]
    )
