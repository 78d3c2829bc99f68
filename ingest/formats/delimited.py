"""Delimited text: whatever no other format recognises."""

from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.rows import read_records

FORMAT = TableFormat("delimited text", lambda file: True, read_records)
