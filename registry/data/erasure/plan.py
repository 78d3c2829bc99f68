"""Working out everything that an erasure will touch, before anything is touched."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from cellbasis.core.celltypes import CellTypeTree
from cellbasis.core.errors import NotFoundError, listing
from cellbasis.core.genes import GeneTable
from cellbasis.core.options import BUILT_INS
from cellbasis.ingest.sheets.labels import match_label
from cellbasis.ingest.sheets.samples import folded
from cellbasis.registry.data import life_cycle
from cellbasis.registry.data.erasure.mentions import SHORTEST_DISTINCTIVE, ErasedNames, Mentions
from cellbasis.registry.data.erasure.places import Place, read_places
from cellbasis.registry.data.erasure.targets import Request, Targets, find_targets
from cellbasis.registry.store import lab
from cellbasis.registry.store.database import Transaction


@dataclass(frozen=True)
class Edit:
    """One record to change, in words, and the change itself if it is not part of another's."""

    kind: str
    name: str
    n_samples: int
    effect: str
    apply: Callable[[], None] | None = None


@dataclass(frozen=True, eq=False)
class Plan:
    request: Request
    places: list[Place]
    targets: Targets
    mentions: Mentions

    def erased_from(self, place: Place, table: int) -> set[str]:
        return self.targets.samples.get(place, {}).get(table, set())

    def donors_leaving(self, place: Place) -> set[str]:
        return _donors_leaving(self.targets, place)

    def cautions(self) -> list[str]:
        """What stays, though the user may expect it to go."""
        notes = []
        for places, sentence in (
            (self.targets.spared, "The same values are also in {}, and stay there."),
            (self.targets.namesakes - self.targets.spared, "The name is also in {}, and stays there."),
        ):
            titles = [place.title for place in self.places if place in places and place not in self.targets.samples]
            if titles:
                notes.append(sentence.format(listing(titles, 20)))
        donors = {donor for donors in self.targets.donors.values() for donor in donors}
        bare = Mentions(donors, (), {}, (), None)
        for place in self.targets.samples:
            staying = sorted(place.samples - self.targets.names_in(place))
            if unassigned := [name for name in staying if name not in place.donor_of and bare.occur_in(name)]:
                notes.append(
                    f"In {place.title}, {len(unassigned):,} samples stay that are named like the donor but have no "
                    "donor in the sheet. If they are the donor's too, erase them as samples."
                )
        return notes


def make_plan(transaction: Transaction, request: Request) -> Plan:
    places = read_places(transaction)
    targets = find_targets(transaction, places, request)
    by_scope: dict[object, ErasedNames] = defaultdict(ErasedNames)
    names = set(targets.loose_names)
    survivors: set[str] = set()
    for place in places:
        samples, donors = targets.names_in(place), _donors_leaving(targets, place)
        accessions = {accession for sample in samples for accession in place.accessions[sample]}
        for scope in (place.name, *(run[part] for run in place.runs for part in ("id", "cohort"))):
            by_scope[scope] |= ErasedNames(frozenset(samples), frozenset(donors))
        names |= samples | donors | accessions
        staying = place.samples - samples
        survivors |= staying | (place.donors - donors)
        survivors |= {accession for sample in staying for accession in place.accessions.get(sample, ())}
    taken = set(map(folded, [*survivors, *BUILT_INS, *life_cycle.names(transaction, "basis")]))
    distinctive = _distinctive(names, taken, lab.tree(transaction))
    if vague := targets.loose_names - distinctive:
        raise NotFoundError(f"No dataset, cohort or run has a sample or donor named {listing(sorted(vague))}.")
    return Plan(
        request,
        places,
        targets,
        Mentions(names, distinctive, by_scope, survivors, lab.preferred_donor_column(transaction)),
    )


def _donors_leaving(targets: Targets, place: Place) -> set[str]:
    """Those asked for, and those whose last sample here is erased."""
    erased = targets.names_in(place)
    staying = {donor for sample, donor in place.donor_of.items() if sample not in erased}
    return targets.donors.get(place, set()) | (set(place.donor_of.values()) - staying)


def _distinctive(names: set[str], taken: set[str], tree: CellTypeTree) -> set[str]:
    """Sorted samples are often named for their cell type or its marker."""
    genes = set(GeneTable.builtin().table["symbol"].to_pylist())
    return {
        name
        for name in names
        if len(name) >= SHORTEST_DISTINCTIVE
        and folded(name) not in taken
        and name not in genes
        and (any(map(str.isdigit, name)) or match_label(name, tree) is None)
    }
