"""Hashes of parsed content, so that the same data in any format has one identity; and the seals of stored rows."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

BLOCK_CELLS = 2_000_000


def hash_document(document: object) -> str:
    """SHA-256 of anything that JSON can hold, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(document, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def hash_matrix(matrix: pd.DataFrame) -> str:
    """SHA-256 of a numeric table's labels and float64 values, whatever the order of its rows and columns."""
    columns = np.argsort(matrix.columns.to_numpy(dtype=str), kind="stable")
    values, names = matrix.to_numpy(), matrix.index.tolist()
    step = max(1, BLOCK_CELLS // max(1, len(columns)))
    rows = []
    for start in range(0, len(names), step):
        # Zero and NaN each have several bit patterns.
        block = np.ascontiguousarray(values[start : start + step].take(columns, axis=1), dtype="<f8") + 0.0
        block[np.isnan(block)] = np.nan
        content, width = block.tobytes(), block.itemsize * len(columns)
        for at, name in enumerate(names[start : start + step]):
            rows.append(hashlib.sha256(f"{name}\0".encode() + content[at * width : (at + 1) * width]).digest())
    labels = json.dumps(matrix.columns[columns].tolist()).encode()
    return hashlib.sha256(labels + b"".join(sorted(rows))).hexdigest()


def seal_of(row: Mapping[str, Any]) -> str:
    """The same for a row on its way in and read back. Empty columns do not count, so a migration can add one."""
    filled = {name: value for name, value in row.items() if value is not None and name != "seal"}
    return hash_document(json.loads(json.dumps(filled, default=_plain)))


def _plain(value: Any) -> Any:
    return value.isoformat() if hasattr(value, "isoformat") else value.item()
