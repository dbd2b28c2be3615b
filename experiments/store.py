"""What the experiments share: their options, the test prompts, and how results are stored in `data/`."""

import argparse
import json
import math
import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from safetensors.torch import load_file

import wmlib
from wmlib._plumbing.storage import checksum
from wmlib.corpora import Corpus
from wmlib.evaluation.harness import Attack, compare
from wmlib.evaluation.judge import Judge
from wmlib.models.causal import LanguageModel
from wmlib.placement.recipes import WEIGHTS

ROOT = Path(__file__).parents[1]
DATA, CACHE = ROOT / "data", ROOT / ".cache"
KEYS = [f"evaluation key {i}" for i in range(4)]  # public, and used for nothing else: training draws its own
SKIPPED = "(skipped)"
PAPER_WEIGHTS = ("paper", "paper-nudge", "hidden-gpt2")  # all that the `paper` preset loads


def options(description: str | None, *, corpus: bool = True) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, default=DATA, help="the folder to write results to")
    if corpus:
        about = (
            "a file, hub:NAME or a starter set (the default, with which figures differ from the stored ones)"
        )
        parser.add_argument("--corpus", default="news", help=about)
    return parser


def prompts(args: argparse.Namespace, n: int) -> Corpus:
    """The corpus's first n prompts, or all that it has."""
    return wmlib.load_corpus(args.corpus, limit=n)


def digest(*things: object) -> str:
    return checksum({}, repr(things))


def weights_checksum(name: str) -> str:
    return checksum(load_file(WEIGHTS / f"{name}.safetensors"))


def save(
    args: argparse.Namespace,
    name: str,
    rows: pd.DataFrame,
    *,
    schemes: Mapping[str, wmlib.Scheme] | None = None,
    weights: tuple[str, ...] = (),
    **settings: Any,
) -> None:
    """Write the rows, with no text in them, and beside them all that made them."""
    args.data.mkdir(parents=True, exist_ok=True)
    rows = rows.drop(columns="text", errors="ignore")
    compression: Any = {"method": "gzip", "mtime": 0}
    rows.to_csv(args.data / f"{name}.csv.gz", index=False, float_format="%.5g", compression=compression)
    cpu = torch.cpu.get_capabilities()
    about = {
        "corpus": Path(args.corpus).name if getattr(args, "corpus", None) else None,
        "schemes": {label: repr(mark) for label, mark in (schemes or {}).items()},
        "weights": {weight: weights_checksum(weight) for weight in weights},
        "settings": settings,
        "versions": {package: version(package) for package in ("wmlib", "torch", "transformers")},
        "hardware": f"{cpu['cpu_name']}, {torch.get_num_threads()} threads, Python {platform.python_version()}",
    }
    (args.data / f"{name}.json").write_text(json.dumps(about, indent=1, default=repr) + "\n")


def run(
    lm: LanguageModel, schemes: Mapping[str, wmlib.Scheme], corpus: Corpus, *args: Any, **more: Any
) -> pd.DataFrame:
    """`compare` as the experiments use it: cached, at a forced length, with the evaluation keys in turn.

    Unless asked to `search`, it tests each whole text as it stands, as the papers do.
    """
    defaults = {
        "keys": KEYS,
        "controls": False,
        "search": False,
        "stop_at_eos": False,
        "cache": CACHE / "wmlib",
    }
    return compare(lm, schemes, corpus, *args, **defaults | more)


def run_in_fifties(
    lm: LanguageModel, schemes: Mapping[str, wmlib.Scheme], corpus: Corpus, *args: Any, **more: Any
) -> pd.DataFrame:
    """`run` with a key for each 50 texts. A call for the first 50 or 100 then finds its texts in the cache."""
    keys = KEYS[: max(len(corpus) // 50, 1)]
    return run(lm, schemes, corpus, *args, keys=keys, batch_size=50, keep_steps=True, **more)


def judge_first(n: int, texts: list[wmlib.Generation]) -> dict[str, list[float]]:
    """The judge's columns for the first n texts of a batch. It costs three times as much as writing them."""
    return {
        name: values + [math.nan] * (len(texts) - len(values)) for name, values in Judge()(texts[:n]).items()
    }


def attack_first(n: int, attack: Attack, texts: list[str], seed: int) -> list[str]:
    """A slow attack on the first n texts of a batch. The others become `SKIPPED`."""
    return [*attack(texts[:n], seed=seed), *[SKIPPED] * len(texts[n:])]
