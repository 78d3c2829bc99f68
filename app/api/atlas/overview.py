"""Every analysis at once, as findings or as one page."""

from cellbasis.analysis.atlas.survey import survey_reference
from cellbasis.api.atlas.pools import Names
from cellbasis.api.inputs import as_list
from cellbasis.api.store import Store
from cellbasis.api.vocabulary import known_types
from cellbasis.core.errors import listing
from cellbasis.core.options import Level
from cellbasis.core.records import Findings
from cellbasis.ingest.reading.gene_sets import GeneSetSource, read_gmt


def survey(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    gmt: GeneSetSource | None = None,
) -> list[Findings]:
    """Run every analysis under its defaults.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        gmt: Gene sets to test the modules against: a GMT file, or genes by name.

    Returns:
        The findings of each. One that the data cannot support has no tables, and the reason as its note.

    Example:
        >>> cellbasis.atlas.survey(store, "linsley")
    """
    known = None if gmt is None else read_gmt(gmt)
    reference = store.dataset.reference(datasets)
    wanted = known_types(as_list(cell_types), reference.tree)
    return survey_reference(reference, level, wanted, known, store.progress)


def report(
    store: Store,
    datasets: Names = (),
    *,
    level: Level | None = None,
    cell_types: Names = (),
    gmt: GeneSetSource | None = None,
) -> str:
    """Join every analysis in one page.

    Args:
        store: The lab's store.
        datasets: Stored datasets. Default: all.
        level: Group cell types at this level of the tree. Default: as labelled.
        cell_types: Only these types, with their subsets merged.
        gmt: Gene sets to test the modules against: a GMT file, or genes by name.

    Returns:
        HTML that needs no other file.

    Example:
        >>> cellbasis.atlas.report(store, "linsley")
    """
    from cellbasis.report.atlas_captions import CAPTIONS, FIGURE_DATA
    from cellbasis.report.html import findings_report

    named = listing(as_list(datasets), 4) or "all sorted datasets"
    found = survey(store, datasets, level=level, cell_types=cell_types, gmt=gmt)
    return findings_report(f"Atlas of {named}", found, captions=CAPTIONS, hidden=FIGURE_DATA)
