"""Map GEO platforms by their GenBank accessions alone, and compare with the genes that the platforms name."""

import argparse
from pathlib import Path

import pandas as pd

from cellbasis.core.biology import HUMAN
from cellbasis.ingest.formats.geo import read_platform
from cellbasis.ingest.reading.annotation import ACCESSION_COLUMN, probe_genes
from cellbasis.ingest.text.files import open_file
from cellbasis.ingest.text.rows import plain_name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("platforms", type=Path, nargs="+")
    for path in parser.parse_args().platforms:
        platform = read_platform(open_file(path))
        names, *rows = platform.platform_rows()
        column = next(at for at, name in enumerate(names) if ACCESSION_COLUMN.fullmatch(plain_name(name)))
        genes = HUMAN.genes
        mapped = probe_genes([(row[0], row[column]) for row in (names, *rows)], genes)
        named = pd.Series(genes.resolve(probe_genes([names, *rows], genes)[mapped.index]), mapped.index)
        both = (mapped != "") & named.notna()
        print(
            f"{path.name}: {len(rows):,} probes; {named.notna().mean():.0%} named, {(mapped != '').mean():.0%} mapped; "
            f"{(mapped == named)[both].mean():.1%} of {both.sum():,} agree"
        )


if __name__ == "__main__":
    main()
