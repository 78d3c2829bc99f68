"""Whether sets of genes overlap more than chance would have them."""

from collections.abc import Collection, Mapping, Set

import numpy as np
import pandas as pd

from cellbasis.analysis.stats.limma import false_discovery_rates
from cellbasis.core.messages import InputError, Note, Option
from cellbasis.core.records import Findings

GeneSets = Mapping[str, Collection[str]]


def overlaps(lists: GeneSets, sets: GeneSets, background: Collection[str]) -> pd.DataFrame:
    """A row for every list and set, with the hypergeometric p = P(X ≥ overlap), and q within each list.

    Genes outside the background are dropped first.
    """
    from scipy.stats import hypergeom

    known = frozenset(background)
    members = {name: known.intersection(genes) for name, genes in sets.items()}
    sizes = np.array([len(genes) for genes in members.values()])
    parts = []
    for name, genes in lists.items():
        listed = known.intersection(genes)
        shared = [sorted(listed & other) for other in members.values()]
        overlap = np.array([len(genes) for genes in shared])
        expected = len(listed) * sizes / len(known)
        cases, case_of = np.unique(np.column_stack([overlap, sizes]), axis=0, return_inverse=True)
        p = hypergeom.sf(cases[:, 0] - 1, len(known), cases[:, 1], len(listed)).clip(0, 1)[case_of.ravel()]
        part = {"list": name, "set": list(members), "list_genes": len(listed), "set_genes": sizes, "overlap": overlap}
        part |= {"fold_enrichment": overlap / np.where(expected > 0, expected, np.nan)}
        part |= {"p": p, "q": false_discovery_rates(p), "genes": [", ".join(genes) for genes in shared]}
        parts.append(pd.DataFrame(part).sort_values("p", kind="stable"))
    return pd.concat(parts, ignore_index=True)


def enrichment(
    lists: GeneSets, sets: GeneSets, background: Set[str], *, min_set_size: int = 5, max_q: float = 0.05
) -> Findings:
    """The sets that each list is enriched for. The background is every gene that could have been in both."""
    if not 0 < max_q <= 1:
        raise InputError(Option("max_q"), " must be above 0 and at most 1.")
    tested = {name: genes for name, genes in sets.items() if len(background & set(genes)) >= max(min_set_size, 1)}
    if not tested:
        raise InputError(
            f"No set has {min_set_size} or more of the measured genes. Check that the sets name human genes, or lower ",
            Option("min_set_size"),
            ".",
        )
    if not lists:
        nothing = overlaps({"": ()}, tested, background).iloc[:0]
        return Findings("atlas-enrich", {"enrichment": nothing}, (Note("no_lists", "There is no gene to test."),))
    usable = {name: genes for name, genes in lists.items() if not background.isdisjoint(genes)}
    if not usable:
        raise InputError("No gene of the lists is in the background. Check that they name human genes.")
    table = overlaps(usable, tested, background)
    text = "Tested {lists:,} lists against {sets:,} sets, on a background of {genes:,} genes."
    notes = [Note("tested_sets", text, lists=len(usable), sets=len(tested), genes=len(background))]
    if unused := [name for name in lists if name not in usable]:
        notes.append(Note("untested_lists", "Not tested, having no gene in the background: {lists}.", lists=unused))
    found = table[(table["q"] <= max_q) & (table["overlap"] > 0)].reset_index(drop=True)
    if found.empty:
        notes.append(Note("not_enriched", "Nothing is enriched at q ≤ {q:g}.", q=max_q))
    return Findings("atlas-enrich", {"enrichment": found}, tuple(notes))


def gene_sets(table: pd.DataFrame, by: str) -> dict[str, list[str]]:
    """The `gene` column of a table, split by another."""
    return {str(name): rows.tolist() for name, rows in table.groupby(by, sort=False)["gene"]}


def module_sets(modules: Findings) -> dict[str, list[str]]:
    """Each module's genes, under its number and the type that it is highest in."""
    genes = gene_sets(modules.table, "module")
    kind = "marker" if modules.kind == "atlas-modules" else "co-expression"
    summary = modules.tables["modules"].itertuples()
    return {f"{kind} module {row.module} ({row.highest_in})": genes[str(row.module)] for row in summary}


def changed_sets(changed: pd.DataFrame) -> dict[str, list[str]]:
    """Rows of `changed_genes`, as the raised and the lowered genes of each comparison."""
    direction = (changed["log2_fold_change"] > 0).map({True: "up in ", False: "down in "}).astype(str)
    return gene_sets(changed.assign(list=direction + changed["comparison"]), "list")
