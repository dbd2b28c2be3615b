"""The sections on schemes that carry a message."""

from experiments.report.published import MESSAGES, SIZES
from experiments.report.tables import cell, rows, table
from wmlib.evaluation.judge import perplexity_rise
from wmlib.evaluation.metrics import above_alpha, mean, rate
from wmlib.evaluation.summary import means, recovery


def seconds(scheme: str, bits: int) -> str:
    timed = rows("decoding_time").query("scheme == @scheme and bits == @bits")
    return "".join(f"{taken:.2g}" for taken in timed.seconds)


def trellis() -> str:
    data = rows("messages")
    found = recovery(data, ["scheme", "bits", "attack"]).sort_index()
    ours = data[data.scheme.str.startswith("trellis")]
    records = [
        {
            "Scheme": scheme,
            "Bits": bits,
            "Match rate": f"{found.match[scheme, bits, 'none']:.0%}",
            "`message` set and right": cell(found.right[scheme, bits, "none"], ".0%"),
            "Match rate, 10% of words replaced": cell(found.match[scheme, bits, "replace 10%"], ".0%"),
            "Seconds to decode": seconds(scheme, bits),
        }
        for scheme, bits in ours[["scheme", "bits"]].drop_duplicates().to_numpy()
    ]
    averaged, direct = (
        perplexity_rise(ours[ours.attack == "none"][column]) for column in ("nll_rise_averaged", "nll_rise")
    )
    return (
        f"{table(records)}\n\nAt 96 bits, the per-step rise in perplexity is {averaged:+.2%} "
        f"with each step's q averaged over 512 random messages, and {direct:+.1%} from the one message sent."
    )


def slides() -> str:
    clean = rows("messages").query(
        "attack == 'none' and not scheme.str.contains('trellis|no code|no balance')"
    )
    found, records = recovery(clean, ["scheme", "bits"]).sort_index(), []
    for (scheme, bits), row in found.iterrows():
        published = dict(zip(SIZES, MESSAGES.get(scheme, "").split("; ")))
        if scheme != "segments" or bits >= 32:
            records.append(
                {
                    "Scheme": scheme,
                    "Bits": bits,
                    "Match rate": f"{row.match:.0%}",
                    "Bit accuracy": cell(row.bit_accuracy, ".1%"),
                    "Seconds": seconds(scheme.removesuffix(", hard"), bits),
                    "Published": published.get(bits, ""),
                }
            )
    costs = means(clean.query("bits == 20 and scheme != 'segments, hard'"), ["kl", "nll_rise"])
    prices = [
        {
            "Scheme, at 20 bits": scheme,
            "Nats a text": cell(row.kl, ".0f"),
            "Perplexity rise": f"{row.nll_rise:+.0%}",
        }
        for scheme, row in costs.iterrows()
    ]
    most = rows("decoding_time").megabytes.max()
    return f"{table(records)}\n\n{table(prices)}\n\nNo decoder allocated more than {most:.0f} MB."


def attack_chart() -> str:
    data = rows("messages").query(
        "attack != 'wrong key' and (bits == 20 or scheme == 'trellis' and bits == 64)"
    )
    match = recovery(data.query("scheme not in ['cyclic-shift', 'ctwl-vanilla']")).match
    records = [
        {"Scheme": scheme.replace("trellis", "trellis, 64 bits"), "Texts": match[scheme, "none"].n}
        | {attack.capitalize(): cell(estimate, ".0%") for attack, estimate in match[scheme].items()}
        for scheme in match.index.unique("scheme")
    ]
    bound = mean(data.edit_bound.dropna())
    return f"{table(records)}\n\nAt 20 bits, the edit bound averages {bound:.1f} tokens (published: 17)."


def trust() -> str:
    data, records = rows("messages"), []
    for scheme, human in rows("message_false_positives").groupby("scheme", sort=False):
        own = data[data.scheme.str.split(",").str[0].str.removesuffix(" on SmolLM2") == scheme]
        marked, wrong_key = own[own.attack != "wrong key"], own[own.attack == "wrong key"]
        record = {"Scheme": scheme}
        for alpha in (0.01, 0.001):
            flagged = human.p_value <= alpha
            verdict = " **above α**" * above_alpha(int(flagged.sum()), len(human), alpha)
            record[f"Human, α = {alpha}"] = cell(rate(flagged), ".1%") + verdict
        if len(own):
            record["Wrong key, α = 0.001"] = f"{wrong_key.detected.sum()} of {len(wrong_key)}"
            record["Wrong `message`"] = f"{marked.wrong.sum()} of {len(marked)}"
            record["In the worst cell"] = (
                f"{marked.groupby(['scheme', 'bits', 'attack']).wrong.mean().max():.0%}"
            )
        records.append(record)
    return table(records)


def balance() -> str:
    data = rows("balance")
    found = recovery(data, ["scheme", "delta"])
    costs = means(data, ["nll_rise", "score"], ["scheme", "delta"])
    return table(
        [
            {
                "Scheme": scheme,
                "δ": delta,
                "Perplexity rise": cell(cost.nll_rise, "+.1%"),
                "Score (σ)": cell(cost.score, ".1f"),
                "Match rate": f"{found.match[scheme, delta]:.0%}",
            }
            for (scheme, delta), cost in costs.iterrows()
        ]
    )
