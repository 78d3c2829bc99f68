"""Delimited text: whatever no other format recognises."""

from dataclasses import replace

from cellbasis.ingest.formats.format import TableFormat
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.numbers import unguarded
from cellbasis.ingest.text.rows import Records, read_records


def read(file: File) -> Records:
    records = read_records(file)
    return replace(records, rows=((number, unguarded(text)) for number, text in records.rows))


FORMAT = TableFormat("delimited text", lambda file: True, read)
