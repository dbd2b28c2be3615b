"""Summaries of the table that `compare` returns. Every cell is an `Estimate`, with its interval and size."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.judge import perplexity_rise
from wmlib.evaluation.metrics import Estimate, auroc, mean, rate, share_of_bits, tpr_at_fpr

type By = str | Sequence[Any]  # what `DataFrame.groupby` takes: column names, or series such as `pd.cut(...)`


def _per_group(rows: pd.DataFrame, by: By, describe: Callable[[pd.DataFrame], dict[str, Estimate]]) -> Any:
    if rows.empty:
        raise ValueError("the table has no rows of marked text to summarise")
    groups = rows.groupby(by if isinstance(by, str) else list(by), sort=False, observed=True)
    return pd.DataFrame([describe(group) for _, group in groups], index=groups.size().index)


def _twin_keys(table: pd.DataFrame) -> list[str]:
    """The columns in which a text and its twin agree. Two corpora may use the same ids."""
    return [name for name in ("scheme", "corpus", "id") if name in table]


def controls(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The unmarked twins of `rows`, as the same scheme's detector saw them."""
    return table[~table.marked].merge(rows[_twin_keys(table)].drop_duplicates())


def detection(table: pd.DataFrame, by: By = ("scheme", "attack"), fpr: float = 0.01) -> pd.DataFrame:
    """The share detected in each group. With controls, also the share of those flagged, and the AUROC.

    With enough controls to set a threshold on, also the true-positive rate at the false-positive rate `fpr`.
    """

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        found, twins = {"detected": rate(rows.detected)}, controls(table, rows)
        if len(twins):
            found |= {"flagged": rate(twins.detected), "auroc": auroc(rows.p_value, twins.p_value)}
        if (len(twins) + 1) * fpr >= 1:
            found["tpr"] = tpr_at_fpr(rows.p_value, twins.p_value, fpr)
        return found

    return _per_group(table[table.marked], by, describe)


def recovery(table: pd.DataFrame, by: By = ("scheme", "attack")) -> pd.DataFrame:
    """For schemes with a message: the best guess's match rate and bit accuracy, and how often `message` is set
    and right, or set and wrong."""

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        trusted, wrong = rows.trusted.astype(bool), rows.wrong.astype(bool)
        found = {"match": rate(rows.bit_accuracy == 1), "bit_accuracy": share_of_bits(rows.bit_accuracy)}
        return found | {"right": rate(trusted & ~wrong), "wrong": rate(wrong)}

    if "bits" not in table:
        raise ValueError("no scheme in this table carries a message")
    return _per_group(table[table.marked & table.bits.notna()], by, describe)


def means(table: pd.DataFrame, columns: Sequence[str], by: By = "scheme") -> pd.DataFrame:
    """The mean of each column in each group, over marked texts: untouched ones, unless `by` has "attack".

    A column of 0s and 1s gets a rate's interval, and "nll_rise" is reported as the relative rise in perplexity.
    """
    columns = as_strings("columns", columns)
    if unknown := [name for name in columns if name not in table]:
        raise ValueError(f"the table has no column {unknown[0]!r}: pass its metric to compare")
    estimators: dict[str, Any] = {
        name: rate if set(table[name].dropna()) == {0, 1} else mean for name in columns
    }
    estimators["nll_rise"] = perplexity_rise

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        values = {name: rows[name].dropna() for name in columns}
        return {name: estimators[name](some) for name, some in values.items() if len(some)}

    attacked = any(
        name == "attack" for name in ([by] if isinstance(by, str) else by) if isinstance(name, str)
    )
    return _per_group(table[table.marked & (attacked | (table.attack == "none"))], by, describe)


def against_twins(table: pd.DataFrame, columns: Sequence[str], by: By = "scheme") -> pd.DataFrame:
    """The mean of each column less its unmarked twin's, in each group.

    The column "nll" is reported as the relative rise in perplexity.
    """
    columns = as_strings("columns", columns)

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        twins = controls(table, rows)
        if twins.duplicated(_twin_keys(table)).any():
            raise ValueError(
                "two twins have the same scheme, corpus and id: before joining tables, give each its own "
                "name, as in table.assign(corpus='second run')"
            )
        pairs = rows.merge(twins, on=_twin_keys(table), suffixes=("", "_twin"))
        if pairs.empty:
            raise ValueError("the table has no unmarked twins: compare with controls=True")
        gaps = {name: (pairs[name] - pairs[f"{name}_twin"]).dropna() for name in columns}
        return {n: (perplexity_rise if n == "nll" else mean)(gap) for n, gap in gaps.items() if len(gap)}

    return _per_group(table[table.marked & (table.attack == "none")], by, describe)
