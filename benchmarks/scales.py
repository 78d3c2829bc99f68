"""Read every study in several forms with no options, and count how often its scale and unit come out right.

Each study is judged by a reference that was made without it, or any study that shares its donors or its pipeline.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "scripts"))
import make_scale_reference as made

from cellbasis.ingest.reading.evidence import LEAST_ROWS, Reference
from cellbasis.ingest.reading.scale import CONTRADICTION, SCALE_MARGIN, infer_unit, readings

RELATED = ("linsley", "hoek", "cmipb", "monaco", "pbmc_gse59", "ovary_hippen", "torang", "tcga", "dillmcfarland")
NOT_EXPRESSION = "more/sorted/means_hpa_blood"
"""Scaled gene by gene, so no reading of it is right."""
FORMS = {
    "plain": ("none", lambda table: table),
    "log1p of CP10K": ("e", lambda table: np.log1p(table / table.sum() * 1e4).round(5)),
    "log1p": ("e", lambda table: np.log1p(table).round(4)),
    "log2": ("2", lambda table: np.log2(table + 1).round(4)),
    "log10": ("10", lambda table: np.log10(table + 1).round(4)),
}
UNITS = {"array": ["intensity"], "divided": ["tpm", "fpkm"], "reads": ["counts", "cpm"], "tags": ["tpm", "fpkm"]}


def family(study: str) -> str:
    return next((word for word in RELATED if word in study), study)


def outcomes(name: str, table: pd.DataFrame, levels: pd.Series, reference: Reference, markers: pd.Index) -> list[dict]:
    highest = np.sort(np.argsort(-table.mean(axis=1).to_numpy())[:8000])
    rows = []
    for form, (truth, make) in FORMS.items():
        values = make(table)
        parts = {"whole": values, "one sample": values.iloc[:, :1], "8,000 highest": values.iloc[highest]}
        for part, chosen in (parts | {"markers": values[values.index.isin(markers)]}).items():
            if len(chosen) < LEAST_ROWS:
                continue
            ranked = readings(replace(made.evidence_of(chosen, levels), reference=reference))
            is_clear = len(ranked) == 1 or ranked[0].score - ranked[1].score >= SCALE_MARGIN
            scale = (
                "asks"
                if not is_clear or ranked[0].scale == "root"
                else "right"
                if ranked[0].scale == truth
                else "WRONG"
            )
            true = next(reading for reading in ranked if reading.scale == truth)
            rival = next(reading for reading in ranked if reading.scale != "root")
            unit, fitting = infer_unit(true)[0], UNITS.get(made.KINDS[name])
            unit = None if fitting is None else "asks" if unit is None else "right" if unit in fitting else "WRONG"
            is_refused = rival.score - true.score >= CONTRADICTION
            rows.append(
                {"study": name, "part": part, "form": form, "scale": scale, "unit": unit, "refused": is_refused}
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    studies, markers = {name: made.read_study(data, name) for name in made.KINDS}, made.marker_genes(data)
    fits, rows = {}, []
    for name in (name for name in studies if name != NOT_EXPRESSION):
        typical = tuple(study for study in made.TYPICAL if family(study) != family(name))
        if typical not in fits:
            levels = made.typical_levels({study: studies[study] for study in typical})
            fits[typical] = levels, made.described(studies, levels, markers)
        levels, tables = fits[typical]
        reference = Reference({}, made.classes(tables[tables["study"].map(family) != family(name)]))
        rows += outcomes(name, made.few_samples(studies[name]), levels, reference, markers)
    found = pd.DataFrame(rows)
    print("Scale", pd.crosstab([found["part"], found["form"]], found["scale"]), sep="\n")
    plain = found[found["form"] == "plain"]
    print("Unit", pd.crosstab(plain["part"], plain["unit"]), sep="\n")
    print(f"The true scale, when declared, is refused in {found['refused'].sum()} of {len(found):,}.")
    print(found[(found["scale"] == "WRONG") | found.index.isin(plain.index[plain["unit"] == "WRONG"])].to_string())
    whole = found[found["part"] == "whole"]
    for column, form in (("scale", "plain"), ("scale", "log2"), ("unit", "plain")):
        print(f"Asks for the {column} of {form}:", *whole["study"][(whole["form"] == form) & (whole[column] == "asks")])


if __name__ == "__main__":
    main()
