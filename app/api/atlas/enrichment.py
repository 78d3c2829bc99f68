"""Testing gene lists, a cohort's changed genes or the atlas's modules against gene sets."""

from typing import Unpack

from cellbasis.analysis.atlas import changes, enrichment
from cellbasis.analysis.atlas.options import (
    AtlasSets,
)
from cellbasis.analysis.atlas.survey import atlas_sets, members
from cellbasis.api.atlas.pools import Names, load_pool
from cellbasis.api.inputs import as_cohort
from cellbasis.api.store import Store
from cellbasis.core.errors import InputError
from cellbasis.core.keywords import spelt_out
from cellbasis.core.messages import Option, Verb
from cellbasis.core.options import Level
from cellbasis.core.records import Findings
from cellbasis.ingest.options import ReadKeywords, Source
from cellbasis.ingest.reading.gene_sets import GeneListSource, GeneSetSource, read_gene_lists, read_gmt


@spelt_out
def enrich(
    store: Store | None,
    datasets: Names = (),
    *,
    gmt: GeneSetSource | None = None,
    genes: GeneListSource | None = None,
    cohort: "Source | None" = None,
    samples: "Source | None" = None,
    group: str | None = None,
    baseline: str | None = None,
    paired_by: str | None = None,
    sets: AtlasSets = "modules",
    background: GeneListSource | None = None,
    level: Level | None = None,
    cell_types: Names = (),
    min_set_size: int = 5,
    max_q: float = 0.05,
    **read: Unpack[ReadKeywords],
) -> Findings:
    """Hypergeometric tests of lists against sets. The atlas's own `sets` stand in for whichever side is not given.

    Args:
        store: May be None when both sides are given.
        datasets: Stored datasets that give the atlas's sets and the background. Default: all.
        gmt: The sets: a GMT file, or genes by name.
        genes: The lists: a file, a table with a `gene` column, or genes by name.
        cohort: Or take the lists from a bulk cohort: its genes that differ between groups.
        samples: The cohort's sample sheet.
        group: The sheet's column that divides the cohort.
        baseline: The group to compare with. Default: the first.
        paired_by: Compare within each value of this column.
        sets: Which of the atlas's gene sets to use.
        background: Only these genes could have been listed.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        min_set_size: Smaller sets are not tested.
        max_q: The highest false discovery rate.

    Returns:
        Findings whose table has each list's enriched sets, with `overlap`, `p`, `q` and `genes`.

    Example:
        >>> cellbasis.atlas.enrich(None, genes="markers.tsv", gmt="reactome.gmt")
    """
    if genes is not None and cohort is not None:
        raise InputError("Give ", Option("genes"), " or ", Option("cohort"), ", not both.")
    if gmt is None and genes is None and cohort is None:
        raise InputError(
            "Say what to test: ",
            Option("gmt"),
            " for the modules' functions, or ",
            Option("genes"),
            " or ",
            Option("cohort"),
            " to test against them.",
        )
    if (cohort is None) != (group is None):
        raise InputError(
            Option("cohort"),
            " and ",
            Option("group"),
            " go together: the samples, and the sheet's column that divides them.",
        )
    known = None if gmt is None else read_gmt(gmt)
    lists = None if genes is None else read_gene_lists(genes)
    candidates = None if background is None else read_gene_lists(background)
    bounds = [members(found) for found in (known, candidates) if found]
    tables, notes = {}, []
    if cohort is not None and group is not None:
        tests = changes.changed_genes(
            as_cohort(cohort, store, samples=samples, **read).expression, group, baseline, paired_by
        )
        tables["changed_genes"] = changed = tests[tests["q"] < changes.MAX_Q].reset_index(drop=True)
        lists = changes.changed_sets(changed)
        bounds.append(set(tests["gene"]))
        notes.append(f"{changed['gene'].nunique():,} of {len(bounds[-1]):,} genes changed at q < {changes.MAX_Q}.")
    if lists is None or known is None or datasets:
        if store is None:
            raise InputError(
                "Modules come from stored datasets, and there is no store. Make one with ", Verb("init"), "."
            )
        pool = load_pool(store, datasets, level, cell_types)
        bounds.append(set(pool.genes))
        notes += pool.notes
        lists = atlas_sets(pool, sets, store.progress) if lists is None else lists
        known = atlas_sets(pool, sets, store.progress) if known is None else known
    universe = set.intersection(*bounds)
    if cohort is not None:  # that nothing relevant changed is a finding, not a fault
        lists = {name: listed for name, listed in lists.items() if universe.intersection(listed)}
    found = enrichment.enrichment(lists, known, universe, min_set_size=min_set_size, max_q=max_q)
    return Findings(found.kind, found.tables | tables, (*notes, *found.notes))
