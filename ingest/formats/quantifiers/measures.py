"""Output of kallisto, salmon, RSEM and the like: one sample, with a column for each measure of it."""

import re
from dataclasses import dataclass, replace

from cellbasis.core.errors import InputError, listing
from cellbasis.core.messages import Option
from cellbasis.core.options import Unit
from cellbasis.ingest.formats.format import ExpressionFormat
from cellbasis.ingest.options import ReadOptions
from cellbasis.ingest.text.files import File
from cellbasis.ingest.text.header import find_grid, names_identifiers, plain_name
from cellbasis.ingest.text.numeric_table import Matrix, matrix_from_grid
from cellbasis.ingest.text.rows import read_records


@dataclass(frozen=True)
class Quantifier:
    """
    Attributes:
        ids: The columns that may name the rows.
        measures: The column for each unit, the default first.
    """

    ids: tuple[str, ...]
    measures: dict[Unit, str]

    def recognises(self, file: File) -> bool:
        headers = (
            {plain_name(name) for name in re.split(r"[\t,;]", line, maxsplit=20)} for line in file.first_lines[:8]
        )
        measures, ids = ({plain_name(name) for name in names} for names in (self.measures.values(), self.ids))
        return any(names >= measures and names & ids for names in headers)

    def read(self, file: File, options: ReadOptions) -> Matrix:
        unit = options.unit or next(iter(self.measures))
        records = read_records(file)
        grid = find_grid(records, names_identifiers)
        names = [plain_name(name) for name in grid.names]
        column = self.measures.get("counts" if unit == "umi" else unit)
        if column is None or plain_name(column) not in names:
            raise InputError(f"{file.name} holds {listing(self.measures)}, not {unit}. Leave out ", Option("unit"), ".")
        matrix = matrix_from_grid(records, grid, [names.index(plain_name(column))])
        labels = [label for label in matrix.labels if plain_name(label[0]) in map(plain_name, self.ids)]
        notes = (*file.notes, f"Read the column {column}.")
        return replace(matrix, labels=labels or matrix.labels, columns=[""], unit=unit, genes_in_rows=True, notes=notes)

    def format(self, name: str, *endings: str) -> ExpressionFormat:
        return ExpressionFormat(name, self.recognises, self.read, endings)


KALLISTO = Quantifier(("target_id",), {"tpm": "tpm", "counts": "est_counts"}).format("kallisto", "abundance.tsv")
SALMON = Quantifier(("Name",), {"tpm": "TPM", "counts": "NumReads"}).format(
    "salmon", "quant.genes.sf", "quant.sf", ".sf"
)
RSEM = Quantifier(("gene_id", "transcript_id"), {"tpm": "TPM", "counts": "expected_count", "fpkm": "FPKM"}).format(
    "RSEM", "genes.results", "isoforms.results"
)
GDC = Quantifier(("gene_id",), {"tpm": "tpm_unstranded", "counts": "unstranded", "fpkm": "fpkm_unstranded"}).format(
    "GDC gene counts", "rna_seq.augmented_star_gene_counts.tsv"
)
