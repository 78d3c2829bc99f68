"""JSON as cellbasis writes it: a list with an object for each row, alone or as a record's first table."""

import json
import re

import pandas as pd

from cellbasis.core.errors import InputError
from cellbasis.ingest import limits
from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.files import File, damage_reported


def recognises(file: File) -> bool:
    return bool(re.match(r'\[\s*[{\]]|\{\s*"', "".join(file.first_lines[:2])))


def read(file: File) -> pd.DataFrame:
    with damage_reported(file.name, "JSON"):
        document = json.loads(file.content(limits.MAX_JSON_BYTES))
    parts = document.values() if isinstance(document, dict) else [document]
    rows = next(filter(_are_rows, parts), None)
    if rows is None:
        raise InputError(f"{file.name} holds no table. In JSON, that is a list with an object for each row.")
    names = dict.fromkeys(name for row in rows for name in row)
    limits.require_within(file.name, len(rows) * len(names), limits.MAX_TEXT_CELLS, "cells")
    return pd.DataFrame(rows, columns=list(names))


def _are_rows(part: object) -> bool:
    return isinstance(part, list) and bool(part) and all(isinstance(row, dict) for row in part)


FORMAT = TableFormat("JSON", recognises, read)
