"""The slides' tables, cell by cell, beside what the stored rows say."""

from collections.abc import Iterator

from experiments.report import published
from experiments.report.claims import MORE, Line, Verdict, judged, untestable, without_verdict
from experiments.report.messages import seconds
from experiments.report.rewriting import measures
from experiments.report.tables import rows, settings
from wmlib.evaluation.summary import recovery

SCALED = "A stand-in: a frozen small model that swaps words"


def messages() -> Iterator[Line]:
    found = recovery(rows("messages").query("attack == 'none'"), ["scheme", "bits"])
    for scheme, cells in published.MESSAGES.items():
        setup = (
            "A stand-in, on another model"
            if scheme == "cohen"
            else "Another model: GPT-2 small for LLaMA-2-7B"
        )
        sizes = dict(zip(published.SIZES, (cell.split(" / ") for cell in cells.split("; "))))
        for bits, claims in sizes.items():
            for (name, column), claimed in zip(
                {"match rate": "match", "bit accuracy": "bit_accuracy"}.items(), claims
            ):
                label = f"{scheme}, {bits} bits: {name}"
                yield without_verdict(
                    judged(label, float(claimed) / 100, found[column][scheme, bits], MORE, setup)
                )
        ours = ", ".join(seconds(scheme.removesuffix(", hard"), bits) for bits in sizes)
        yield untestable(
            f"{scheme}: seconds to decode", ", ".join(c[2] for c in sizes.values()), "Other hardware", ours
        )


def waterfall() -> Iterator[Line]:
    taken = settings("rewriting")["seconds"]["verify"]
    yield untestable("Seconds to verify", "0.035", "Other hardware", f"{taken:.4f}")
    yield untestable(
        "Seconds to mark: Waterfall, M-BIT, P-NLW", "24.8, 2.97, 147", "Other models and hardware"
    )
    yield untestable("Seconds to verify: M-BIT, P-NLW", "2.61, 148", "Ours are built from a description")
    for attack in ("insert 20%", "delete 20%", "synonyms 20%"):
        found = measures("waterfall", attack)["AUROC"]
        setup = f"{SCALED}; 0.99 is our reading of a plot"
        yield without_verdict(judged(f"AUROC near 1 after {attack}", 0.99, found, MORE, setup, ".3f"))
    for name, claimed in {"SrcMarker": "0.984, 0.726, 0.662", "Waterfall": "0.969, 0.904, 0.718"}.items():
        claim = f"Source code, {name}: pass@10, AUROC, AUROC after attack"
        yield Line(claim, claimed, "", "", "The course does not mark source code", Verdict.NOT_BUILT)


def _cells(scheme: str, attack: str, claims: tuple[float | None, ...]) -> Iterator[Line]:
    found = measures(scheme, attack)
    for name, claimed in zip(published.MEASURES, claims):
        label = f"{scheme}: {name}" + f", after {attack}" * (attack != "none")
        if claimed is None:
            continue
        if name == "TPR at 0.01%":
            yield untestable(label, f"{claimed:.3f}", "2,000 human tests cannot resolve that rate")
        elif name == "similarity":
            yield untestable(
                label, f"{claimed:.3f}", "MiniLM here, and MPNet there", f"{found[name].value:.3f}"
            )
        elif name == "bits a text":
            yield untestable(
                label, f"{claimed:g}", "It follows from the texts' length", f"{found[name].value:.1f}"
            )
        else:
            yield without_verdict(judged(label, claimed, found[name], MORE, SCALED, ".3f"))


def rewriting() -> Iterator[Line]:
    for scheme, claims in published.CLEAN.items():
        yield from _cells(scheme, "none", claims)
    yield untestable("Waterfall at κ = 0.5", "AUROC 0.779", "κ is not comparable on a leash: see our sweep")


def attacked() -> Iterator[Line]:
    for scheme, both in published.ATTACKED.items():
        for attack, claims in zip(("translation", "paraphrase"), both):
            yield from _cells(scheme, attack, claims)
    yield untestable(
        "Every scheme, after Pegasus's paraphrase", "AUROC 0.49 to 0.95", "We ran one paraphraser"
    )
    yield untestable(
        "REMARK at 4 bits, Waterfall at κ = 0.5", "AUROC 0.58 to 0.73", "These were not attacked"
    )


SECTIONS = {
    "Messages": messages,
    "Waterfall": waterfall,
    "Rewriting": rewriting,
    "Rewriting, attacked": attacked,
}
