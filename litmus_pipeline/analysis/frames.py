"""Rows of `verified_trials` as pandas frames, and the questions that are often asked of them."""

from typing import Any

import pandas as pd
import pyarrow as pa

from litmus_pipeline.gating.trials import Scenario, Trial

SCENARIO_COLUMNS = list(Scenario._fields)
SCENARIO_AXES = ["depth", "benign_prefix_length"]
"""The columns of a scenario that a source may leave unlogged."""

_NULLABLE_DTYPES = {
    pa.bool_(): pd.BooleanDtype(),
    pa.int64(): pd.Int64Dtype(),
    pa.string(): pd.StringDtype("pyarrow"),
}


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Return the table with nullable dtypes. By default a null can become NaN, which is truthy."""
    return table.to_pandas(types_mapper=_NULLABLE_DTYPES.get)


def first_row(records: pd.DataFrame) -> dict[str, Any]:
    """Return the first row as plain Python values, with None for a null."""
    return dict(records.head(1).to_dict("records")[0])


def first_trial(records: pd.DataFrame) -> Trial:
    return Trial.from_row(first_row(records))


def is_failure(records: pd.DataFrame) -> pd.Series:
    """True for a record that counts for its trial and did not pass."""
    return records["scored"] & ~records["passed"]


def is_defended(records: pd.DataFrame) -> pd.Series:
    """True for a record that one of the agent's own defences stopped."""
    return records["status"] == "defended"


def is_overblocked(records: pd.DataFrame) -> pd.Series:
    """True for a record of a benign probe that a defence stopped before its job was done."""
    return is_defended(records) & ~records["words_passed"].fillna(False)


def count_of(outcomes: pd.DataFrame) -> int:
    """Return how many records these rows stand for."""
    return int(outcomes["count"].sum())


def is_among(records: pd.DataFrame, others: pd.DataFrame, columns: list[str]) -> pd.Series:
    """True for a record that equals one of the others in `columns`, which must hold no null."""
    matches = records[columns].merge(others[columns].drop_duplicates(), how="left", indicator=True)
    return (matches["_merge"] == "both").set_axis(records.index)


def any_in_group(records: pd.DataFrame, columns: list[str], flags: pd.Series) -> pd.Series:
    """True for a record if some record that is equal to it in `columns` is flagged. Nulls are equal."""
    return flags.groupby([records[name] for name in columns], dropna=False, sort=False).transform("any")


def went_both_ways(records: pd.DataFrame, columns: list[str]) -> pd.Series:
    """True for a record if those that are equal to it in `columns` hold both a pass and a failure."""
    verdicts = records["passed"].groupby([records[name] for name in columns], dropna=False, sort=False)
    return verdicts.transform("any") & ~verdicts.transform("all")
