"""The sheet column that says which samples are left out, and why."""

from collections.abc import Mapping

import pandas as pd

COLUMN = "set_aside"
NO_REASON = "no reason given"
NO_CELL_TYPE = "its label has no cell type"
IN_USE = ("", "no", "false", "0", NO_CELL_TYPE)


def with_reasons(sheet: pd.DataFrame, set_aside: Mapping[str, str], *, is_sorted: bool) -> pd.DataFrame:
    """The sheet with a last column that holds text for every sample that is left out."""
    reasons = pd.Series({sample: reason or NO_REASON for sample, reason in set_aside.items()}, dtype=str)
    reasons = reasons.reindex(sheet.index)
    if is_sorted:
        reasons = reasons.mask(reasons.isna() & sheet["cell_type"].isna(), NO_CELL_TYPE)
    return sheet.assign(**{COLUMN: reasons})


def split_reasons(given: pd.DataFrame, set_aside: Mapping[str, str]) -> tuple[pd.DataFrame, dict[str, str]]:
    """A sheet without that column, and `set_aside` as the column changes it. A sheet without it changes nothing."""
    if COLUMN not in given:
        return given, dict(set_aside)
    reasons = {sample: reason for sample, reason in set_aside.items() if sample not in given.index}
    for sample, text in given[COLUMN].dropna().items():
        if text.casefold() not in IN_USE:
            reasons[sample] = "" if text == NO_REASON else text
    return given.drop(columns=COLUMN), reasons
