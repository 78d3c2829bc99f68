"""Which genes go into the matrix."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from cellbasis.core.basis import Basis
from cellbasis.core.biology import Species
from cellbasis.core.celltypes import REMAINDER, CellTypeTree
from cellbasis.core.messages import InputError, Note, listing
from cellbasis.registry.builders.weighted.columns import is_rare
from cellbasis.registry.builders.weighted.estimate import Estimate
from cellbasis.registry.builders.weighted.parameters import MODEL

ADDED = "added by name"
BANNED = "banned_markers"
"""A layer whose genes stay out of a matrix's children too, unless they are added by name."""
OFFSET = MODEL.offset
ERRATIC = ("clonal", "sex", "library")
"""Kinds of gene that are never markers."""

_Rows = dict[str, np.ndarray]


def choose_markers(
    estimate: Estimate,
    values: pd.DataFrame,
    count: int,
    *,
    rare: np.ndarray | None = None,
    ceiling: pd.Series | None = None,
    despite_gaps: np.ndarray | bool = False,
) -> pd.DataFrame:
    """Up to `count` genes of each column, and of each branch of the tree above it, best first.

    A gene's margin is its log fold change over the closest rival, less a standard error on each side. Common types
    get a second list that ignores rare rivals, which add little to a sample: CD8A marks CD8 T cells, MAIT or not.
    A type with hardly a gene of its own gets those that part it from the common types of its lineage.

    A gene that two rare types share, as FCER1A, beats no closest rival and yet measures both. So in blood each column
    also takes the genes in which it stands out most from a usual mixture of the others, and of its own lineage.

    Args:
        values: Candidate genes × columns, on which they are judged.
        ceiling: By gene, a level that is one more rival in every contest.
        despite_gaps: The candidates to keep even if too few columns have measured them.
    """
    tree, usual_rna = estimate.tree, None if estimate.panel.for_tissue else estimate.usual_rna
    rare = is_rare(list(values.columns), tree) if rare is None else rare
    places = estimate.values.index.get_indexer(values.index)
    measured = estimate.evidence.to_numpy()[places] > 0
    known = (np.maximum(measured.mean(axis=1), measured @ estimate.usual_rna) >= MODEL.least_measured) | despite_gaps
    values, evidence = values[known], estimate.evidence.to_numpy()[places[known]]
    logs, error = np.log2(values.to_numpy().T + OFFSET), np.sqrt(estimate.uncertainty[places[known]].T) / np.log(2)
    low, high = logs - error, logs + error
    level = values.to_numpy().max(axis=1) if usual_rna is None else values.to_numpy() @ usual_rna
    usable = np.flatnonzero((ceiling is not None or low.max(axis=0) > high.min(axis=0)) & (level < MODEL.highest_level))
    usable = usable[~tree.species.is_of_kind(values.index[usable], *ERRATIC)]
    usable = usable[~_is_noncoding(values.index[usable], values.index, tree.species)]
    logs, low, high, evidence = (table.take(usable, axis=1) for table in (logs, low, high, evidence.T))
    genes, columns = values.index[usable], values.columns.to_numpy()
    if ceiling is not None:  # a last column, which is in no branch and is not rare
        bar = np.log2(ceiling.reindex(genes, fill_value=0.0).to_numpy() + OFFSET)
        logs, low, high, evidence = (np.vstack([table, bar]) for table in (logs, low, high, evidence))
        columns, rare = np.append(columns, REMAINDER), np.append(rare, False)
    lineages = np.array([tree.at_level(column, "lineage") if column in tree else column for column in columns])

    def best_genes(branch: str, own: np.ndarray, rival_logs: np.ndarray, bar: np.ndarray, rival: np.ndarray) -> _Rows:
        margin, studies = low[own].mean(axis=0) - bar, evidence[own].max(axis=0)
        enough = (studies > 0) & (studies >= min(0.9, np.median(studies) if len(studies) else 0))
        winners = np.flatnonzero(enough & (margin > 0))
        best = winners[np.argsort(-margin[winners], kind="stable")[:count]]
        inner, outer = logs[np.ix_(own, best)], rival_logs[:, best]
        return {
            "gene": best,
            "cell_type": columns[own][inner.argmax(axis=0)],
            "marks": np.full(len(best), branch),
            "closest_rival": rival[outer.argmax(axis=0)],
            "log2_fold_change": inner.mean(axis=0) - outer.max(axis=0),
            "log2_margin": margin[best],
            "studies": studies[best].astype(float),
        }

    def contest(branch: str, own: np.ndarray, rivals: np.ndarray) -> _Rows:
        return best_genes(branch, own, logs[rivals], high[rivals].max(axis=0), columns[rivals])

    found = []
    for branch, inside in _branches(list(columns), tree):
        if inside.all() or branch == REMAINDER:
            continue
        own = inside & ~rare if (inside & ~rare).any() else inside
        found.append(contest(branch, own, ~inside))
        kin = ~inside & ~rare & np.isin(lineages, lineages[inside])
        if len(found[-1]["gene"]) < min(MODEL.enough_markers, count) and kin.any() and (inside <= rare).all():
            found.append({part: cells[: 2 * MODEL.enough_markers] for part, cells in contest(branch, own, kin).items()})
        if (inside & ~rare).any() and (~inside & ~rare).any() and (~inside & rare).any():
            found.append(contest(branch, own, ~inside & ~rare))
    of_rivals = np.concatenate([each["gene"] for each in found])
    if usual_rna is not None:
        levels, highest = np.exp2(logs), np.exp2(high)
        for own, column, lineage in zip(np.eye(len(columns), dtype=bool), columns, lineages, strict=True):
            mixtures = np.array([usual_rna * ~own, usual_rna * (~own & (lineages == lineage))])
            mixtures = np.array([shares / shares.sum() for shares in mixtures if shares.any()])
            bar, names = np.log2(mixtures @ highest).max(axis=0), np.array(["a usual sample", f"a usual {lineage}"])
            rows = best_genes(column, own, np.log2(mixtures @ levels), bar, names)
            found.append({part: cells[~np.isin(rows["gene"], of_rivals)] for part, cells in rows.items()})
    markers = pd.DataFrame({part: np.concatenate([each[part] for each in found]) for part in found[0]})
    markers["gene"] = genes[markers["gene"]]
    markers = markers.sort_values(["cell_type", "log2_margin", "gene"], ascending=[True, False, True])
    return markers.drop_duplicates(["gene", "cell_type"]).reset_index(drop=True)


def _is_noncoding(genes: pd.Index, every_gene: pd.Index, species: Species) -> np.ndarray:
    """By name. A pseudogene is named after its gene: CASP1P2."""
    origins = genes.str.extract(r"^(.*\d[A-Z]?)P\d+$", expand=False)
    noncoding: np.ndarray = species.is_of_kind(genes, "noncoding") | (every_gene.get_indexer(origins) >= 0)
    return noncoding


def with_added(markers: pd.DataFrame, wanted: Sequence[str], values: pd.DataFrame) -> pd.DataFrame:
    """`markers`, and a row for each gene of `wanted`, as a marker of the column in which it is highest."""
    if absent := [gene for gene in wanted if gene not in values.index]:
        raise InputError(f"No dataset has values for {listing(absent)}. Check the names of the markers to add.")
    genes = sorted(set(wanted) - set(markers["gene"]))
    if not genes:
        return markers
    highest = values.loc[genes].idxmax(axis=1).to_numpy()
    return pd.concat([markers, pd.DataFrame({"gene": genes, "cell_type": highest, "marks": ADDED})], ignore_index=True)


def with_bans(basis: Basis, banned: Collection[str], known: Collection[str]) -> Basis:
    """The matrix with a record of the genes that it must not hold, and a note on those that are not among `known`."""
    tables = {name: layer for name, layer in basis.layers.items() if name != BANNED}
    if banned:
        tables[BANNED] = pd.DataFrame({"banned": 1.0}, pd.Index(sorted(banned), name="gene"))
    if unknown := sorted(gene for gene in banned if gene not in known):
        text = "Banned as markers, but not among the genes at hand: {genes}."
        basis = replace(basis, notes=(*basis.notes, Note("unknown_bans", text, genes=unknown)))
    return replace(basis, layers=tables)


def signature(basis: Basis) -> pd.DataFrame:
    """The genes that suit plain regression, which has no weights: each column's clearest, and any added by name.

    The very highest genes would decide such a fit by themselves. A marker may be shared with a column's near kin, so
    its fold change is over the upper quartile of the columns.
    """
    values, peaks = basis.values, basis.values.max(axis=1)
    usable = values[peaks <= peaks.quantile(MODEL.signature_quantile)]
    bar = np.sort(usable.to_numpy(), axis=1)[:, -max(2, round(values.shape[1] / 4))]
    folds = (usable + OFFSET).div(bar + OFFSET, axis=0)
    chosen = {gene for _, fold in folds.items() for gene in fold[fold > 1].nlargest(MODEL.signature_genes).index}
    if basis.markers is not None and "marks" in basis.markers:
        chosen.update(basis.markers.loc[basis.markers["marks"] == ADDED, "gene"])
    return values[values.index.isin(chosen)] if len(chosen) >= values.shape[1] else values


def _branches(columns: list[str], tree: CellTypeTree) -> Iterator[tuple[str, np.ndarray]]:
    """Each column alone, then each set of columns that share an ancestor, under its narrowest name."""
    seen: set[tuple[str, ...]] = {(column,) for column in columns}
    yield from ((column, np.equal(columns, column)) for column in columns)
    paths = {column: tree.path(column) for column in columns if column in tree}
    for ancestor in (step for path in paths.values() for step in path):
        below = tuple(column for column, path in paths.items() if ancestor in path)
        if below not in seen:
            seen.add(below)
            yield ancestor, np.isin(columns, below)
