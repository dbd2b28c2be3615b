"""Every number in the paper's abstract, results and conclusion, beside what the stored rows say."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from experiments import paper_large
from experiments.arms import FIFTH, GREEN, INNER
from experiments.aware_rows import ALPHA, EDITED
from experiments.report.aware import SEEDS, cost_against, large_texts, texts
from experiments.report.claims import LESS, MORE, NEAR, Line, judged, untestable, without_verdict
from experiments.report.ratings import real
from experiments.report.reproduction import over_seeds, placed, task_scores
from experiments.report.tables import rows, settings
from wmlib.evaluation.judge import perplexity_rise
from wmlib.evaluation.metrics import Estimate, mean, rate
from wmlib.evaluation.placements import CONTRASTS, contrasts, ratio
from wmlib.evaluation.summary import detection, means

SMALL = "small, last layer"
LARGE, INSIDE, ABLATED = "Large, layer 20", "small, layer 7", "small, last layer, 128 tokens, 3 seeds"
BASELINES = {FIFTH: "every 5th token", GREEN: "logit-based"}
EQUAL = "Large, tuned towards the KL of the policy at the last layer"


def read_blind(
    claim: str, claimed: float, found: Estimate, better: int, setup: str, spec: str = ".1%"
) -> Line:
    """A line from a run with a blind detector, which is only a stand-in for the paper's."""
    return without_verdict(judged(claim, claimed, found, better, f"A stand-in detector: {setup}", spec))


def _found(scheme: str, attack: str = "none") -> Estimate:
    return detection(rows("large")).detected[scheme, attack]


def _cost(scheme: str, column: str) -> Estimate:
    return means(rows("large"), [column])[column][scheme]


def _lost(scheme: str, attack: str) -> Estimate:
    return rate(~rows("large").query("scheme == @scheme and attack == @attack").detected)


def _less_one(found: Estimate) -> Estimate:
    return Estimate(found.value - 1, found.low - 1, found.high - 1, found.n)


def _gain_over(other: str) -> Estimate:
    """In detection, seed by seed."""
    shares = rows("ablations").pivot_table("detected", "seed", "scheme")
    return mean(shares["full"] - shares[other])


def headline() -> Iterator[Line]:
    data = texts()
    yield judged("Detected at 1% false positives, news", 0.978, rate(data.detected), MORE, SMALL)
    yield judged("Rise in perplexity", 0.019, perplexity_rise(data.nll_rise), LESS, f"{SMALL}, per step")
    yield judged("Density, which every 5th token matches", 0.2, mean(data.density), LESS, SMALL)
    by_key = rows("aware_false_positives").groupby("key")[["at_1e2", "texts"]].sum()
    flagged = mean(by_key.at_1e2 / by_key.texts)
    yield judged("False positives", 0.01, flagged, LESS, "small, human text, over keys", ".2%")
    yield judged("Kept under attack", 0.89, rate(texts(attack=EDITED).detected), MORE, f"{SMALL}, {EDITED}")
    multiple = cost_against(SEEDS, "every 5th", "none")
    claim = "Rise in perplexity, as a multiple of every 5th token's"
    yield judged(claim, 0.019 / 0.057, multiple, LESS, f"{SMALL}, at equal z, 3 seeds", ".2f")
    yield judged("ROUGE-L", 0.94, mean(data.rougeL_stepwise), MORE, f"{SMALL}, step by step", ".2f")
    found, (words, starts, _, ends) = contrasts(data), CONTRASTS
    often, strongly = found["how often"], found["how strongly"]
    yield judged("Function words are marked more often, by", 0.43, _less_one(often[words]), NEAR, SMALL)
    yield judged("Sentence starts marked, over other words", 12 / 38, often[starts], NEAR, SMALL, ".2f")
    yield judged("Strength in the last fifth over the first", 1.4, strongly[ends], NEAR, SMALL, ".2f")


def abstract() -> Iterator[Line]:
    for arm, setup in {paper_large.INNER: LARGE, paper_large.LAST: "Large, last layer"}.items():
        data, edited = large_texts(arm), large_texts(arm, EDITED)
        yield judged("Detected at 1% false positives, news", 0.978, rate(data.detected), MORE, setup)
        yield judged("Rise in perplexity", 0.019, perplexity_rise(data.nll_rise), LESS, f"{setup}, per step")
        kept = rate(edited.p_aware <= ALPHA)
        yield judged("Kept under attack", 0.89, kept, MORE, f"{setup}, {EDITED}, the weighted test alone")
    yield untestable("Better trade-off than static placement", "12.3%", "The paper defines no such measure")
    worst = min(detection(rows("large")).detected[INNER].drop("none"))
    yield read_blind("Kept under every attack", 0.89, worst, MORE, f"{LARGE}, the worst of four attacks")
    times = rows("latency").query("job == 'writing' and texts == 1")
    added = mean(times.marked / times.plain - 1)
    yield without_verdict(judged("Added latency", 0.083, added, LESS, f"Other hardware: {SMALL}, on a CPU"))
    share = f"{settings('latency')['memory']:.1%} of GPT-2 small's"
    yield untestable("Added memory", "negligible", "No figure is claimed", share)


def detecting() -> Iterator[Line]:
    sizes = "93,000; 162,000; 303,000"
    yield untestable(
        "Training examples", sizes, "A setting. We train on a replay of 64 to 192 starter prompts"
    )
    yield untestable("Parameters; mean lengths", "774M; 312, 156, 487", "Settings, which we follow")
    yield untestable("Iterations to converge", "350 to 400", "Two cores allow 40 to 100; see `--scale paper`")
    pairs = large_texts(paper_large.INNER).merge(large_texts(paper_large.LAST), on="id")
    pairs = pairs.assign(a=pairs.kl_x**0.5, b=pairs.kl_y**0.5)
    claim = "Layer 20 is best: its z for a given KL, over the last layer's"
    yield judged(claim, 1, ratio(pairs, "z_aware_x", "a", "z_aware_y", "b"), MORE, "Large", ".2f")
    for (scheme, name), claimed in zip(BASELINES.items(), (0.893, 0.937)):
        yield read_blind(f"Detected, {name}", claimed, _found(scheme), NEAR, EQUAL)
    for domain, claimed in {"dialogue": 0.969, "stories": 0.972}.items():
        some = placed("domains", INNER).query("domain == @domain")
        yield read_blind(f"Detected, {domain}", claimed, rate(some.detected), MORE, INSIDE)


def ablating() -> Iterator[Line]:
    claims = {"classifier": 0.905, "no attention": 0.947, "detection only": 0.989, "quality only": 0.912}
    for name, claimed in claims.items():
        yield read_blind(f"Detected, {name}", claimed, over_seeds(name, "detected"), NEAR, ABLATED)
    for name, claimed in {"classifier": 0.073, "no attention": 0.031}.items():
        yield read_blind(f"The full policy's lead over {name}", claimed, _gain_over(name), MORE, ABLATED)
    rise = perplexity_rise(rows("ablations").query("scheme == 'detection only'").nll_rise)
    yield read_blind("Rise in perplexity, detection only", 0.087, rise, NEAR, ABLATED)


def placing() -> Iterator[Line]:
    data = texts()
    found, (_, _, breaks, _) = contrasts(data), CONTRASTS
    for kind, name, claimed in [("start", "sentence starts", 0.12), ("middle", "mid-sentence words", 0.38)]:
        yield judged(
            f"Share of {name} marked", claimed, ratio(data, f"{kind}_marks", f"{kind}_steps"), NEAR, SMALL
        )
    yield judged("Change near paragraph breaks", -0.24, _less_one(found["how often"][breaks]), NEAR, SMALL)
    for kind, claimed, (a, b) in [("content", 0.12, (0.31, 2.8)), ("function", 0.68, (2.1, 2.3))]:
        strength = ratio(data, f"{kind}_strength", f"{kind}_marks")
        yield judged(f"Strength on {kind} words", claimed, strength, NEAR, SMALL, ".2f")
        exact = Estimate(*[a / (a + b)] * 3, 1)
        yield judged(f"Beta({a}, {b}) centres on", claimed, exact, NEAR, "Arithmetic: its mean", ".2f")


def quality() -> Iterator[Line]:
    for (scheme, name), claimed in zip(BASELINES.items(), (0.057, 0.034)):
        yield read_blind(f"Rise in perplexity, {name}", claimed, _cost(scheme, "nll_rise"), NEAR, EQUAL)
    judged_texts = placed("large", INNER).dropna(subset="nll")
    points = mean(np.exp(judged_texts.nll) * -np.expm1(-judged_texts.nll_rise))
    yield read_blind("Rise in points of perplexity (0.3 to 0.9)", 0.9, points, LESS, LARGE, ".1f")
    for rouge, claims in {"rougeL": (0.94, 0.88, 0.91), "rouge2": (0.92, 0.86, 0.89)}.items():
        for (scheme, name), claimed in zip(({INNER: "the policy"} | BASELINES).items(), claims):
            for column, how in {rouge: "against the twin", f"{rouge}_stepwise": "step by step"}.items():
                better, label = MORE if scheme == INNER else NEAR, f"ROUGE-{rouge[-1]}, {name}"
                yield read_blind(label, claimed, _cost(scheme, column), better, f"Large, {how}", ".2f")
    others = placed("domains", INNER)
    for name, claimed, domain in [
        ("short texts", 0.91, "dialogue"),
        ("long texts", 0.96, "stories"),
        ("fiction", 0.92, "stories"),
    ]:
        found = mean(others[others.domain == domain].rougeL_stepwise)
        yield read_blind(f"ROUGE-L, {name}", claimed, found, MORE, f"{INSIDE}, {domain}, step by step", ".2f")
    yield untestable("ROUGE-L, scientific articles", "0.95", "None of the paper's three data sets has any")
    spread = f"{placed('large', INNER).rougeL.std():.3f} between prompts"
    yield untestable(
        "Spread of ROUGE over five references", "0.02", "We write one twin for each prompt", spread
    )
    for metric, claimed in {
        "R-2 case 3": 0.87,
        "R-L case 1": 0.83,
        "R-L case 3": 0.86,
        "R-2 case 11": 0.99,
    }.items():
        found = real("SummEval, expert", "system", "scale", "metric")["relevance", metric]
        name, _, n = metric.split()
        claim = f"Figure 3: {name} correlates with people"
        setup = f"A stand-in: SummEval for DUC, system level, references: {n}"
        yield without_verdict(judged(claim, claimed, found, MORE, setup, ".2f"))
    ratings = {
        "Naturalness, against 5.8": "5.7, p = 0.18",
        "Coherence, against 5.7": "5.6, p = 0.22",
        "Informativeness, against 5.8": "5.8, p = 0.46",
        "Naturalness, every 5th token": "5.1, p < 0.01",
        "Coherence, logit-based": "5.4, p = 0.04",
    }
    yield from (
        untestable(*item, "It takes 60 people and 50 pairs each; lesson 17 has the means")
        for item in ratings.items()
    )


def using() -> Iterator[Line]:
    for name, column, share, both in [
        ("Question answering, F1 with the source", "f1_with_source", 0.973, "81.2 against 83.5"),
        ("Summaries, ROUGE-2", "summary_rouge2", 0.982, "0.412 against 0.420"),
        ("Sentiment, accuracy", "accuracy", 93.4 / 94.1, "93.4% against 94.1%, p = 0.17"),
    ]:
        scores = pd.DataFrame(dict(zip("ab", task_scores(INNER, column))))
        yield read_blind(f"{name}: share kept", share, ratio(scores, "a", "b"), MORE, INSIDE)
        reason = "GPT-2 small is too weak at it, marked or not"
        ours = "{:.3f} against {:.3f}".format(*scores.mean())
        yield untestable(name, both, reason, ours)


def attacking() -> Iterator[Line]:
    for attack, claims in {
        "German round trip": (0.112, 0.247, 0.173),
        "synonyms 20%": (0.087, 0.193),
    }.items():
        for (scheme, name), claimed in zip(({INNER: "the policy"} | BASELINES).items(), claims):
            ours = scheme == INNER
            yield read_blind(
                f"Lost to {attack}, {name}",
                claimed,
                _lost(scheme, attack),
                LESS if ours else NEAR,
                LARGE if ours else EQUAL,
            )
    reading = 'reading "detectable" as the abstract\'s 89%'
    yield read_blind(
        "Detectable after 35% deletion, the policy",
        0.89,
        _found(INNER, "delete 35%"),
        MORE,
        f"{LARGE}, {reading}",
    )
    yield read_blind(
        "Detectable after 22% deletion, every 5th token",
        0.89,
        _found(FIFTH, "delete 22%"),
        NEAR,
        f"{EQUAL}, {reading}",
    )


SECTIONS = {
    "The ten main claims": headline,
    "Abstract and conclusion": abstract,
    "Detection": detecting,
    "Ablations": ablating,
    "Placement": placing,
    "Quality": quality,
    "Downstream tasks": using,
    "Attacks": attacking,
}
