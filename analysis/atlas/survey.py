"""Every analysis of the atlas at once, and the atlas's own gene sets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, get_args

from cellbasis.analysis.atlas import enrichment
from cellbasis.analysis.atlas.abundant import find_housekeeping, mrna_composition
from cellbasis.analysis.atlas.compare import compare_pools
from cellbasis.analysis.atlas.differential import find_markers
from cellbasis.analysis.atlas.enrichment import GeneSets
from cellbasis.analysis.atlas.modules import coexpression_modules, marker_modules
from cellbasis.analysis.atlas.pool import Pool, pool_samples
from cellbasis.analysis.atlas.samplemap import sample_map
from cellbasis.analysis.atlas.tree import cell_type_tree
from cellbasis.core.expression import Reference
from cellbasis.core.messages import InputError, Note, Option, listing
from cellbasis.core.options import Level
from cellbasis.core.progress import Progress
from cellbasis.core.records import Findings

AtlasSets = Literal["modules", "coexpression", "markers"]
MOST_COMPARISONS = 4


def survey_reference(
    reference: Reference, level: Level | None, cell_types: Sequence[str], known: GeneSets | None, progress: Progress
) -> list[Findings]:
    pool = pool_samples(reference, cell_types).at_level(level)
    analyses = {
        "map": partial(sample_map, pool),
        "tree": partial(cell_type_tree, pool, progress=progress),
        "markers": partial(find_markers, pool),
        "housekeeping": partial(find_housekeeping, pool),
        "composition": partial(mrna_composition, pool),
        "modules": partial(marker_modules, pool),
        "coexpression": partial(coexpression_modules, pool, progress=progress),
    }
    found = {name: _attempt(name, analysis) for name, analysis in analyses.items()}
    found["enrich"] = _attempt("enrich", partial(_enriched, pool, [found["modules"], found["coexpression"]], known))

    type_counts = {name: data.samples["cell_type"].nunique() for name, data in reference.datasets.items()}
    broadest, *others = sorted(type_counts, key=lambda name: -type_counts[name])
    pairs = [[broadest, other] for other in others[:MOST_COMPARISONS]] or [[broadest]]
    comparisons = [_attempt("compare", partial(_compared, reference, level, pair)) for pair in pairs]

    first, *rest = [*found.values(), *comparisons]
    return [first, *(replace(each, notes=tuple(n for n in each.notes if n not in first.notes)) for each in rest)]


def atlas_sets(pool: Pool, sets: AtlasSets, progress: Progress) -> dict[str, list[str]]:
    if sets not in get_args(AtlasSets):
        raise InputError(f"There are no sets {sets!r}. Choose from {listing(get_args(AtlasSets))}.")
    if sets == "markers":
        found = enrichment.gene_sets(find_markers(pool, scale="tpm_tmm").table, "cell_type")
    else:
        modules = marker_modules(pool) if sets == "modules" else coexpression_modules(pool, progress=progress)
        found = enrichment.module_sets(modules)
    if not found:
        raise InputError(f"These datasets give no {sets} to test. Add samples, or choose other ", Option("sets"), ".")
    return found


def members(sets: GeneSets) -> set[str]:
    return set[str]().union(*sets.values())


def _enriched(pool: Pool, modules: list[Findings], known: GeneSets | None) -> Findings:
    if known is None:
        raise InputError("Give gene sets with ", Option("gmt"), ".")
    lists = {name: genes for each in modules if each.tables for name, genes in enrichment.module_sets(each).items()}
    if not lists:
        raise InputError("There are no modules to test.")
    return enrichment.enrichment(lists, known, members(known) & set(pool.genes))


def _compared(reference: Reference, level: Level | None, names: list[str]) -> Findings:
    if len(names) < 2:
        raise InputError("There is only one dataset.")
    alone = [replace(reference, datasets={name: reference.datasets[name]}) for name in names]
    return compare_pools(*(pool_samples(dataset).at_level(level) for dataset in alone))


def _attempt(name: str, analysis: Callable[[], Findings]) -> Findings:
    try:
        return analysis()
    except InputError as error:
        return Findings(f"atlas-{name}", {}, (Note("not_run", "Not run. {why}", why=error.message),))
