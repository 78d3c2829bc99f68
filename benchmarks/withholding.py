"""Which real samples lose their numbers under `blood`, and which are flagged as holding solid tissue.

python benchmarks/withholding.py ../shared/data
"""

import argparse
from pathlib import Path

import pandas as pd

import cellbasis

BLOOD = [
    *(f"cohorts/{name}" for name in ("finotello_gse107572", "hoek_gse64655", "monaco_s13_rnaseq", "linsley_gse60424")),
    *(
        f"cohorts/{name}"
        for name in ("newman_gse127813", "newman_gse65133", "sdy420", "pbmc_gse59635", "pbmc_gse59654")
    ),
    *(f"cohorts/blood_{name}" for name in ("gse13015", "gse28623", "gse30550")),
    *("more/cohorts/cmipb_2021", "more/cohorts/cmipb_2023_filtered"),
]
GROUPS = {
    "blood and PBMC": BLOOD,
    "sorted mature blood cells": ["sorted/linsley_gse60424", "sorted/hoek_gse64655", "sorted/haemopedia_gse115736"],
    "stomach tumours": ["cohorts/tissue_tcga_stad", "cohorts/tissue_gastric_gse62254"],
    "healthy organs": ["cohorts/tissue_hpa"],
    "skin": ["cohorts/tissue_skin_diseases"],
    "melanoma in lymph nodes": ["cohorts/racle_melanoma"],
    "lymphoma": ["cohorts/newman_gse65135_lymphoma"],
}


def report(group: str, table: pd.DataFrame) -> None:
    kept = table[table.iloc[:, 0].notna()]
    is_flagged = kept["fit_flags"].str.contains("solid_tissue")
    names = f": {', '.join(kept.index)}" if 0 < len(kept) <= 4 else ""
    print(f"{group}: {len(table) - len(kept)} of {len(table)} withheld; {is_flagged.sum()} of the rest flagged{names}")


def main(data: Path) -> None:
    def deconvolved(folder: str) -> pd.DataFrame:
        return cellbasis.deconvolve(data / folder / "expression.tsv.gz", permutations=0)

    for group, folders in GROUPS.items():
        report(group, pd.concat(map(deconvolved, folders)))
    labels = pd.read_csv(data / "sorted/corces_gse74246/samples.tsv", sep="\t", index_col=0)["cell_type"]
    stem_cells = labels.index[labels.isin(["HSC", "MPP", "LMPP"])]
    report("HSC, MPP and LMPP", deconvolved("sorted/corces_gse74246").loc[stem_cells])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    main(parser.parse_args().data)
