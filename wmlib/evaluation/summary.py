"""Summaries of the table that `compare` returns. Every cell is an `Estimate`, with its interval and size."""

from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from wmlib._plumbing.checks import as_strings
from wmlib.evaluation.judge import perplexity_rise
from wmlib.evaluation.metrics import Estimate, auroc, mean, rate, share_of_bits, tpr_at_fpr

type By = str | Sequence[Any]  # what `DataFrame.groupby` takes: column names, or series such as `pd.cut(...)`


def _per_group(
    rows: pd.DataFrame, by: By, describe: Callable[[pd.DataFrame], dict[str, Estimate]]
) -> pd.DataFrame:
    """A table with a row for each group of `rows`, which holds what `describe` makes of that group."""
    if rows.empty:
        raise ValueError("the table has no rows of marked text to summarise")
    groups = rows.groupby(by if isinstance(by, str) else list(by), sort=False, observed=True)
    return pd.DataFrame([describe(group) for _, group in groups], index=groups.size().index)


def _twin_columns(table: pd.DataFrame) -> list[str]:
    """The columns in which a text and its twin agree. Two corpora may use the same ids."""
    return [name for name in ("scheme", "corpus", "id") if name in table]


def _untouched(table: pd.DataFrame) -> pd.DataFrame:
    """The rows of marked texts as they were written."""
    return table[table.marked & (table.attack == "none")]


def controls(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The unmarked twins of some rows, as the same scheme's detector saw them.

    Args:
        table: What `compare` returned.
        rows: Some of its rows. A text that is in several has its twin returned once.
    """
    texts = rows[_twin_columns(table)].drop_duplicates()
    return table[~table.marked].merge(texts)


def detection(table: pd.DataFrame, by: By = ("scheme", "attack"), fpr: float = 0.01) -> pd.DataFrame:
    """How well the marked texts of each group are detected, and told from their unmarked twins.

    Args:
        table: What `compare` returned.
        by: The columns, or series, whose values make a group.
        fpr: The false-positive rate at which `tpr` is measured.

    Returns:
        The share `detected`. With controls, also the share of those `flagged`, and the `auroc`. With enough
        of them to set a threshold on, which is 1 / fpr - 1, also the true-positive rate `tpr`.
    """

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        found = {"detected": rate(rows.detected)}
        twins = controls(table, rows)
        if len(twins) > 0:
            found["flagged"] = rate(twins.detected)
            found["auroc"] = auroc(rows.p_value, twins.p_value)
        if (len(twins) + 1) * fpr >= 1:
            found["tpr"] = tpr_at_fpr(rows.p_value, twins.p_value, fpr)
        return found

    return _per_group(table[table.marked], by, describe)


def recovery(table: pd.DataFrame, by: By = ("scheme", "attack")) -> pd.DataFrame:
    """How much of their messages the marked texts of each group gave back.

    Args:
        table: What `compare` returned. Rows of zero-bit schemes are left out.
        by: The columns, or series, whose values make a group.

    Returns:
        For the best guess, how often it is a `match`, and its `bit_accuracy`. For the `message`, which is set
        only if the detector trusts it, how often it is set and `right`, and set and `wrong`.
    """
    if "bits" not in table:
        raise ValueError("no scheme in this table carries a message")

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        # Beside a zero-bit scheme's gaps, these columns hold objects, on which ~ is no negation.
        trusted = rows.trusted.astype(bool)
        wrong = rows.wrong.astype(bool)
        return {
            "match": rate(rows.bit_accuracy == 1),
            "bit_accuracy": share_of_bits(rows.bit_accuracy),
            "right": rate(trusted & ~wrong),
            "wrong": rate(wrong),
        }

    return _per_group(table[table.marked & table.bits.notna()], by, describe)


def _estimator(column: pd.Series) -> Callable[[Any], Estimate]:
    """How `means` summarises a column."""
    if column.name == "nll_rise":
        return perplexity_rise
    if set(column.dropna()) <= {0, 1}:  # also if all are alike, when Student's interval would have no width
        return rate
    return mean


def _is_by_attack(by: By) -> bool:
    """Whether `by` names the column "attack". It may also hold series, which `in` cannot compare."""
    groupers = [by] if isinstance(by, str) else by
    return any(isinstance(grouper, str) and grouper == "attack" for grouper in groupers)


def means(table: pd.DataFrame, columns: Sequence[str], by: By = "scheme") -> pd.DataFrame:
    """The mean of each column in each group of marked texts.

    Args:
        table: What `compare` returned.
        columns: The columns to average, less their gaps. One that holds nothing but 0s and 1s gets a
            rate's interval, and "nll_rise" is reported as the relative rise in perplexity.
        by: The columns, or series, whose values make a group. Unless "attack" is among them, only untouched
            texts count, so that each text counts once.
    """
    columns = as_strings("columns", columns)
    for name in columns:
        if name not in table:
            raise ValueError(f"the table has no column {name!r}: pass its metric to compare")
    estimators = {name: _estimator(table[name]) for name in columns}

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        found = {}
        for name, estimate in estimators.items():
            values = rows[name].dropna()
            if len(values) > 0:
                found[name] = estimate(values)
        return found

    counted = table[table.marked] if _is_by_attack(by) else _untouched(table)
    return _per_group(counted, by, describe)


def _beside_twins(table: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """`rows`, each with its unmarked twin's columns added under names that end in "_twin"."""
    shared = _twin_columns(table)
    twins = controls(table, rows)
    if twins.duplicated(shared).any():
        raise ValueError(
            "two twins have the same scheme, corpus and id: before joining tables, give each its own "
            "name, as in table.assign(corpus='second run')"
        )
    pairs = rows.merge(twins, on=shared, suffixes=("", "_twin"))
    if pairs.empty:
        raise ValueError("the table has no unmarked twins: compare with controls=True")
    return pairs


def against_twins(table: pd.DataFrame, columns: Sequence[str], by: By = "scheme") -> pd.DataFrame:
    """In each group, the mean of an untouched marked text's value less its unmarked twin's.

    Args:
        table: What `compare` returned, with its controls.
        columns: The columns to compare. "nll" is reported as the relative rise in perplexity.
        by: The columns, or series, whose values make a group.
    """
    columns = as_strings("columns", columns)

    def describe(rows: pd.DataFrame) -> dict[str, Estimate]:
        pairs = _beside_twins(table, rows)
        found = {}
        for name in columns:
            differences = (pairs[name] - pairs[f"{name}_twin"]).dropna()
            if len(differences) > 0:
                found[name] = perplexity_rise(differences) if name == "nll" else mean(differences)
        return found

    return _per_group(_untouched(table), by, describe)
